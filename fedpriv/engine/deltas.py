"""How far each group of a chunk has moved one parameter, kept in full or as factors, and the updates that result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.engine.gradients import Built, Gradients, Outer, squared_norms
from fedpriv.engine.kernels import upload
from fedpriv.engine.layout import Layout
from fedpriv.engine.passes import Weight, stored

Bands = Sequence[tuple[slice, Gradients]]  # one parameter's updates, for runs of groups; the others have none


class Delta(Protocol):
    """The groups that still train are always the first ones. A `start` has a row for each, or one that all share."""

    def weight(self, groups: int) -> Weight:
        """The parameter now. Later calls of `add` leave it as it is."""

    def add(self, groups: int, step: Gradients) -> None: ...

    def bands(self) -> Bands: ...


class Copies:
    """The batched way. It keeps the update and not the weights, whose difference would lose most of its digits."""

    def __init__(self, start: Tensor, groups: int) -> None:
        self._all = start.new_zeros(groups, start[0].numel())
        self._start, self._rows = start, self._all  # of the groups that still train
        self._shaped = self._rows.view(groups, *start.shape[1:])

    def weight(self, groups: int) -> Weight:
        self._narrow(groups)
        return Weight(self._start - self._shaped)

    def add(self, groups: int, step: Gradients) -> None:
        self._narrow(groups)
        step.add_to(self._rows)

    def bands(self) -> Bands:
        return [(slice(0, len(self._all)), Built(self._all))]

    def _narrow(self, groups: int) -> None:
        if groups < self._rows.shape[0]:
            self._start, self._rows, self._shaped = (each[:groups] for each in (self._start, self._rows, self._shaped))


class Factors:
    """The factored way: a dense layer's inputs and scaled output gradients, of every step so far."""

    def __init__(self, start: Tensor, groups: int, rank: int) -> None:
        self._start = start
        self._left, self._right = (start.new_empty(groups, rank, width) for width in start.shape[1:])
        self._rank = 0
        self._ranks: dict[int, int] = {}  # how far the rows are filled, for this many of the first groups

    def weight(self, groups: int) -> Weight:
        return Weight(self._start[:groups], self._filled(slice(groups), self._rank) if self._rank else None)

    def add(self, groups: int, step: Gradients) -> None:
        assert isinstance(step, Outer)
        rows = slice(self._rank, self._rank + step.left.shape[1])
        self._left[:groups, rows] = step.left
        self._right[:groups, rows] = step.right
        self._rank = self._ranks[groups] = rows.stop

    def bands(self) -> Bands:
        return [(run, self._filled(run, rank)) for run, rank in runs(self._ranks)]

    def _filled(self, groups: slice, rank: int) -> Outer:
        return Outer(self._left[groups, :rank], self._right[groups, :rank])


def runs(ranks: Mapping[int, int]) -> list[tuple[slice, int]]:
    """The runs of groups that finished together, with their rank, from the rank that each count of groups reached."""
    return [(slice(start, end), ranks[end]) for start, end in pairwise([0, *sorted(ranks)])]


@dataclass
class BandedUpdates:
    groups: NDArray[np.int64]
    losses: Tensor
    dropped: Tensor
    layout: Layout
    bands: Mapping[str, Bands]

    def release(self) -> None:
        """Free the updates. Asking for them afterwards fails."""
        del self.bands

    def norms(self) -> Tensor:
        squares = torch.zeros_like(self.losses, dtype=torch.float64)
        for run, part in self._squares():
            squares[run].add_(part)
        return squares.sqrt_().to(self.losses.dtype)

    def weighted_sum(self, scales: Tensor) -> Tensor:
        self._squares()
        flat = self.losses.new_zeros(self.layout.size)
        for name, part in self.layout.split(flat).items():
            for run, updates in self.bands.get(name, ()):
                updates.sums(scales[None, run]).add_to(part.view(1, -1))
            if not (target := stored(part)).is_contiguous():
                target.copy_(part.view(target.shape).clone())
        return flat

    def full(self, which: Tensor | None = None) -> Tensor:
        self._squares()
        positions = np.arange(len(self.groups))[slice(None) if which is None else which.numpy(force=True)]
        rows = self.losses.new_zeros(len(positions), self.layout.size)
        for name, part in self.layout.split(rows).items():
            target = stored(part, leading=1)
            for run, updates in self.bands.get(name, ()):
                inside = np.flatnonzero((positions >= run.start) & (positions < run.stop))
                built = updates.measured(positions[inside] - run.start).unflatten(1, target.shape[1:])
                target[run if which is None else upload(inside, rows.device)] = built  # a slice copies much faster
        return rows

    def _squares(self) -> list[tuple[slice, Tensor]]:
        """The squared norms of every band. Found together, they cost one wait for the device."""
        bands = [band for bands in self.bands.values() for band in bands]
        return list(zip([run for run, _ in bands], squared_norms([updates for _, updates in bands]), strict=True))
