"""The fast ways: a chunk of groups takes each step together."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.deltas import BandedUpdates, Bands, Copies, Delta, Factors
from fedpriv.engine.draws import Draws
from fedpriv.engine.gradients import Built, Gradients, Outer
from fedpriv.engine.heap import keep_freed_memory
from fedpriv.engine.layers import Pass, Weight, stored
from fedpriv.engine.layout import Layout
from fedpriv.engine.lookahead import Lookahead
from fedpriv.engine.program import Differentiable
from fedpriv.engine.schedule import Integers, Schedule, Step
from fedpriv.engine.work import Group, Rule, Updates
from fedpriv.models.loss import Loss

_PASS_FLOATS = 16_000_000  # what one pass may hold; more would leave the processor's cache too often
_PASS_RECORDS = 3000  # enough for products to run at full speed
_FEW_RECORDS = 128  # to reach so many, a large model's pass may hold three times as much
_GATHERED_FLOATS = 4_500_000  # a pass reads its records several times, so they should stay in the cache
_STATE_FLOATS = 10_000_000  # what a chunk's updates may hold
_STEP_PRODUCTS = 30_000_000  # Python's share of a step takes as long as a pass of this many multiplications
_GHOST_LIMIT = 0.5  # a record's gradient stays factored while its factors are at most this large beside it


class Cohort:
    """`factor_limit` is how large a dense layer's factors may grow, beside the layer itself."""

    def __init__(
        self, program: Differentiable, loss: Loss, layout: Layout, factor_limit: float, description: str
    ) -> None:
        self.description = description
        self.program = program
        self.loss = loss
        self.layout = layout
        self.factor_limit = factor_limit
        keep_freed_memory()

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        if x.shape[1:] != self.program.record_shape:
            raise ValueError(
                f"records have shape {tuple(x.shape[1:])}, but the example had {self.program.record_shape}"
            )
        parts = self.layout.split(torch.atleast_2d(weights.detach()))
        starts = {name: stored(part, leading=1) for name, part in parts.items()}
        if weights.dim() == 1:
            starts = {name: part.contiguous() for name, part in starts.items()}
        schedule = Schedule(groups)
        overhead = _STEP_PRODUCTS / (self.program.cost.products + 10 * self.program.cost.activations)
        updates: BandedUpdates | None = None
        for chunk in schedule.chunks(partial(self._capacity, rule), overhead):
            if updates is not None:
                updates.release()  # the caller's loop still holds it
            own = torch.as_tensor(chunk, device=weights.device)
            start = {name: part.index_select(0, own) if weights.dim() > 1 else part for name, part in starts.items()}
            updates = _Chunk(self, start, x.detach(), y, groups, chunk, rule).train(schedule.steps(chunk))
            yield updates

    def records_in_pass(self, rule: Rule) -> int:
        cost = self.program.cost
        floats = cost.activations + (0 if rule.record_clip is None else cost.own_gradient)
        enough = min(_FEW_RECORDS, 3 * _PASS_FLOATS // floats)
        gathered = _GATHERED_FLOATS // int(np.prod(self.program.record_shape))
        return max(1, enough, min(_PASS_RECORDS, gathered, _PASS_FLOATS // floats))

    def factored_rank(self, name: str, records: int, one_pass: bool) -> int | None:
        """The rank of a parameter's factors after this many records, or None if it is better kept in full."""
        if name not in self.program.ranks:
            return None
        rank, shape = records * self.program.ranks[name], self.layout.shapes[name]
        limit = self.factor_limit / 3 if one_pass else self.factor_limit  # one pass needs no weight copies anyway
        return rank if rank * sum(shape) <= limit * shape.numel() else None

    def _capacity(self, rule: Rule, steps: int, width: int) -> int:
        floats = 0
        for name, shape in self.layout.shapes.items():
            rank = self.factored_rank(name, steps * width, steps == 1) if _may_factor(rule, steps == 1) else None
            floats += 3 * shape.numel() if rank is None else rank * sum(shape)
        return max(1, min(self.records_in_pass(rule) // max(width, 1), _STATE_FLOATS // max(floats, 1)))


def _may_factor(rule: Rule, one_pass: bool) -> bool:
    return not rule.noise and (one_pass or rule.record_clip is None)


class _Chunk:
    """The training of one chunk. Each parameter in `start` has a row for each group, or one that all share."""

    def __init__(
        self,
        engine: Cohort,
        start: Mapping[str, Tensor],
        x: Tensor,
        y: Tensor,
        groups: Sequence[Group],
        members: Integers,
        rule: Rule,
    ) -> None:
        self._engine, self._start, self._x, self._y = engine, start, x, y
        self._groups, self._members, self._rule = groups, members, rule
        self._program = engine.program
        self._lookahead: Lookahead | None = None
        self._losses = next(iter(start.values())).new_zeros(len(members))
        self._dropped = torch.zeros_like(self._losses, dtype=torch.int64)

    @cached_property
    def _draws(self) -> list[Draws]:
        return [Draws(self._groups[index].key) for index in self._members]

    @torch.no_grad()
    def train(self, steps: list[Step]) -> BandedUpdates:
        columns = max(1, self._engine.records_in_pass(self._rule) // len(self._members))
        if not self._program.splits_batches and self._rule.record_clip is None:
            columns = sys.maxsize
        one_pass = len(steps) == 1 and 0 < steps[0].rows.shape[1] <= columns and not self._rule.noise
        bands = self._one_pass(steps[0]) if one_pass else self._many_passes(steps, columns)
        return BandedUpdates(self._members, self._losses, self._dropped, self._engine.layout, bands)

    def _one_pass(self, step: Step) -> dict[str, Bands]:
        """The updates are the gradients, so nothing needs to be accumulated."""
        groups, records = step.rows.shape
        bands: dict[str, Bands] = {}
        for name, update in self._pass(self._first(groups), step, slice(0, records)).items():
            factored = self._engine.factored_rank(name, records, one_pass=True) is not None
            bands[name] = [(slice(0, groups), update if factored else Built(update.build()))]
        return bands

    def _many_passes(self, steps: list[Step], columns: int) -> dict[str, Bands]:
        deltas = {name: self._delta(name, steps, columns) for name in self._start}
        for number, step in enumerate(steps):
            groups, width = step.rows.shape
            weights = {name: delta.weight(groups) for name, delta in deltas.items()} if number else self._first(groups)
            passes = -(-width // columns)
            for part in range(passes):
                taken = slice(width * part // passes, width * (part + 1) // passes)
                for name, update in self._pass(weights, step, taken).items():
                    deltas[name].add(groups, update)
            if self._rule.noise:
                self._add_noise(deltas, step)
        return {name: delta.bands() for name, delta in deltas.items()}

    def _first(self, groups: int) -> dict[str, Weight]:
        return {name: Weight(values[:groups]) for name, values in self._start.items()}

    def _delta(self, name: str, steps: list[Step], columns: int) -> Delta:
        widths = [step.rows.shape[1] for step in steps]
        start, groups = self._start[name], len(self._members)
        rank = self._engine.factored_rank(name, sum(widths), one_pass=False)
        if rank is None or not _may_factor(self._rule, one_pass=False):
            return Copies(start, groups)
        headless = self._engine.program.headless
        if headless is None or headless[0] != name or not rank or max(widths) > columns:
            return Factors(start, groups, rank)
        self._program, self._lookahead = headless[1], Lookahead(start, self._x, steps)
        return self._lookahead

    def _add_noise(self, deltas: Mapping[str, Delta], step: Step) -> None:
        layout, groups = self._engine.layout, len(step.rows)
        noise = self._losses.new_empty(groups, layout.size)
        for row, draws, divisor in zip(noise, self._draws, step.divisors, strict=False):
            torch.mul(draws.noise(layout.size).to(row), self._rule.lr * self._rule.noise / divisor, out=row)
        for name, part in layout.split(noise).items():
            deltas[name].add(groups, Built(stored(part, leading=1).reshape(groups, -1)))

    def _pass(self, weights: Mapping[str, Weight], step: Step, columns: slice) -> dict[str, Gradients]:
        """What these columns of a step add to the updates."""
        rows = step.rows[:, columns]
        groups, width = rows.shape
        clip, device = self._rule.record_clip, self._x.device
        index = torch.as_tensor(rows.ravel(), device=device)
        x = self._x.index_select(0, index) if self._lookahead is None else self._lookahead.outputs(groups, width)
        y = self._y.index_select(0, index)
        # With one set of weights and a gradient for each record, the groups need not be told apart.
        alike = clip is not None and all(len(each.values) == 1 and each.minus is None for each in weights.values())
        sizes = np.minimum(np.maximum(step.sizes - columns.start, 0), width)
        stacks, records = (1, rows.size) if alike else (groups, width)
        state = Pass(stacks, records, sizes, clip is not None, weights, lambda: self._draws)
        rates = torch.as_tensor(state.real * (self._rule.lr / step.divisors[:, None]), device=device)
        scales = rates.to(self._losses.dtype).flatten() if clip is None else self._losses.new_ones(rows.size)
        losses, gradients = self._program.differentiate(
            state, x, lambda outputs, taken: self._engine.loss(outputs, y[taken]), scales
        )
        losses, padding = losses.view(groups, width), torch.as_tensor(~state.real, device=device)
        if clip is not None:
            gradients, broken = _clipped_sums(gradients, clip, rates)
            self._dropped[:groups].add_((broken & ~padding).sum(1))
            padding |= broken
        elif not step.sizes.all():  # an empty batch is padded with another group's record, which may be NaN
            empty = np.flatnonzero(step.sizes == 0).tolist()
            gradients = {name: each.without(empty) for name, each in gradients.items()}
        self._losses[:groups].add_(losses.masked_fill(padding, 0).sum(1))
        return gradients


def _clipped_sums(records: Mapping[str, Gradients], clip: float, rates: Tensor) -> tuple[dict[str, Gradients], Tensor]:
    """Each group's sum of clipped gradients times `rates`, and which records were left out as not finite."""
    records = {name: _for_norms(gradients) for name, gradients in records.items()}
    norms = torch.stack([gradients.squared_norms() for gradients in records.values()]).sum(0).sqrt_().view(rates.shape)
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
