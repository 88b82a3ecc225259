"""How much goes into a pass and a chunk, and which updates are kept as factors."""

import math
import sys
from dataclasses import dataclass

import numpy as np
import torch

from fedpriv.engine.layout import Layout
from fedpriv.engine.passes import Differentiable
from fedpriv.engine.schedule import Integers
from fedpriv.engine.work import Rule

_PASS_FLOATS = 16_000_000  # what one pass may hold; more would leave the processor's cache too often
_PASS_RECORDS = 3000  # enough for products to run at full speed
_FEW_RECORDS = 128  # to reach so many, a large model's pass may hold three times as much
_GATHERED_FLOATS = 4_500_000  # a pass reads its records several times, so they should stay in the cache
_STATE_FLOATS = 10_000_000  # what a chunk's updates may hold
_STEP_PRODUCTS = 30_000_000  # Python's share of a step takes as long as a pass of this many multiplications
_ACCELERATOR = 16  # it takes this many times as much of each: about 4 GB at the most
_LEG = 0.7  # how large the factors of a leg grow, beside their layer
_SHORTEST_LEG = 64


@dataclass(frozen=True)
class Sizing:
    program: Differentiable
    layout: Layout
    rule: Rule
    factor_limit: float  # how large a dense layer's factors may grow, beside the layer itself
    device: torch.device

    @property
    def overhead(self) -> float:
        """The fixed cost of a step, in records."""
        cost = self.program.cost
        return self._scale * _STEP_PRODUCTS / (cost.products + 10 * cost.activations)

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

    def capacity(self, steps: Integers, width: int) -> int:
        """How many of the first groups fit in a chunk, from their falling numbers of steps and the largest batch."""
        records = steps[: max(1, self._records_in_pass // max(width, 1))] * width
        floats, most = np.zeros(len(records), np.int64), int(records[0])
        for name, shape in self.layout.shapes.items():
            if most > width and (leg := self.leg(name, most, width)):
                floats += leg * sum(shape) + 2 * shape.numel() * (records > leg)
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
