"""A Gaussian model of the auxiliary records, for shrinking noisy estimates."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_MOST_RECORDS = 600  # for the covariance, whose cost is cubic in them


@dataclass(frozen=True)
class Statistics:
    """A mean for each class and one covariance: `variances` along the rows of `axes`, and `floor` across them."""

    means: Tensor
    shares: Tensor  # of each class
    axes: Tensor
    variances: Tensor
    floor: float

    @staticmethod
    def of(values: Tensor, y: Tensor, classes: int) -> "Statistics":
        member = functional.one_hot(y, classes).to(values.dtype)
        counts = member.sum(0) + 1  # the overall mean counts as one record of every class
        means = (member.T @ values + values.mean(0)) / counts[:, None]
        centred = (values - means[y])[:_MOST_RECORDS]
        # Axes are fitted on three records in four and their variances taken on the rest, so that neither they nor
        # the floor promise more than holds for a new record.
        held = torch.arange(len(centred), device=values.device) % 4 == 0
        fitted, held_out = centred[~held], centred[held]
        spectrum, mix = torch.linalg.eigh(fitted @ fitted.T)
        keep = spectrum > 1e-8 * spectrum.sum()
        axes = (mix[:, keep] / spectrum[keep].sqrt()).T @ fitted
        total = float(held_out.square().sum(1).mean()) + 1e-12
        variances = (held_out @ axes.T).square().mean(0)
        size = values.shape[1]
        floor = max((total - float(variances.sum())) / max(size - len(axes), 1), 1e-4 * total / size)
        return Statistics(means, counts / counts.sum(), axes, variances.clamp(min=floor), floor)

    @property
    def centre(self) -> Tensor:
        return self.shares @ self.means

    @property
    def total(self) -> float:
        """The covariance's trace."""
        return float(self.variances.sum()) + self.floor * (self.means.shape[1] - len(self.axes))

    def log_odds(self, values: Tensor) -> Tensor:
        """Each class's log posterior for each record, up to a constant."""
        slopes = self.solve(self.means, float(self.variances.mean()))
        return values @ slopes.T - (slopes * self.means).sum(1) / 2 + self.shares.log()

    def solve(self, vectors: Tensor, noise: float) -> Tensor:
        """The rows of `vectors` times the inverse of the covariance plus `noise` on its diagonal."""
        across = 1 / (self.floor + noise)
        return vectors * across + (vectors @ self.axes.T * (1 / (self.variances + noise) - across)) @ self.axes
