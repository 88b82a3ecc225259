"""The factored way for a dense layer that reads the records themselves.

Its inputs `A` are known before training starts. So `A W0^T` is one large product for all steps, and one Gram matrix
`A A^T` serves both the later steps and the norm. No step touches anything as wide as a record.

A Gram matrix grows with the square of a group's records, so long groups go in *legs*. After each, their updates are
built, and the next starts from their own weights.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedpriv.engine.deltas import Bands, runs
from fedpriv.engine.gradients import Built, Gradients, Outer
from fedpriv.engine.kernels import linear, products, upload
from fedpriv.engine.passes import Weight
from fedpriv.engine.schedule import Step


class Lookahead:
    """A `Delta` that also runs its layer. Each of `steps` must be one pass: `outputs`, and then `add`."""

    def __init__(self, start: Tensor, x: Tensor, steps: Sequence[Step], leg: int) -> None:
        self._start, self._x, self._later, self._length = start, x, deque(steps), leg
        self._leg = self._next_leg(start)
        self._built = start.new_zeros(self._leg.staying, start[0].numel())  # the updates of the groups with more legs
        self._factored: list[tuple[slice, Outer]] = []

    def outputs(self) -> Tensor:
        """The layer's outputs in the next step, without its bias."""
        return self._leg.outputs()

    def weight(self, groups: int) -> Weight:
        """Unread, since `outputs` has applied it."""
        return Weight(self._start)

    def add(self, groups: int, step: Gradients) -> None:
        assert isinstance(step, Outer)
        if self._leg.add(step.left):
            return
        for run, updates in self._leg.bands():
            if run.start < len(self._built):
                updates.add_to(self._built[run])
            else:
                self._factored.append((run, updates))
        if staying := self._leg.staying:
            self._leg = self._next_leg(self._start[:staying] - self._built[:staying].view(-1, *self._start.shape[1:]))

    def bands(self) -> Bands:
        return [(slice(0, len(self._built)), Built(self._built))] * bool(len(self._built)) + self._factored

    def _next_leg(self, start: Tensor) -> "_Leg":
        steps = [self._later.popleft()]
        room = self._length - steps[0].rows.shape[1]
        while self._later and (room := room - self._later[0].rows.shape[1]) >= 0:
            steps.append(self._later.popleft())
        return _Leg(start, self._x, steps, len(self._later[0].rows) if self._later else 0)


class _Leg:
    """Steps from the weights `start`, after which the first `staying` groups go on."""

    def __init__(self, start: Tensor, x: Tensor, steps: Sequence[Step], staying: int) -> None:
        self.staying = staying
        ends = np.cumsum([step.rows.shape[1] for step in steps]).tolist()
        spans = [(len(step.rows), slice(end - step.rows.shape[1], end)) for step, end in zip(steps, ends, strict=True)]
        rows = np.full((len(steps[0].rows), ends[-1]), -2)  # -2 once a group has finished, -1 in an empty batch
        for step, (groups, span) in zip(steps, spans, strict=True):
            rows[:groups, span] = np.where(step.sizes[:, None], step.rows, -1)
        held = rows > -2
        inputs = x.index_select(0, upload(rows[held].clip(min=0), x.device)).flatten(1)
        inputs.index_fill_(0, upload(np.flatnonzero(rows[held] < 0), x.device), 0)
        places = held.cumsum().reshape(held.shape) - 1
        in_order = upload(np.concatenate([places[:groups, span] for groups, span in spans], axis=None), x.device)
        self._steps = deque(zip(spans, in_order.split_with_sizes([step.rows.size for step in steps]), strict=True))

        self._outputs = linear(inputs, start[0]) if len(start) == 1 else inputs.new_empty(len(inputs), start.shape[1])
        self._left = start.new_empty(*rows.shape, start.shape[1])
        self._gram = start.new_empty(*rows.shape, rows.shape[1]) if len(steps) > 1 else None
        self._right: list[tuple[slice, Tensor]] = []
        done, ranks = 0, {groups: span.stop for groups, span in spans} | ({staying: ends[-1]} if staying else {})
        for run, rank in runs(ranks):
            count = run.stop - run.start
            own, done = slice(done, done + count * rank), done + count * rank
            self._right.append((run, right := inputs[own].view(count, rank, -1)))
            if self._gram is not None:
                self._gram[run, :rank, :rank] = products(right, right.mT)
            if len(start) > 1:
                self._outputs[own] = products(right, start[run].mT).flatten(0, 1)

    def outputs(self) -> Tensor:
        (groups, now), places = self._steps[0]
        out, seen = self._outputs.index_select(0, places), slice(now.start)
        if self._gram is not None and now.start:
            rows = out.view(groups, -1, out.shape[1])
            rows.baddbmm_(self._gram[:groups, now, seen], self._left[:groups, seen], alpha=-1)
        return out

    def add(self, left: Tensor) -> bool:
        """Whether steps are left."""
        (groups, now), _ = self._steps.popleft()
        self._left[:groups, now] = left
        return bool(self._steps)

    def bands(self) -> list[tuple[slice, Outer]]:
        bands = []
        for run, right in self._right:
            rank = right.shape[1]
            gram = None if self._gram is None else self._gram[run, :rank, :rank]
            bands.append((run, Outer(self._left[run, :rank], right, gram)))
        return bands
