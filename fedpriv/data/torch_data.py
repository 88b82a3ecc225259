"""Any torch `Dataset`, read once into memory."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from fedpriv.data.arrays import check_alike, inputs, names, numbers
from fedpriv.data.own import Mean, OwnData, Std, image_space
from fedpriv.data.prepare import Stored, check_size
from fedpriv.data.records import FIXED, Dataset, fingerprints
from fedpriv.errors import UserError
from fedpriv.settings import Count
from fedpriv.space import Space


@dataclass(frozen=True, kw_only=True)
class TorchData(OwnData):
    """Each item is `(x, y)` or `(x, y, user)`. A random transform is applied once, with a fixed seed.

    A float tensor reaches the model as it is. It counts as an image if it is CHW and the test items hold pixels in
    0 to 1, after undoing `mean` and `std` where a transform has normalized by them.
    """

    train: TorchDataset = field(repr=False)  # type: ignore[type-arg]
    test: TorchDataset | None = field(default=None, repr=False)  # type: ignore[type-arg]
    task: Literal["auto", "classification", "regression"] = "auto"  # regression for float labels
    vocabulary: Count | None = None  # for sequences of tokens: how many there are
    mean: Mean = None
    std: Std = None

    def load(self) -> Dataset:
        records = self._read("data.train", self.train)
        given = None if self.test is None else self._read("data.test", self.test)
        if given is not None:
            check_alike("data", records, given)
        train, test = self.sides("data.train", records, given, partial(fingerprints, records.x))
        notes: list[str] = []
        space = self.space_of(test.x, notes)
        if self._is_regression(train.y):
            return self.measured(space, train, test, notes)
        return self.classified("data.train", space, train, test, notes)

    def _is_regression(self, y: NDArray[Any]) -> bool:
        return self.task == "regression" or (self.task == "auto" and y.dtype.kind == "f")

    def _read(self, key: str, source: Any) -> Stored:
        count = len(source) if isinstance(source, Sized) else 0
        items: Iterable[Any] = source if isinstance(source, IterableDataset) else (source[at] for at in range(count))
        rows: list[list[NDArray[Any]]] = []
        with FIXED.child(key).as_torch_default():
            for at, item in enumerate(items):
                if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                    raise UserError(f"{key}: item {at} is a {type(item).__name__}. Give (x, y) or (x, y, user).")
                rows.append([_array(f"{key}: item {at}", part) for part in item])
                if (shapes := [part.shape for part in rows[-1]]) != (first := [part.shape for part in rows[0]]):
                    raise UserError(f"{key}: item {at} has shapes {shapes}, and item 0 {first}. Resize or pad them.")
                check_size(key, max(count, at + 1) * rows[0][0].size * (8 if self.vocabulary else 4))
        if not rows:
            raise UserError(f"{key} yields no items. Give a data set with __len__ and __getitem__, or an iterable one.")
        x, y, *user = map(np.stack, zip(*rows, strict=True))
        y = (numbers if self._is_regression(y) else names)(f"{key}: y", y, len(x))
        return Stored(self._inputs(f"{key}: x", x), y, names(f"{key}: user", user[0], len(x)) if user else None)

    def _inputs(self, where: str, x: NDArray[Any]) -> NDArray[Any]:
        if self.vocabulary:
            if x.dtype.kind not in "iu" or x.min() < 0 or x.max() >= self.vocabulary:
                raise UserError(
                    f"{where} must hold whole numbers from 0 to {self.vocabulary - 1}. See data.vocabulary."
                )
            return x.astype(np.int64)
        if x.dtype == np.uint8 and x.ndim in (3, 4):
            return inputs(where, x.transpose(0, 2, 3, 1) if x.ndim == 4 and x.shape[1] <= 4 < x.shape[3] else x)
        if x.dtype.kind in "iu":
            raise UserError(f"{where} holds integers. If they are tokens, set data.vocabulary; if not, use .float().")
        return inputs(where, x).reshape(x.shape if x.ndim > 1 else (-1, 1))

    def space_of(self, public: NDArray[Any], notes: list[str]) -> Space:
        """Its classes are yet to be set."""
        if public.dtype == np.uint8:
            return image_space(public.shape[1:], self.mean, self.std)
        if not self.vocabulary and public.ndim == 4 and public.shape[1] in (1, 3):
            channels, height, width = public.shape[1:]
            space = image_space((height, width, channels), self.mean or 0.0, self.std or 1.0)
            pixels = space.decode(torch.from_numpy(public[:1000]))
            if pixels.min() > -1e-3 and pixels.max() < 1 + 1e-3:
                return space
            notes.append("These are not taken for images. If they are, give the transform's data.mean and data.std.")
        if self.mean is not None or self.std is not None:
            raise UserError(
                "data.mean, data.std: undoing them gives no CHW pixels in 0 to 1. Give the transform's own."
            )
        return Space(public.shape[1:], 0, vocabulary=self.vocabulary or 0)


def _array(where: str, part: Any) -> NDArray[Any]:
    if isinstance(part, torch.Tensor):
        return (part.float() if part.dtype == torch.bfloat16 else part).numpy(force=True).copy()
    if isinstance(mode := getattr(part, "mode", None), str) and mode not in ("L", "RGB"):  # a Pillow image
        raise UserError(f'{where} is an image of mode {mode}. Use .convert("RGB"), or data=image_folder.')
    try:
        return np.array(part)
    except ValueError as error:
        raise UserError(f"{where} does not make one array ({error}). Give one tensor for x, and one for y.") from error
