"""Lays groups of unequal sizes out as padded, rectangular steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.engine.work import Group

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Step:
    """One step of the groups that have not finished, which are the first of their chunk.

    A short batch is padded with its own first record, which cannot break where the batch itself does not. An empty one
    is padded with any record.
    """

    rows: Integers  # (groups, the largest batch)
    sizes: Integers
    divisors: NDArray[np.float64]
    packed: bool = False  # whether its pass leaves the padding out

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        """Which of `rows` are not padding."""
        return np.arange(self.rows.shape[1]) < self.sizes[:, None]

    def flat(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a value for each of `rows` to one for each record of the pass."""
        return values[self.real] if self.packed else values.reshape(-1, *values.shape[2:])

    def parts(self, columns: int) -> "list[Step]":
        """Cut into as few equal parts as keep each within so many columns. If every batch is empty, there are none."""
        width = self.rows.shape[1]
        if (count := -(-width // columns)) <= 1:
            return [self] * count
        cuts = pairwise(width * part // count for part in range(count + 1))
        return [Step(self.rows[:, a:b], (self.sizes - a).clip(0, b - a), self.divisors) for a, b in cuts]


class Schedule:
    """`lengths` holds each group's number of steps, and `widths` its largest batch."""

    def __init__(self, groups: Sequence[Group]) -> None:
        batches = [batch for group in groups for batch in group.batches]
        self.lengths = np.array([len(group.batches) for group in groups], np.int64)
        self._divisors = np.array([math.nan if group.divisor is None else group.divisor for group in groups])
        self._first_batch = np.cumsum(self.lengths) - self.lengths
        self._sizes = np.fromiter(map(len, batches), np.int64, len(batches))
        self._first_row = np.cumsum(self._sizes) - self._sizes
        self._rows = np.concatenate([*batches, [0]])
        self.widths = np.zeros(len(groups), np.int64)
        np.maximum.at(self.widths, np.repeat(np.arange(len(groups)), self.lengths), self._sizes)

    def steps(self, chunk: Integers) -> list[Step]:
        steps, counts = [], self.lengths[chunk]
        for number in range(counts[0]):
            active = chunk[counts > number]
            batches = self._first_batch[active] + number
            sizes, divisors = self._sizes[batches], self._divisors[active]
            columns = np.arange(sizes.max())
            rows = self._rows[self._first_row[batches, None] + columns * (columns < sizes[:, None])]
            steps.append(Step(rows, sizes, np.where(np.isnan(divisors), np.maximum(sizes, 1), divisors)))
        return steps
