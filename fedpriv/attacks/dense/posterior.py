"""Improves estimates of the records in some rows.

Given every record's deltas, the rows are linear in the records. So this alternates, as expectation maximisation does:
it infers the deltas from the current estimates, and then takes the records' posterior mean under a Gaussian model of
the auxiliary data. Every record has a scale of its own, which is how clipping is allowed for.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.dense.rows import Found, Rows, with_one


@dataclass(frozen=True)
class Estimates:
    found: Found
    doubt: Tensor  # the share of each record's prior variance that is left
    blind: Tensor  # what each would be with no evidence

    def __add__(self, other: "Estimates") -> "Estimates":
        joined = torch.cat([self.doubt, other.doubt]), torch.cat([self.blind, other.blind])
        return Estimates(self.found + other.found, *joined)

    def __getitem__(self, which: Tensor | slice) -> "Estimates":
        return Estimates(self.found[which], self.doubt[which], self.blind[which])


@dataclass(frozen=True)
class Fit:
    estimates: Estimates
    deltas: Tensor  # with their scales
    misfit: float  # the sum of squares that they leave of the rows


@dataclass(frozen=True)
class Posterior:
    rows: Rows
    gradient: Tensor
    known: Found  # they come first among the estimates, and never move
    records: int  # the known ones included

    @cached_property
    def energy(self) -> float:
        return float(self.gradient.square().sum())

    @cached_property
    def noise(self) -> float:
        """The variance on each entry of the rows, float rounding included."""
        return self.rows.noise**2 + 1e-14 * self.energy / self.gradient.numel() + 1e-100

    @property
    def few(self) -> bool:
        """Whether the rows could determine this many records."""
        return self.records <= min(self.gradient.shape)

    @cached_property
    def scale(self) -> float:
        """The length of a typical record's deltas."""
        model, entries = self.rows.passage.statistics, self.gradient.numel()
        signal = max(self.energy - self.noise * entries, self.noise * entries**0.5)
        clip = self.rows.recipe.update_clip
        if clip is not None:
            signal = min(signal, (clip * self.rows.passage.noise_gain) ** 2)
        return float((signal / self.records / (with_one(model.means).square().sum(1).mean() + model.total)).sqrt())

    @cached_property
    def probe(self) -> Tensor:
        """The blend of columns that is nearest to 1 for every record. Without noise it is the bias's alone."""
        model, blur = self.rows.passage.statistics, self.noise / self.scale**2
        probe = with_one(model.solve(model.centre[None], blur)[0] * blur)
        return probe / (probe @ with_one(model.centre))

    def expected(self, values: Tensor, y: Tensor | None, doubt: Tensor, shown: Tensor | None = None) -> Tensor:
        """Deltas of unit length, where a ReLU counts as open by the chance that it is.

        That chance comes from the estimated record, and from the deltas that a regression has `shown`.
        """
        z = self.rows.outputs(values)
        if not self.rows.anatomy.gated:
            return functional.normalize(self.rows.deltas(values, y, z), dim=-1, eps=1e-300)
        width = self._spread * (doubt[:, None] + 1e-12).sqrt()
        chance = torch.special.ndtr(z / width)
        mean = z * chance + width * torch.exp(-((z / width) ** 2) / 2) / (2 * torch.pi) ** 0.5
        slopes = self.rows.deltas(values, y, torch.maximum(mean, 1e-9 * self._spread))
        if shown is not None:
            # Without this evidence even the truth is no fixed point: a small error flips ReLUs, and those a larger one.
            odds = chance.clamp(1e-3, 1 - 1e-3).logit()
            for _ in range(3):
                scale = (shown * slopes * chance).sum(1) / ((slopes.square() * chance).sum(1) + 1e-300)
                opened = slopes * scale.clamp(min=0)[:, None]
                error = (chance * (shown - opened).square() + (1 - chance) * shown.square()).mean(1, keepdim=True)
                chance = (odds + opened * (shown - opened / 2) / (error + 1e-300)).sigmoid()
        return functional.normalize(slopes * chance, dim=-1, eps=1e-300)

    def settle(self, estimates: Estimates, steps: int) -> Fit:
        fit = self._step(estimates)
        for step in range(1, steps):
            fit = self._step(self._relabelled(fit.estimates) if step == steps // 2 and self.few else fit.estimates)
        return fit

    @cached_property
    def _spread(self) -> Tensor:
        """How far each neuron's output strays within a class."""
        passage = self.rows.passage
        centred = passage.auxiliary[:256] - passage.statistics.means[passage.labels[:256]]
        return (centred @ self.rows.weight.T).square().mean(0).sqrt() + 1e-30

    def _shown(self, values: Tensor) -> Tensor:
        """The deltas that would best give the rows from these records."""
        records = with_one(values)
        gram = records @ records.T
        gram.diagonal().mul_(1 + 1e-4)
        shown: Tensor = torch.linalg.solve(gram, records @ self.gradient.T)
        return shown

    def _relabelled(self, now: Estimates) -> Estimates:
        values = now.found.values
        y = (self.expected(values, None, now.doubt) * self._shown(values)).sum(2).argmax(0)
        return replace(now, found=Found(values, torch.where(now.doubt < 0.8, y, now.found.y)))

    def _deltas(self, now: Estimates) -> Tensor:
        values = now.found.values
        unit = self.expected(values, now.found.y, now.doubt, self._shown(values) if self.few else None)
        ridge = self.noise / self.scale**2 * float(self.probe.square().sum()) + 1e-2 * float(now.doubt.mean()) + 1e-12
        gram = unit @ unit.T
        gram.diagonal().add_(ridge)
        scales: Tensor = torch.linalg.solve(gram, unit @ (self.gradient @ self.probe) + ridge * self.scale)
        return unit * scales.clamp(min=0.02 * self.scale)[:, None]

    def _step(self, now: Estimates) -> Fit:
        model, known, y = self.rows.passage.statistics, len(self.known), now.found.y
        deltas = self._deltas(now)
        values = torch.cat([self.known.values, model.means[y].lerp(now.blind, now.doubt[:, None] ** 2)[known:]])
        rest = self.gradient[:, :-1] - deltas.T @ values
        # In the singular vectors of the deltas and the axes of the covariance, the posterior mean is elementwise.
        basis, strengths, neurons = torch.linalg.svd(deltas[known:], full_matrices=False)
        strengths, seen = strengths[:, None], neurons @ rest
        # Wrong deltas act as noise that is shaped like the records. It shows outside the span of the deltas.
        inside = seen[: 3 * len(rest) // 4]
        outside = float(rest.square().sum() - inside.square().sum()) / (len(rest) - len(inside))
        wrong = max(outside - self.noise * rest.shape[1], 0) / model.total / 2
        along = strengths / (strengths**2 + wrong + self.noise / model.variances)
        across = strengths / (strengths**2 + wrong + self.noise / model.floor)
        values[known:] += basis @ (seen * across + (seen @ model.axes.T * (along - across)) @ model.axes)
        learned = (strengths * along) @ model.variances / (model.variances.sum() + 1e-300)
        doubt = functional.pad((1 - basis.square() @ learned).clamp(min=0), (known, 0))
        misfit = float((self.gradient - deltas.T @ with_one(values)).square().sum())
        return Fit(Estimates(Found(values, y), doubt, now.blind), deltas, misfit)
