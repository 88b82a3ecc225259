"""Turns any update into the same problem: find records whose mean gradient at these weights is this vector."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from fedpriv.attacks.adaptation import Adapted, Form
from fedpriv.attacks.limits import Limits, noise_overall, noise_when_sent
from fedpriv.federation.views import SeenUpdate


@dataclass(frozen=True)
class Target:
    weights: Tensor
    gradient: Tensor
    records: int
    noise: float  # standard deviation on each coordinate of `gradient` that was sent
    limits: Limits | None  # on each coordinate of the true gradient, where the upload was selective
    record_clip: float | None
    clip: float | None  # of each client's part of `gradient`
    labels: Tensor | None
    form: Form | None = None  # a defense's: it is the form of the records' gradient that should match `gradient`

    @staticmethod
    def of(seen: SeenUpdate) -> "Target":
        recipe = seen.recipe
        update = seen.update.detach().nan_to_num(0, 0, 0)
        distance = recipe.lr * recipe.steps
        weights = seen.weights.detach()
        if recipe.steps > 1:
            # Several steps add up to about the gradient of all their records halfway along (Zhu et al. 2023).
            signal = 1 - noise_overall(recipe) ** 2 * len(update) / max(float(update.square().sum()), 1e-30)
            weights = weights - update * max(signal, 0) / 2
        records = min(recipe.records, recipe.steps * recipe.batch_size)
        if recipe.steps == 1 and seen.labels is not None and len(seen.labels):
            distance *= len(seen.labels) / records  # a Poisson batch's sum was divided by its expected size
        limits = Limits.of(update, recipe)
        return Target(
            weights=weights,
            gradient=update / distance,
            records=records if seen.labels is None else len(seen.labels),
            noise=noise_when_sent(recipe) / distance,
            limits=None if limits is None else limits / distance,
            record_clip=recipe.record_clip,
            clip=recipe.update_clip and recipe.update_clip / distance,
            labels=seen.labels,
        )

    @staticmethod
    def through(adapted: Adapted) -> "Target":
        """The update as the defense left it."""
        undone, form = Target.of(adapted.undone), adapted.form
        if form is None:
            return undone
        distance = adapted.sent.recipe.lr * adapted.sent.recipe.steps
        sent = replace(Target.of(adapted.sent), weights=undone.weights)
        return replace(sent, form=lambda gradient: form(gradient * distance) / distance)

    @property
    def bound(self) -> float:
        """On the gradient's norm before noise."""
        return min(self.record_clip or math.inf, self.clip or math.inf)

    def information(self, power: float) -> float:
        """The most nats that the noise lets through of one record, given the squared norm of a typical gradient."""
        if not self.gradient.any():
            return 0.0
        share = min(min(2 * math.sqrt(power), self.record_clip or math.inf) / self.records, self.bound)
        return (share / self.noise) ** 2 / 2 if self.noise else math.inf

    @property
    def withheld(self) -> float:
        """The largest size that a coordinate can have had beyond what shows. It may be infinite."""
        return 0.0 if self.limits is None else float((self.limits.high - self.limits.low).max()) / 2
