"""An engine for softmax regression whose one step is implicit, and so solves a regularized problem."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedpriv.engine.kernels import upload
from fedpriv.engine.loop import Rows, in_chunks
from fedpriv.engine.work import Group, Rule, Updates

# An update is within this share of `lr * clip / divisor`, which is one record's reach, of the exact one.
TOLERANCE = 1e-3
# With noise in the objective, noise of this share of `lr * noise / divisor` is added last, to hide the solver's error.
COVER = 0.02
# The largest condition number that is attempted. The number of iterations grows with its root.
CONDITION_LIMIT = 1e6


def radius(clip: float) -> float:
    """The largest norm of a record with its bias input.

    A gradient is the record times `softmax - one_hot`, whose norm is below the root of 2. The slack pays for the
    solver's error on each of two neighbors.
    """
    return clip * (1 - 2 * TOLERANCE) / math.sqrt(2)


@dataclass(frozen=True)
class Solver:
    """Takes the step of `Rule` with the gradients at its end, for a weight matrix followed by a bias.

    The new weights w minimize `(summed losses + noise . w) / divisor + |w - start|^2 / (2 lr)`. Clipped gradients are
    those of no convex loss, so `record_clip` scales down the records themselves, which changes no predicted class.
    """

    classes: int
    description = "solver: each client minimizes its regularized loss, to a proven tolerance"

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        device, starts = x.device, weights.detach().cpu().expand(len(groups), -1)
        x, y = x.cpu(), y.cpu()  # every iteration reads a number, for which an accelerator would make the host wait
        for chunk in in_chunks(len(groups), starts.shape[1]):
            solved = [self._solve(starts[index], x, y, groups[index], rule) for index in chunk.tolist()]
            yield Rows(chunk, *(upload(torch.stack(column), device) for column in zip(*solved, strict=True)))

    def _solve(self, weights: Tensor, x: Tensor, y: Tensor, group: Group, rule: Rule) -> tuple[Tensor, Tensor, Tensor]:
        """The loss at the start, how many records were dropped, and the update."""
        start, (batch,) = self._matrix(weights), group.batches
        rows = torch.tensor(batch)
        inputs = functional.pad(x[rows].flatten(1).double(), (0, 1), value=1.0)
        if rule.record_clip is not None:
            inputs *= (radius(rule.record_clip) / inputs.norm(dim=1, keepdim=True)).clamp(max=1)
        # Normalized once, so that a start of any size costs the iterations no precision.
        logits = (inputs @ start.T).log_softmax(1)
        kept = logits.isfinite().all(1)
        inputs, logits, labels = inputs[kept], logits[kept], y[rows][kept]

        rate = rule.lr / (group.divisor or max(len(rows), 1))
        noise, cover = rule.noise * self._normals(group, inputs) if rule.noise else (0.0, 0.0)
        problem = _Problem(inputs, logits, labels, rate, noise)
        if rule.record_clip is None and not (problem.condition <= CONDITION_LIMIT and kept.all()):
            # Reported like a step that diverged. Under a record clip there is no such way out.
            update = torch.full_like(start, math.nan)
        else:
            update = problem.solve(TOLERANCE * rate * (rule.record_clip or 1))
        update += COVER * rate * cover
        flat = torch.cat([update[:, :-1].flatten(), update[:, -1]]).to(weights)
        loss = functional.nll_loss(logits, labels, reduction="sum").to(weights)
        dropped = (~kept).sum() * (rule.record_clip is not None)
        return loss, dropped, flat

    def _matrix(self, flat: Tensor) -> Tensor:
        """A row for each class, with the bias last."""
        return torch.column_stack([flat[: -self.classes].view(self.classes, -1), flat[-self.classes :]]).double()

    def _normals(self, group: Group, inputs: Tensor) -> Tensor:
        draws = group.key.child("objective").generator().standard_normal((2, self.classes, inputs.shape[1]))
        return torch.from_numpy(draws).to(inputs)


@dataclass(frozen=True)
class _Problem:
    """To minimize over the update u: `|u|^2 / 2 + rate * (summed losses at start - u, less noise . u)`.

    It is 1-strongly convex, so the gradient's norm bounds the distance to the minimum.
    """

    inputs: Tensor
    logits: Tensor  # at the start
    labels: Tensor
    rate: float
    noise: Tensor | float

    @cached_property
    def condition(self) -> float:
        """A bound: the softmax's curvature is at most a half, and no eigenvalue exceeds the Frobenius norm."""
        tall = self.inputs if len(self.inputs) > self.inputs.shape[1] else self.inputs.T
        return 1 + self.rate * float((tall.T @ tall).norm()) / 2

    def at(self, update: Tensor) -> tuple[Tensor, Tensor]:
        """The value and the gradient."""
        logs = torch.addmm(self.logits, self.inputs, update.T, alpha=-1).log_softmax(1)
        errors = logs.exp() - functional.one_hot(self.labels, len(update))
        # As a change from the start, whose own losses may be large enough to swallow it.
        loss = functional.nll_loss(logs - self.logits, self.labels, reduction="sum") - (self.noise * update).sum()
        return update.square().sum() / 2 + self.rate * loss, update - self.rate * (errors.T @ self.inputs + self.noise)

    def solve(self, tolerance: float) -> Tensor:
        """Nesterov's method has a number of iterations that is always enough, so neither way out is a failure."""
        update = ahead = self.guess(tolerance)
        root, distance = math.sqrt(self.condition), max(float(self.at(update)[1].norm()), tolerance)
        for _ in range(math.ceil(root * math.log(2 * (distance / tolerance) ** 2))):
            slope = self.at(ahead)[1]
            if slope.norm() <= tolerance:
                return ahead
            update, last = ahead - slope / self.condition, update
            ahead = update.lerp(last, (1 - root) / (1 + root))
        return update

    def guess(self, tolerance: float) -> Tensor:
        """L-BFGS is faster and proves nothing. It usually leaves no work to do. SciPy's gives up without raising."""
        shape = self.logits.shape[1], self.inputs.shape[1]

        def objective(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            value, gradient = self.at(self.inputs.new_tensor(flat).view(shape))
            return float(value), gradient.flatten().numpy(force=True)

        origin = np.zeros(math.prod(shape))
        options = {"gtol": tolerance / math.sqrt(len(origin)), "ftol": 0, "maxcor": 5, "maxiter": 1000}
        found = scipy.optimize.minimize(objective, origin, jac=True, method="L-BFGS-B", options=options).x
        return self.inputs.new_tensor(found).view(shape).nan_to_num(0, 0, 0)
