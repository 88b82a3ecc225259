"""What the `data` key chooses, and what it loads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.errors import UserError
from fedpriv.rng import Key
from fedpriv.space import Space

FIXED = Key.from_seed(0).child("data")  # for what must be the same in every run, whatever its seed


@dataclass(frozen=True, eq=False)
class Records:
    x: Tensor  # float32 model inputs, or int64 tokens; images are NCHW
    y: Tensor  # int64 classes, from 0; float32 numbers in regression
    user: NDArray[Any] | None = None  # who each record came from, where the data says
    group: NDArray[Any] | None = None  # such as an age band, by which accuracy is broken down
    site: NDArray[Any] | None = None  # the institution that holds each record, where the data says

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[np.int64]) -> "Records":
        index = torch.from_numpy(rows)
        rest = (None if values is None else values[rows] for values in (self.user, self.group, self.site))
        return Records(self.x[index], self.y[index], *rest)


@dataclass(frozen=True, eq=False)
class Dataset:
    space: Space
    train: Records
    test: Records
    notes: tuple[str, ...] = ()  # what the reader understood, and what it doubts, for the experimenter
    leak: str | None = None  # how the model's shape depends on private records, if it does; DP refuses with these words

    @cached_property
    def auxiliary(self) -> Records:
        """What an adversary may know: the test records whose inputs equal no training record's, in a fixed shuffle."""
        unseen = ~np.isin(fingerprints(self.test.x.numpy()), fingerprints(self.train.x.numpy()))
        if not unseen.any():
            raise UserError(
                "data: every test record also occurs among the training records, so an adversary has no auxiliary "
                "data that no client holds. Give a test part with other records, or run without an attack."
            )
        return self.test.take(FIXED.child("auxiliary").generator().permutation(np.flatnonzero(unseen)))


@runtime_checkable
class DataChoice(Protocol):
    def load(self) -> Dataset:
        """The same records in the same order, on every call."""


def fingerprints(x: NDArray[Any]) -> NDArray[np.uint64]:
    """A number for each record. Equal records share it; two others do with a chance of at most 2**-32."""
    rows = x.reshape(len(x), -1)
    factors = FIXED.child("fingerprint").generator().integers(2**64, size=rows.shape[1], dtype=np.uint64)
    chunks = np.array_split(rows, 1 + rows.size // 2**18)
    # Adding zero gives -0.0 the bits of 0.0.
    bits = (np.add(chunk, 0, dtype=np.float32).view(np.uint32) for chunk in chunks)
    return np.concatenate([np.einsum("ij,j->i", chunk, factors) for chunk in bits])
