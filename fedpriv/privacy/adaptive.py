"""A clip that follows a quantile of the updates' norms (Andrew, Thakkar, McMahan and Ramaswamy 2021)."""

import math
from dataclasses import dataclass

from torch import Tensor

from fedpriv.rng import Key

_LIMITS = 1e-9, 1e12  # those of privacy.clip


@dataclass(frozen=True)
class AdaptiveClip:
    """Each client votes on whether its update fitted. The noisy count and the noisy sum share one noise multiplier."""

    quantile: float
    rate: float
    cohort: int
    multiplier: float

    @property
    def count_std(self) -> float:
        """The paper's twentieth of the cohort, or more where that would add over 5% to the noise on the updates."""
        return max(self.cohort / 20, 1.6 * self.multiplier) if self.multiplier else 0.0

    @property
    def update_multiplier(self) -> float:
        return float((self.multiplier**-2 - (2 * self.count_std) ** -2) ** -0.5) if self.multiplier else 0.0

    def next(self, clip: float, votes: float, key: Key) -> float:
        fitted = 0.5 + (votes + key.generator().normal(scale=self.count_std)) / self.cohort
        # Only the noise takes the share past 0 or 1. A little of that is kept, since cutting it off would be a bias.
        step = self.rate * min(max(self.quantile - fitted, -5), 5)
        return min(max(clip * math.exp(step), _LIMITS[0]), _LIMITS[1])


def votes_of(norms: Tensor, clip: float) -> float:
    """A half for each norm within the clip, less a half for each other one.

    An update of zero abstains, so that zeroing a client out moves the sum by a half, just as removing it does.
    """
    cast = norms[norms != 0]
    return int((cast <= clip).sum()) - len(cast) / 2
