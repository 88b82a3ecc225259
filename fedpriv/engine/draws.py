"""A group's random draws, defined once so that every way of training sees the same ones."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fedpriv.rng import Key, standard_normal

DROPOUTS = {functional.dropout, functional.dropout2d}
_LEVELS = 2**16  # a dropout rate is met to within one in this many


def mask_shape(dropout: object, x: torch.Tensor) -> tuple[int, ...] | None:
    """The shape of one record's mask, or None where the first dimension is not that of records."""
    if dropout is functional.dropout2d:
        return (x.shape[1], 1, 1) if x.dim() == 4 else None
    return tuple(x.shape[1:]) if x.dim() else None


class Draws:
    """The streams of one group: one for step noise, and one for each place in the model that drops out."""

    def __init__(self, key: Key) -> None:
        self._key = key
        self._streams: dict[tuple[str, int], np.random.Generator] = {}

    def noise(self, size: int) -> torch.Tensor:
        """The next step's standard normal draws."""
        return standard_normal(self._stream("step noise", 0), size)

    def kept(self, site: int, records: int, width: int, rate: float) -> NDArray[np.bool_]:
        """The next records' dropout masks. Each takes whole words, so it does not matter how many are drawn at once."""
        words = self._stream("dropout", site).bit_generator.random_raw((records, math.ceil(width / 4)))
        return np.asarray(words).view(np.uint16)[:, :width] >= round(rate * _LEVELS)

    def _stream(self, purpose: str, number: int) -> np.random.Generator:
        if (purpose, number) not in self._streams:
            self._streams[purpose, number] = self._key.child(purpose, number).generator()
        return self._streams[purpose, number]
