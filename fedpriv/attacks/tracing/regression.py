"""Regressing a sum of updates on the targets' gradients, by generalized least squares.

The sum is the gradients of the members among the targets, plus those of many unknown records, plus noise. The last two
are taken as Gaussian. With the identity for their covariance, and one target at a time, this would be the
inner-product test of Homer et al. (2008).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fedpriv.attacks.devices import moved
from fedpriv.attacks.limits import Limits
from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing.background import TINY, Background
from fedpriv.attacks.tracing.evidence import Evidence
from fedpriv.attacks.tracing.network import Network
from fedpriv.federation.views import Recipe

BLOCK = 1024  # targets that are solved for together

_PATH = (1 / 6, 1 / 2, 5 / 6)
_COIN_VARIANCE = 0.25


@dataclass(frozen=True, eq=False)
class Sum:
    """A weighted sum of other clients' updates, with what the adversary knows of how it came about."""

    update: Tensor
    noise: float  # its root mean square over all coordinates
    weights: Tensor  # where its senders began
    reach: float  # they took their gradients between there and `weights - reach * update`
    holder: Recipe  # of a target's holder
    pull: float  # the expected factor of a record's gradient in its holder's update
    share: float  # the expected factor of that update in the sum
    limits: Limits | None  # where its senders withheld values or cut them off
    own: Tensor | None = None  # the adversary's update, of which some multiple may be left in the sum

    @cached_property
    def signal(self) -> float:
        """The share of the update's energy that is not noise."""
        energy = float(self.update.square().mean())
        return max(1 - self.noise**2 / max(energy, TINY), len(self.update) ** -0.5)

    def background(self, network: Network, x: Tensor, y: Tensor, targets: Targets) -> Background:
        """Halfway along the senders' path. `x` and `y` are known to have no part in the sum."""
        return Background.of(network, self.path((0.5,))[0], x, y, targets, self.holder.record_clip, self.signal)

    def filled(self, network: Network, background: Background) -> "Sum":
        """With the likeliest values within its limits."""
        if (limits := self.limits) is None:
            return self
        update = self.update.clone()
        for layer, clutter in zip(network.layers, background.layers, strict=True):
            at = layer.places
            update[at] = clutter.likeliest(self.update[at], limits.low[at], limits.high[at])
        return replace(self, update=update, limits=None)

    def path(self, shares: tuple[float, ...]) -> list[Tensor]:
        if self.reach == 0:
            return [self.weights]
        # Gradients taken along the noise would correlate with it.
        return [self.weights - share * self.reach * self.signal * self.update for share in shares]


def weigh(network: Network, background: Background, seen: Sum, targets: Targets, asked: Tensor) -> Evidence:
    """What one sum says about the targets. `asked` marks the records that may have a part in it."""
    evidence, seen = Evidence.none(len(targets)), moved(seen, network.device).filled(network, background)
    gain = seen.pull * seen.share * _kept_by_clip(seen, background)
    largest = max(layer.places.numel() for layer in network.layers)
    parts, scales = [], []
    for layer, clutter in zip(network.layers, background.layers, strict=True):
        part = seen.update[layer.places] / gain
        if seen.own is not None:
            part = clutter.without(part, seen.own[layer.places])
        part = clutter.without(part, clutter.mean)
        # The floor is for an update that is exactly zero.
        variance = float(clutter.decoys.along(part).square().mean()) + 1e-9 * background.typical**2 + TINY
        # A small layer mostly repeats the large ones' confusion of records, whereas its noise is its own.
        variance *= 1 + seen.signal * (largest / part.numel() - 1)
        parts.append(part)
        scales.append(1 / variance)

    for rows in asked.nonzero()[:, 0].split(min(BLOCK, network.room)) if asked.any() else ():
        gradients = network.gradients(seen.path(_PATH), targets.x[rows], targets.y[rows], seen.holder.record_clip)
        products = torch.zeros(len(rows), dtype=torch.float64, device=network.device)
        gram = products.new_zeros(len(rows), len(rows))
        for gradient, clutter, part, scale in zip(gradients, background.layers, parts, scales, strict=True):
            divided = clutter.divide(gradient)
            products.add_(divided.along(part), alpha=scale)
            gram.add_(divided.gram(gradient), alpha=scale)
        answers = rows
        if targets.user is not None:
            answers, user = targets.user[rows].unique(return_inverse=True)
            adding = torch.nn.functional.one_hot(user).to(gram)
            products, gram = products @ adding, adding.T @ gram @ adding
        found, precision = each_given_the_rest(products, gram)
        evidence.found.index_add_(0, answers, found.cpu())
        evidence.precision.index_add_(0, answers, precision.cpu())
        evidence.repeats[answers] = seen.signal * min(1, seen.pull * seen.holder.batch_size / seen.holder.lr)
    return evidence


def each_given_the_rest(products: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """Each target's matched filter and its precision, when the other targets are coins that add to the clutter."""
    ridge = 1 / _COIN_VARIANCE + 1e-3 * gram.diag().abs()  # the second term outweighs rounding in `gram`
    inverse = torch.cholesky_inverse(torch.linalg.cholesky((gram + gram.T) / 2 + ridge.diag()))
    # Equal to 1 / inverse - ridge on the diagonal, which would cancel to nothing under heavy noise.
    precision = ((inverse * gram).sum(1) / inverse.diag()).clamp(min=0)
    return inverse @ (products - gram.sum(1) / 2) / inverse.diag() + precision / 2, precision


def _kept_by_clip(seen: Sum, background: Background) -> float:
    """Roughly: the holder's gradients are taken to be orthogonal. `Evidence` makes up for a steady error."""
    length = seen.pull * math.sqrt(seen.holder.records) * background.typical
    return 1.0 if seen.holder.update_clip is None else min(1.0, seen.holder.update_clip / max(length, TINY))
