"""How much goes into a pass and a chunk, and which updates are kept as factors."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from fedpriv.engine.layout import Layout
from fedpriv.engine.passes import Differentiable
from fedpriv.engine.schedule import Integers, Schedule
from fedpriv.engine.work import Rule

_PASS_FLOATS = 16_000_000  # what one pass may hold; more would leave the processor's cache too often
_PASS_RECORDS = 3000  # enough for products to run at full speed
_FEW_RECORDS = 128  # to reach so many, a large model's pass may hold three times as much
_GATHERED_FLOATS = 4_500_000  # a pass reads its records several times, so they should stay in the cache
_STATE_FLOATS = 10_000_000  # what a chunk's updates may hold
_STEP_PRODUCTS = 30_000_000  # Python's share of a step takes as long as a pass of this many multiplications
_ACCELERATOR = 16  # it takes this many times as much of each: about 4 GB at the most
_LEG = 1.0  # how large the factors of a leg grow, beside their layer
_SHORTEST_LEG = 64


@dataclass(frozen=True)
class Sizing:
    program: Differentiable
    layout: Layout
    rule: Rule
    factor_limit: float  # how large a dense layer's factors may grow, beside the layer itself
    device: torch.device
    one_start: bool  # whether all groups start from the same weights

    def chunks(self, schedule: Schedule) -> Iterator[Integers]:
        """The groups, longest first, cut into chunks."""
        left = np.lexsort((-schedule.widths, -schedule.lengths))
        while len(left):
            lengths, widths = schedule.lengths[left], schedule.widths[left]
            if self.packs(int(lengths[0]), widths):
                ends = widths.clip(min=1).cumsum()
                count = 1 + int(ends.searchsorted(ends[-1] / math.ceil(ends[-1] / self._records_in_pass)))
            else:
                count = math.ceil(len(left) / math.ceil(len(left) / self._fit(lengths, widths)))
                count = self._before_waste(lengths[:count], widths[:count])
            yield left[:count]
            left = left[count:]

    def packs(self, steps: int, widths: Integers) -> bool:
        """Whether unequal groups take their only step as one plain batch, and are told apart in its factors."""
        is_plain = self.one_start and self.rule.record_clip is None and not self.rule.noise
        if steps != 1 or widths[0] == widths[-1] or not is_plain or not self.program.is_dense:
            return False
        factors = sum(self.program.ranks.get(name, 0) * sum(shape) for name, shape in self.layout.shapes.items())
        return 0 < int(widths[0]) * factors <= self.factor_limit / 3 * self.layout.size

    def columns(self, groups: int) -> int:
        """How many records of each group go into one pass."""
        may_split = self.program.splits_batches or self.rule.record_clip is not None
        return max(1, self._records_in_pass // groups) if may_split else sys.maxsize

    def rank(self, name: str, records: int, one_pass: bool = False) -> int | None:
        """The rank of a parameter's factors after this many records, or None if it is better kept in full."""
        if name not in self.program.ranks or self.rule.noise or not (one_pass or self.rule.record_clip is None):
            return None
        rank, shape = records * self.program.ranks[name], self.layout.shapes[name]
        limit = self.factor_limit / 3 if one_pass else self.factor_limit  # one pass needs no weight copies anyway
        return rank if rank * sum(shape) <= limit * shape.numel() else None

    def leg(self, name: str, records: int, width: int) -> int | None:
        """If the parameter can be a `Lookahead`, how many of a group's records make one leg."""
        if self.program.headless is None or self.program.headless[0] != name:
            return None
        shape = self.layout.shapes[name]
        leg = max(width, _SHORTEST_LEG, int(_LEG * shape.numel() / sum(shape)))
        return self.rank(name, records if records <= 1.5 * leg else leg)

    def _fit(self, lengths: Integers, widths: Integers) -> int:
        fit = self._capacity(lengths, int(widths[0]))
        widest = np.maximum.accumulate(widths[:fit])
        for wider in np.unique(widest[widest > widths[0]]):  # a shorter group may have larger batches
            fit = min(fit, max(self._capacity(lengths, int(wider)), int(widest.searchsorted(wider))))
        return fit

    def _before_waste(self, lengths: Integers, widths: Integers) -> int:
        """How many of these to keep, where the narrower rest would save more in padding than its own steps cost."""
        cost = self.program.cost
        overhead = self._scale * _STEP_PRODUCTS / (cost.products + 10 * cost.activations)  # of a step, in records
        narrower = widths.max() - np.maximum.accumulate(widths[::-1])[::-1]
        saved = narrower * np.cumsum(lengths[::-1])[::-1] - overhead * lengths
        cut = int(saved.argmax())
        return self._before_waste(lengths[:cut], widths[:cut]) if saved[cut] > 0 else len(lengths)

    def _capacity(self, lengths: Integers, width: int) -> int:
        """How many of the first groups fit in a chunk, from their falling numbers of steps and the largest batch."""
        records = lengths[: max(1, self._records_in_pass // max(width, 1))] * width
        floats, most = np.zeros(len(records), np.int64), int(records[0])
        for name, shape in self.layout.shapes.items():
            if most > width and (leg := self.leg(name, most, width)):
                floats += (
                    leg * (shape[0] + leg) + records.clip(max=leg) * shape[1] + 2 * shape.numel() * (records > leg)
                )
            else:
                rank = self.rank(name, most, one_pass=most == width)
                floats += 3 * shape.numel() if rank is None else rank * sum(shape)
        return max(1, int(floats.cumsum().searchsorted(self._scale * _STATE_FLOATS, "right")))

    @property
    def _scale(self) -> int:
        return 1 if self.device.type == "cpu" else _ACCELERATOR

    @property
    def _records_in_pass(self) -> int:
        cost = self.program.cost
        floats = cost.activations + (0 if self.rule.record_clip is None else cost.own_gradient)
        enough = min(_FEW_RECORDS, 3 * _PASS_FLOATS // floats)
        gathered = _GATHERED_FLOATS // math.prod(self.program.record_shape)
        return max(1, self._scale * max(enough, min(_PASS_RECORDS, gathered, _PASS_FLOATS // floats)))
