"""DP-FTRL with buffered linear Toeplitz noise (Dvijotham et al. 2024; McMahan, Xu and Zhang 2024).

The rounds' sums X are released as X + inverse(C) Z, which is a function of the one Gaussian release C X + Z. Later
noise takes back a part of the earlier, so the model, which adds up the rounds, is left with less.
"""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
import scipy
from scipy.special import expit, logit, softmax
from torch import Tensor

from fedpriv.privacy.events import GaussianEvent, Spend
from fedpriv.privacy.workload import Floats

BUFFERS = 4


@dataclass(frozen=True)
class Toeplitz:
    """C's first column: 1, and then the sum of `gains` x `decays` ** (k - 1). It never rises, and is never negative.

    A client attends at most once in any `separation` of the `rounds`.
    """

    gains: tuple[float, ...]
    decays: tuple[float, ...]
    rounds: int
    separation: int

    @staticmethod
    @cache
    def fit(rounds: int, separation: int, turns: int) -> "Toeplitz":
        """For the least noise in the last model, at equal privacy. Any outcome of the search is sound."""

        def made(point: Floats) -> Toeplitz:
            gains = softmax(np.append(point[:BUFFERS], 0))[:BUFFERS]  # at most 1 in all
            return Toeplitz(tuple(gains.tolist()), tuple(expit(point[BUFFERS:]).tolist()), rounds, separation)

        def loss(point: Floats) -> float:
            return float(np.log((toeplitz := made(point)).sensitivity(turns) * toeplitz.final_noise()))

        forgotten = np.geomspace(0.5, 0.5 / max(2, separation), BUFFERS)
        start = np.concatenate([np.log(0.5 * np.sqrt(forgotten)), logit(1 - forgotten)])
        return made(scipy.optimize.minimize(loss, start, method="L-BFGS-B", bounds=[(-20, 20)] * len(start)).x)

    def column(self) -> Floats:
        return _series(np.array(self.gains), np.array(self.decays), self.rounds)

    def sensitivity(self, turns: int) -> float:
        """Of C X, in clips. The worst client attends as early and often as it may (Kalinin and Lampert 2024)."""
        column = np.pad(self.column(), (0, -self.rounds % self.separation))
        sums = column.reshape(-1, self.separation).cumsum(0)  # as if it attended every time
        sums[turns:] -= sums[: max(len(sums) - turns, 0)].copy()
        return float(np.linalg.norm(sums.ravel()[: self.rounds]))

    def final_noise(self) -> float:
        """The standard deviation of the sum of all rounds' noise, if Z's is 1."""
        root = np.sqrt(self.gains)
        decays, vectors = np.linalg.eigh(np.diag(self.decays) - np.outer(root, root))
        return float(np.linalg.norm(_series(-((root @ vectors) ** 2), decays, self.rounds).cumsum()))

    def correlate(self, fresh: Tensor, buffers: Tensor) -> Tensor:
        """The next row of inverse(C) Z, by forward substitution. It moves `buffers` on, which start at zero."""
        noise = fresh - buffers.new_tensor(self.gains) @ buffers
        buffers.mul_(buffers.new_tensor(self.decays)[:, None]).add_(noise)
        return noise


@dataclass(frozen=True)
class CorrelatedEvent:
    """The whole run is one Gaussian release, whose sensitivity grows with the turns. Sampling earns no credit."""

    composes: ClassVar[bool] = False

    multiplier: float
    toeplitz: Toeplitz

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        whole = GaussianEvent(self.multiplier / self.toeplitz.sensitivity(spend.steps))
        return whole.epsilon(Spend(1.0, 1), delta, replace)


def _series(gains: Floats, decays: Floats, length: int) -> Floats:
    return np.append(1, gains @ decays[:, None] ** np.arange(length - 1))
