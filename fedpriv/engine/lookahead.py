"""The factored way for a dense layer that reads the records themselves.

Its inputs `A` are known before training starts. So `A W0^T` is one large product for all steps, and one Gram matrix
`A A^T` serves both the later steps and the norm. No step touches anything as wide as a record.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.deltas import Bands, runs
from fedpriv.engine.gradients import Gradients, Outer, linear, products
from fedpriv.engine.layers import Weight
from fedpriv.engine.schedule import Step


class Lookahead:
    """A `Delta` that also runs its layer. Each step must be one pass: `outputs`, and then `add`."""

    def __init__(self, start: Tensor, x: Tensor, steps: Sequence[Step]) -> None:
        ends = np.cumsum([step.rows.shape[1] for step in steps]).tolist()
        self._ranks = {len(step.rows): end for step, end in zip(steps, ends, strict=True) if end}
        rows = np.full((len(steps[0].rows), ends[-1]), -2)  # -2 once a group has finished, -1 in an empty batch
        for step, end in zip(steps, ends, strict=True):
            rows[: len(step.rows), end - step.rows.shape[1] : end] = np.where(step.sizes[:, None], step.rows, -1)
        held = rows > -2
        self._places = torch.as_tensor(held.cumsum().reshape(held.shape) - 1, device=x.device)
        inputs = x.index_select(0, torch.as_tensor(rows[held].clip(min=0), device=x.device)).flatten(1)
        inputs.index_fill_(0, torch.as_tensor(np.flatnonzero(rows[held] < 0), device=x.device), 0)

        self._start = start
        self._outputs = linear(inputs, start[0]) if len(start) == 1 else inputs.new_empty(len(inputs), start.shape[1])
        self._left = start.new_empty(*rows.shape, start.shape[1])
        self._gram = start.new_empty(*rows.shape, rows.shape[1])
        self._rank = 0
        self._right: list[tuple[slice, Tensor]] = []
        for run, rank in runs(self._ranks):
            count, done = run.stop - run.start, len(self._outputs) - len(inputs)
            right, inputs = inputs[: count * rank].view(count, rank, -1), inputs[count * rank :]
            self._gram[run, :rank, :rank] = products(right, right.mT)
            if len(start) > 1:
                torch.bmm(right, start[run].mT, out=self._outputs[done : done + count * rank].view(count, rank, -1))
            self._right.append((run, right))

    def outputs(self, groups: int, width: int) -> Tensor:
        """The layer's outputs in the next step, without its bias."""
        now = slice(self._rank, self._rank + width)
        out = self._outputs.index_select(0, self._places[:groups, now].flatten())
        if self._rank:
            seen = slice(self._rank)
            out.view(groups, width, -1).baddbmm_(self._gram[:groups, now, seen], self._left[:groups, seen], alpha=-1)
        return out

    def weight(self, groups: int) -> Weight:
        """Unread, since `outputs` has applied it."""
        return Weight(self._start)

    def add(self, groups: int, step: Gradients) -> None:
        assert isinstance(step, Outer)
        now = slice(self._rank, self._rank + step.left.shape[1])
        self._left[:groups, now] = step.left
        self._rank = now.stop

    def bands(self) -> Bands:
        bands = []
        for run, right in self._right:
            rank = right.shape[1]
            bands.append((run, Outer(self._left[run, :rank], right, self._gram[run, :rank, :rank])))
        return bands
