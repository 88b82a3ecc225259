"""From canaries' scores to a verdict. Every choice is made on pilot trials, which are then set aside."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy import stats

from fedpriv.privacy.workload import Floats, Ints
from fedpriv.scoring.audit_bounds import (
    LEVEL,
    Curve,
    Tally,
    gaussian_epsilon,
    one_run_epsilon,
    one_run_rejects,
    runs_reject,
)

_PERFECT = 8  # standard deviations apart, beyond which no guess is wrong
_MOST_GUESSES = 0.4  # share of the canaries at each end; the coins split only roughly in half
_GAUSSIAN_DELTA = 1e-5  # for a claim with none, at which any Gaussian curve has an infinite epsilon


@dataclass(frozen=True, eq=False)
class Scores:
    """A row for each run, and a column for each of its canaries. A higher score speaks for a coin of 1."""

    coins: Ints
    values: Floats


@dataclass(frozen=True)
class Pilot:
    """A law for the scores under each side of the coin. A poor fit costs power, and never validity."""

    means: tuple[float, float]
    stds: tuple[float, float]
    has_long_tails: bool  # so Laplace's law fits better than the normal one
    trials: int

    @staticmethod
    def fit(scores: Scores) -> "Pilot":
        low, high = (scores.values[scores.coins == side] for side in (0, 1))
        floor = 1e-6 * abs(high.mean() - low.mean()) + 1e-150
        stds = float(low.std() + floor), float(high.std() + floor)
        if abs(math.log(stds[0] / stds[1])) < 3 * math.sqrt(2 / scores.coins.size):  # no more than chance
            stds = (sum(stds) / 2,) * 2
        kurtosis = float((((low - low.mean()) / (low.std() + floor)) ** 4).mean())  # 3 if normal, and 6 if Laplace
        return Pilot((float(low.mean()), float(high.mean())), stds, kurtosis > 4.5, scores.coins.size)

    @property
    def threshold(self) -> float:
        return sum(self.means) / 2

    @property
    def separation(self) -> float:
        return min(2 * (self.means[1] - self.means[0]) / sum(self.stds), _PERFECT)

    def beats(self, other: "Pilot") -> bool:
        """By a tenth, and by three standard errors more."""
        return self.separation > 1.1 * other.separation + 6 * math.sqrt(1 / self.trials + 1 / other.trials)

    def guesses(self, canaries: int, delta: float) -> tuple[int, int]:
        """At how many of the lowest and of the highest scores to guess, for the best one-run bound."""
        means, stds = np.array(self.means), np.array(self.stds)
        cdf = partial(stats.laplace.cdf, scale=0.5**0.5) if self.has_long_tails else stats.norm.cdf

        def foreseen(distance: float, both_ends: bool) -> tuple[float, tuple[int, int]]:
            gap = distance * stds.mean()
            below = cdf((self.threshold - gap - means) / stds) * both_ends
            above = cdf((means - self.threshold - gap) / stds)
            low, high = (math.ceil(canaries * min(end.mean(), _MOST_GUESSES)) for end in (below, above))
            right = round((low + high) * (below[0] + above[1]) / max(below.sum() + above.sum(), 1e-300))
            return one_run_epsilon(Tally(canaries, low + high, right), delta), (low, high)

        # Where the pilot foresees no bound at all, the first is taken.
        options = product((1, 0, 0.5, 1.5, 1.75, 2, 2.25, 2.5, 2.75, 3, 3.5, 4, 5), (True, False))
        return max((foreseen(*option) for option in options), key=lambda each: each[0])[1]


@dataclass(frozen=True)
class Verdict:
    tally: Tally
    epsilon_lower: float
    epsilon_gaussian: float
    rejected: bool


def judge(pilot: Pilot, scores: Scores, curve: Curve, delta: float, level: float = LEVEL) -> Verdict:
    """The two lower bounds, and the one test of the curve, whose two parts each get half of its level."""
    low, high = pilot.guesses(scores.coins.size, delta)
    ranked = scores.coins.ravel()[np.argsort(scores.values.ravel(), kind="stable")]
    tally = Tally(len(ranked), low + high, int((1 - ranked[:low]).sum() + ranked[len(ranked) - high :].sum()))
    calls = (scores.values > pilot.threshold).astype(np.int64)
    return Verdict(
        tally,
        one_run_epsilon(tally, delta),
        gaussian_epsilon(scores.coins, calls, delta or _GAUSSIAN_DELTA),
        one_run_rejects(tally, curve, level / 2) or runs_reject((calls == scores.coins).mean(1), curve, level / 2),
    )


def true_rate(scores: Scores, false_rate: float) -> float:
    """The share of the ones that score above all but this share of the zeros."""
    bar = np.quantile(scores.values[scores.coins == 0], 1 - false_rate, method="higher")
    return float((scores.values[scores.coins == 1] > bar).mean())
