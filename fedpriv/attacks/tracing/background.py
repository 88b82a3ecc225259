"""What the gradients of unknown records add to an update, estimated from known ones.

Each layer's covariance is taken to be a Kronecker product, as in K-FAC. Dividing by it mutes what many records share,
and leaves what only one has.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing.layers import Map, PerRecord
from fedpriv.attacks.tracing.network import Network, squared_norms
from fedpriv.rng import Key

TINY = 1e-30

_SAMPLE = 2560  # records behind a covariance
_DECOYS = 256
_DAMPING = 0.01  # added to a covariance, as a share of its mean eigenvalue
_FILLING_STEPS = 50
_EVEN = 0.45  # at 0.5, every gradient would count as one of unit length


@dataclass(frozen=True, eq=False)
class Clutter:
    """In one layer."""

    outputs: Map  # with `inputs`, the inverse covariance up to a factor
    inputs: Map
    energy: float  # a gradient's mean squared length
    decoys: PerRecord  # of known non-members: divided by the covariance, and of unit mean square in that metric
    mean: Tensor  # of the other known non-members, up to a factor
    variances: Tensor  # of each entry, up to a factor

    @staticmethod
    def of(gradients: PerRecord, known: int, damping: float) -> "Clutter":
        """The first `known` of the gradients are of non-members."""
        squares = gradients.paired(gradients)
        # Or a few badly fitted records would be the whole sample.
        evened = gradients.scaled((squares + 1e-4 * squares.mean() + TINY) ** -_EVEN)
        sides = evened.sides()
        outputs, inputs = (inverse_moment(side, damping) for side in sides)
        down, across = (power / (power.mean() + TINY) + damping for power in (side.square().sum(0) for side in sides))

        count = min(_DECOYS, math.ceil(known / 2))
        decoys = evened[:count].mapped(outputs, inputs)
        # Badly fitted records lie where the clutter is thickest, and they are the targets that weigh most.
        lengths = (squares[:count] + TINY).sqrt()
        decoys = decoys.scaled((lengths / lengths.mean() / decoys.paired(evened[:count]).clamp(min=TINY)).sqrt())
        mean = gradients[count:known].total()
        return Clutter(outputs, inputs, float(squares.mean()) + TINY, decoys, mean, down.outer(across))

    def divide(self, gradients: PerRecord) -> PerRecord:
        return gradients.mapped(self.outputs, self.inputs)

    def without(self, update: Tensor, direction: Tensor) -> Tensor:
        """Less the multiple of `direction` that fits it best."""
        reader = self._divide(direction)
        return update - direction * ((reader * update).sum() / (reader * direction).sum().clamp(min=TINY))

    def likeliest(self, update: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """The most probable matrix between these limits, by projected descent with Nesterov's momentum."""
        rates = self.variances * (low < high)
        if not (rates.any() and update.any()):
            return update
        probe = rates * Key.from_seed(0).normal(*rates.shape).to(rates)
        for _ in range(8):  # the power iteration, for the steepest curvature
            probe = rates * self._divide(probe / probe.norm())
        rates = rates / (1.3 * probe.norm())
        ahead = update
        for step in range(_FILLING_STEPS):
            last, update = update, (ahead - rates * self._divide(ahead)).clamp(low, high)
            ahead = update + (update - last) * step / (step + 3)
        return update

    def _divide(self, matrix: Tensor) -> Tensor:
        return self.outputs(self.inputs(matrix).T).T


@dataclass(frozen=True, eq=False)
class Background:
    """How the gradients of ordinary records look, near the weights of one round."""

    layers: Sequence[Clutter]
    typical: float  # a gradient's root-mean-square length
    clip: float | None  # of a record's gradient
    x: Tensor  # a few of those records
    y: Tensor

    @staticmethod
    def of(
        network: Network, weights: Tensor, x: Tensor, y: Tensor, targets: Targets, clip: float | None, signal: float
    ) -> "Background":
        """`x` and `y` are known non-members, and the targets fill up the sample.

        `clip` bounds a record's gradient, and `signal` is the share of an update's energy that is not noise.
        """
        most = min(_SAMPLE, network.room)
        known = min(len(y), most)
        x, y = torch.cat([x[:most], targets.x[: most - known]]), torch.cat([y[:most], targets.y[: most - known]])
        gradients = network.gradients([weights], x, y, clip)
        # Noise adds a multiple of the identity to the product, and so about its root to each factor.
        damping = _DAMPING + math.sqrt(1 / signal - 1)
        layers = [Clutter.of(layer, known, damping) for layer in gradients]
        few = min(known, _DECOYS)
        return Background(layers, float(squared_norms(gradients).mean().sqrt()), clip, x[:few], y[:few])


@dataclass(frozen=True, eq=False)
class _Inverse:
    """Not a closure, so that a checkpoint can hold it."""

    matrix: Tensor
    rows: Tensor | None  # for Woodbury's identity, which never builds a wide layer's square
    damping: float

    def __call__(self, vectors: Tensor) -> Tensor:
        if self.rows is None:
            return vectors @ self.matrix
        return (vectors - vectors @ self.rows.T @ self.matrix @ self.rows) / self.damping


def inverse_moment(rows: Tensor, damping: float) -> Map:
    """Division by `damping` plus the rows' second moment, which is scaled to a mean eigenvalue of 1."""
    count, width = rows.shape
    damping += 1e-6 * width  # to outweigh rounding
    rows = rows / (rows.square().sum() / width + TINY).sqrt()
    moment = rows.T @ rows if width <= count else rows @ rows.T
    moment.diagonal().add_(damping)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(moment))
    return _Inverse(inverse, None if width <= count else rows, damping)
