"""A user's own images or table, in NumPy's npz format."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from fedpriv.data.archive import read_arrays
from fedpriv.data.arrays import check_alike, inputs, names, numbers
from fedpriv.data.own import Mean, OwnData, Std, image_space
from fedpriv.data.prepare import Stored
from fedpriv.data.records import Dataset, fingerprints
from fedpriv.errors import UserError
from fedpriv.space import Space

_WHOLE = ("x", "y"), ("user", "group")
_SPLIT = ("x_train", "y_train", "x_test", "y_test"), ("user_train", "user_test", "group_train", "group_test")


@dataclass(frozen=True, kw_only=True)
class Npz(OwnData):
    """`x`, `y` and maybe `user` and `group`; or the same with `_train` and `_test` after each name.

    Images are uint8, NHW or NHWC. Anything else is a table. `mean` and `std` normalize pixels in 0 to 1, for all
    channels or for each, and must be public: statistics of the clients' records would leak past any privacy noise.
    """

    path: str
    task: Literal["classification", "regression"] = "classification"
    mean: Mean = None  # 0.5 for images
    std: Std = None  # 0.25 for images

    def load(self) -> Dataset:
        path = Path(self.path).expanduser()
        arrays = read_arrays(path, partial(_choose, path))
        if "x" in arrays:
            records, given = self._part(path, arrays, ""), None
        else:
            records, given = self._part(path, arrays, "_train"), self._part(path, arrays, "_test")
            check_alike(path, records, given)
        space = self._space(records.x)
        train, test = self.sides(path, records, given, partial(fingerprints, records.x))
        if self.task == "regression":
            return self.measured(space, train, test, ())
        return self.classified(path, space, train, test, ())

    def _part(self, path: Path, arrays: dict[str, NDArray[Any]], suffix: str) -> Stored:
        x = inputs(f"{path}: x{suffix}", arrays[f"x{suffix}"])
        y = (numbers if self.task == "regression" else names)(f"{path}: y{suffix}", arrays[f"y{suffix}"], len(x))
        user, group = (
            names(f"{path}: {name}", arrays[name], len(x)) if name in arrays else None
            for name in (f"user{suffix}", f"group{suffix}")
        )
        return Stored(x, y, user, group)

    def _space(self, x: NDArray[Any]) -> Space:
        if x.ndim == 4:
            return image_space(x.shape[1:], self.mean, self.std)
        if self.mean is not None or self.std is not None:
            raise UserError(
                f"data.mean and data.std apply to images, and {self.path} holds a table. Leave them out, or save "
                "the images as uint8, in NHW or NHWC."
            )
        return Space(x.shape[1:], 0)


def _choose(path: Path, present: Collection[str]) -> list[str]:
    (needed, optional), other = (_WHOLE, _SPLIT) if "x" in present else (_SPLIT, _WHOLE)
    if not set(needed) <= set(present) or {*other[0], *other[1]} & set(present):
        raise UserError(
            f"{path} holds {', '.join(list(present)[:12]) or 'no arrays'}. It needs either x, y and maybe user and "
            "group, or x_train, y_train, x_test, y_test and maybe user_train and group_test. Save it with "
            "numpy.savez(path, x=x, y=y)."
        )
    return [name for name in (*needed, *optional) if name in present]
