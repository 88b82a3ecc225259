"""Lays groups of unequal sizes out as chunks of padded, rectangular steps."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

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

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        """Which of `rows` are not padding."""
        return np.arange(self.rows.shape[1]) < self.sizes[:, None]

    def parts(self, columns: int) -> "list[Step]":
        """Cut into as few equal parts as keep each within so many columns. If every batch is empty, there are none."""
        width = self.rows.shape[1]
        if (count := -(-width // columns)) <= 1:
            return [self] * count
        cuts = pairwise(width * part // count for part in range(count + 1))
        return [Step(self.rows[:, a:b], (self.sizes - a).clip(0, b - a), self.divisors) for a, b in cuts]


class Schedule:
    def __init__(self, groups: Sequence[Group]) -> None:
        batches = [batch for group in groups for batch in group.batches]
        self._steps = np.array([len(group.batches) for group in groups], np.int64)
        self._divisors = np.array([math.nan if group.divisor is None else group.divisor for group in groups])
        self._first_batch = np.cumsum(self._steps) - self._steps
        self._sizes = np.fromiter(map(len, batches), np.int64, len(batches))
        self._first_row = np.cumsum(self._sizes) - self._sizes
        self._rows = np.concatenate([*batches, [0]])
        self._widths = np.zeros(len(groups), np.int64)
        np.maximum.at(self._widths, np.repeat(np.arange(len(groups)), self._steps), self._sizes)

    def chunks(self, capacity: Callable[[Integers, int], int], overhead: float) -> Iterator[Integers]:
        """The groups, longest first, cut into chunks.

        `capacity(steps, width)` is how many of the groups with these steps fit in a chunk with that largest batch.
        `overhead` is the fixed cost of a step, in records.
        """
        left = np.lexsort((-self._widths, -self._steps))
        while len(left):
            steps, width = self._steps[left], int(self._widths[left[0]])
            fit = capacity(steps, width)
            widest = np.maximum.accumulate(self._widths[left[:fit]])
            for wider in np.unique(widest[widest > width]):  # a shorter group may have larger batches
                fit = min(fit, max(capacity(steps, int(wider)), int(np.searchsorted(widest, wider))))
            count = math.ceil(len(left) / math.ceil(len(left) / fit))
            count = self._before_waste(left[:count], overhead)
            yield left[:count]
            left = left[count:]

    def _before_waste(self, chunk: Integers, overhead: float) -> int:
        """How many of these to keep, where the narrower rest would save more in padding than its own steps cost."""
        steps, widths = self._steps[chunk], self._widths[chunk]
        narrower = widths.max() - np.maximum.accumulate(widths[::-1])[::-1]
        saved = narrower * np.cumsum(steps[::-1])[::-1] - overhead * steps
        cut = int(saved.argmax())
        return self._before_waste(chunk[:cut], overhead) if saved[cut] > 0 else len(chunk)

    def steps(self, chunk: Integers) -> list[Step]:
        steps, counts = [], self._steps[chunk]
        for number in range(counts[0]):
            active = chunk[counts > number]
            batches = self._first_batch[active] + number
            sizes, divisors = self._sizes[batches], self._divisors[active]
            columns = np.arange(sizes.max())
            rows = self._rows[self._first_row[batches, None] + columns * (columns < sizes[:, None])]
            steps.append(Step(rows, sizes, np.where(np.isnan(divisors), np.maximum(sizes, 1), divisors)))
        return steps
