"""What the updates seen so far say about each target, in three running sums."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.membership.base import Verdict


@dataclass(frozen=True, eq=False)
class Evidence:
    """`found / precision` estimates a target's part in the updates: 1 for a member, and 0 for any other."""

    found: Tensor
    precision: Tensor
    repeats: Tensor  # how often the same clutter has been seen beside the target

    @staticmethod
    def none(targets: int) -> "Evidence":
        return Evidence(*torch.zeros(3, targets, dtype=torch.float64))

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.found + other.found, self.precision + other.precision, self.repeats + other.repeats)

    def then(self, later: "Evidence") -> "Evidence":
        """Noise is fresh in each round, but the same records confuse a target again, so the k-th look counts 1/k."""
        worth = 1 / (1 + self.repeats)
        return self + Evidence(later.found * worth, later.precision * worth, later.repeats)

    def verdict(self) -> Verdict:
        """The score is in proportion to the log-likelihood ratio, and is 0 for a target that was never observed."""
        score = self.found - self._boundary() * self.precision
        return Verdict(score, score > 0)

    def log_odds(self) -> Tensor:
        """Of membership, roughly."""
        return max(0, 2 * self._boundary()) * self.verdict().score

    def _boundary(self) -> float:
        """Midway between the members' estimates and the others', which clipping or absence moves away from 1/2.

        At even odds the quartiles are the middles of the two groups, even if the coins did not fall exactly even.
        """
        seen = self.precision > 0
        if not seen.any():
            return 0.5
        parts = self.found[seen] / self.precision[seen]
        return float(parts.quantile(parts.new_tensor([0.25, 0.75])).mean())
