"""The fast ways: a chunk of groups takes each step together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.engine.deltas import BandedUpdates, Bands, Copies, Delta, Factors
from fedpriv.engine.draws import Draws
from fedpriv.engine.gradients import Built, Gradients, Outer, by_group, squared_norms
from fedpriv.engine.heap import keep_freed_memory
from fedpriv.engine.kernels import keep_full_precision, upload
from fedpriv.engine.layout import Layout
from fedpriv.engine.lookahead import Lookahead
from fedpriv.engine.passes import Differentiable, Pass, Weight, stored
from fedpriv.engine.schedule import Integers, Schedule, Step
from fedpriv.engine.sizing import Sizing
from fedpriv.engine.work import Group, Rule, Updates
from fedpriv.models.loss import Loss

_GHOST_LIMIT = 0.5  # a record's gradient stays factored while its factors are at most this large beside it


class Cohort:
    """`factor_limit` is how large a dense layer's factors may grow, beside the layer itself."""

    def __init__(
        self, program: Differentiable, loss: Loss, layout: Layout, factor_limit: float, description: str
    ) -> None:
        self.description = description
        self._program, self._loss, self._layout, self._factor_limit = program, loss, layout, factor_limit

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        if x.shape[1:] != (shape := self._program.record_shape):
            raise ValueError(f"records have shape {tuple(x.shape[1:])}, but the example had {shape}")
        keep_full_precision()
        if x.is_cpu:
            keep_freed_memory()
        parts = self._layout.split(torch.atleast_2d(weights.detach()))
        starts = {name: stored(part, leading=1) for name, part in parts.items()}
        if weights.dim() == 1:
            starts = {name: part.contiguous() for name, part in starts.items()}
        schedule = Schedule(groups)
        sizing = Sizing(self._program, self._layout, rule, self._factor_limit, x.device, weights.dim() == 1)
        updates: BandedUpdates | None = None
        for chunk in sizing.chunks(schedule):
            if updates is not None:
                updates.release()  # the caller's loop still holds it
            start, members = starts, [groups[index] for index in chunk.tolist()]
            if weights.dim() > 1:
                start = {name: part.index_select(0, upload(chunk, x.device)) for name, part in starts.items()}
            updates = _Chunk(sizing, self._loss, start, x.detach(), y, members, schedule.steps(chunk)).train(chunk)
            yield updates


class _Chunk:
    """The training of one chunk. Each parameter in `start` has a row for each group, or one that all share."""

    def __init__(
        self,
        sizing: Sizing,
        loss: Loss,
        start: Mapping[str, Tensor],
        x: Tensor,
        y: Tensor,
        groups: Sequence[Group],
        steps: list[Step],
    ) -> None:
        self._sizing, self._rule, self._program, self._loss = sizing, sizing.rule, sizing.program, loss
        self._start, self._x, self._groups, self._steps = start, x, groups, steps
        if steps and sizing.packs(len(steps), steps[0].sizes):
            self._parts = [[replace(steps[0], packed=True)]]
        else:
            self._parts = [step.parts(sizing.columns(len(groups))) for step in steps]
        self._passes = [part for parts in self._parts for part in parts]
        self._lookahead: Lookahead | None = None
        self._dtype = next(iter(start.values())).dtype
        self._losses: list[Tensor] = []
        self._broken: list[Tensor] = []

        # All that the passes need from the host goes to the device at once.
        rows = self._for_records(lambda step: step.rows)
        rates = self._for_records(lambda step: step.real * (self._rule.lr / step.divisors[:, None]))
        rates = rates.to(self._dtype) if self._rule.record_clip is None else rates
        lengths = [int(part.sizes.sum()) if part.packed else part.rows.size for part in self._passes]
        self._feed = zip(*(each.split_with_sizes(lengths) for each in (rows, y[rows], rates)), strict=True)

    @torch.no_grad()
    def train(self, positions: Integers) -> BandedUpdates:
        one_pass = len(self._steps) == len(self._passes) == 1 and not self._rule.noise
        bands = self._one_pass(self._passes[0]) if one_pass else self._many_passes()
        return BandedUpdates(positions, *self._tallies(), self._sizing.layout, bands)

    def _one_pass(self, step: Step) -> dict[str, Bands]:
        """The updates are the gradients, so nothing needs to be accumulated."""
        groups, records = step.rows.shape
        bands: dict[str, Bands] = {}
        for name, update in self._pass(self._first(groups), step).items():
            factored = step.packed or self._sizing.rank(name, records, one_pass=True) is not None
            bands[name] = [(slice(0, groups), update if factored else Built(update.build()))]
        return bands

    def _many_passes(self) -> dict[str, Bands]:
        deltas = {name: self._delta(name) for name in self._start}
        for number, (step, parts) in enumerate(zip(self._steps, self._parts, strict=True)):
            groups = len(step.rows)
            weights = {name: delta.weight(groups) for name, delta in deltas.items()} if number else self._first(groups)
            for part in parts:
                for name, update in self._pass(weights, part).items():
                    deltas[name].add(groups, update)
            if self._rule.noise:
                self._add_noise(deltas, step)
        return {name: delta.bands() for name, delta in deltas.items()}

    def _first(self, groups: int) -> dict[str, Weight]:
        return {name: Weight(values[:groups]) for name, values in self._start.items()}

    def _delta(self, name: str) -> Delta:
        start, widths = self._start[name], [step.rows.shape[1] for step in self._steps]
        is_whole = all(len(parts) <= 1 for parts in self._parts)
        if is_whole and (leg := self._sizing.leg(name, sum(widths), max(widths, default=0))):
            assert self._program.headless is not None
            self._program, self._lookahead = self._program.headless[1], Lookahead(start, self._x, self._passes, leg)
            return self._lookahead
        rank = self._sizing.rank(name, sum(widths))
        return Copies(start, len(self._groups)) if rank is None else Factors(start, len(self._groups), rank)

    def _add_noise(self, deltas: Mapping[str, Delta], step: Step) -> None:
        layout, groups = self._sizing.layout, len(step.rows)
        noise = torch.empty(groups, layout.size, dtype=self._dtype)
        for row, draws, divisor in zip(noise, self._draws, step.divisors, strict=False):
            torch.mul(draws.noise(layout.size).to(row), self._rule.lr * self._rule.noise / divisor, out=row)
        for name, part in layout.split(upload(noise, self._x.device)).items():
            deltas[name].add(groups, Built(stored(part, leading=1).reshape(groups, -1)))

    def _pass(self, weights: Mapping[str, Weight], step: Step) -> dict[str, Gradients]:
        """What a step, or a part of one, adds to the updates."""
        (rows, y, rates), clip = next(self._feed), self._rule.record_clip
        x = self._x.index_select(0, rows) if self._lookahead is None else self._lookahead.outputs()
        scales = rates if clip is None else torch.ones_like(rates, dtype=self._dtype)
        work = Pass(step, x, y, scales, clip is not None or step.packed, weights, lambda: self._draws)
        losses, gradients = self._program.differentiate(work, self._loss)
        self._losses.append(losses)
        if clip is not None:
            gradients, broken = _clipped_sums(gradients, clip, rates.view(step.rows.shape))
            self._broken.append(broken.flatten())
        elif step.packed:
            gradients = {name: by_group(each, step.sizes) for name, each in gradients.items()}
        elif not step.sizes.all():  # an empty batch is padded with another group's record, which may be NaN
            empty = np.flatnonzero(step.sizes == 0)
            gradients = {name: each.without(empty) for name, each in gradients.items()}
        return gradients

    def _tallies(self) -> tuple[Tensor, Tensor]:
        """Each group's summed loss, and how many of its records were dropped."""
        losses = torch.zeros(len(self._groups), dtype=torch.float64, device=self._x.device)
        dropped = torch.zeros_like(losses, dtype=torch.int64)
        if self._passes:
            owners = self._for_records(lambda step: np.arange(len(step.rows))[:, None].repeat(step.rows.shape[1], 1))
            counted = self._for_records(lambda step: step.real)
            if self._broken:
                broken = torch.cat(self._broken)
                dropped.index_add_(0, owners, (broken & counted).long())
                counted = counted & ~broken
            losses.index_add_(0, owners, torch.cat(self._losses).double().where(counted, 0))
        return losses.to(self._dtype), dropped

    def _for_records(self, values: Callable[[Step], NDArray[Any]]) -> Tensor:
        """On the device, a value for each record of each pass."""
        parts = [part.flat(values(part)) for part in self._passes]
        return upload(np.concatenate(parts or [np.empty(0, np.int64)]), self._x.device)

    @cached_property
    def _draws(self) -> list[Draws]:
        return [Draws(group.key) for group in self._groups]


def _clipped_sums(records: Mapping[str, Gradients], clip: float, rates: Tensor) -> tuple[dict[str, Gradients], Tensor]:
    """Each group's sum of clipped gradients times `rates`, and which records were left out as not finite."""
    records = {name: _for_norms(gradients) for name, gradients in records.items()}
    norms = torch.stack(squared_norms(list(records.values()))).sum(0).sqrt_().view(rates.shape)
    broken = ~norms.isfinite()
    scales = torch.where(norms > clip, clip / norms, 1.0).mul_(rates).masked_fill_(broken, 0)
    return {name: gradients.sums(scales) for name, gradients in records.items()}, broken


def _for_norms(gradients: Gradients) -> Gradients:
    """Records' gradients in the form whose norms cost least."""
    if isinstance(gradients, Outer):
        (_, rank, outputs), inputs = gradients.left.shape, gradients.right.shape[2]
        if rank > 1 and rank * (inputs + outputs) > _GHOST_LIMIT * inputs * outputs:
            return Built(gradients.build())
    return gradients
