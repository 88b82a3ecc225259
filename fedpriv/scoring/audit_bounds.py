"""What right guesses of canaries' secret coins prove about epsilon. Each canary's coin is fair, and tossed alone."""

import math
from dataclasses import dataclass

import numpy as np
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian
from scipy import special
from scipy.optimize import brentq

from fedpriv.privacy.workload import Floats, Ints
from fedpriv.scoring.intervals import share_interval

LEVEL = 0.05
_STAKES = 0.9 * 0.5 ** np.arange(6)  # shares of the bettor's wealth


@dataclass(frozen=True, eq=False)
class Curve:
    """The trade-off between errors that follows from being DP at each of these pairs of epsilon and delta."""

    epsilons: Floats
    deltas: Floats

    def least_false(self, true: float) -> float:
        """The least false-positive rate that any test can have at this true-positive rate."""
        odds = self._odds()
        return float(np.maximum((true - self.deltas) / odds, 1 - self.deltas - odds * (1 - true)).max(initial=0))

    def most_true(self, false: float) -> float:
        """The inverse of `least_false`."""
        odds = self._odds()
        return float(np.minimum(self.deltas + odds * false, 1 - (1 - self.deltas - false) / odds).min(initial=1))

    @property
    def best_accuracy(self) -> float:
        """Of any guess at a fair coin."""
        return float((1 - (1 - self.deltas) / (1 + self._odds())).min(initial=1))

    @property
    def is_gaussian(self) -> bool:
        """Whether one Gaussian release gives every pair, to within 1%."""
        usable = (self.epsilons > 1e-3) & (self.deltas > 0)
        stds = [get_sigma_gaussian(*pair) for pair in zip(self.epsilons[usable], self.deltas[usable], strict=True)]
        return len(stds) > 2 and bool(max(stds) < 1.01 * min(stds))

    def _odds(self) -> Floats:
        return np.exp(np.minimum(self.epsilons, 700))


@dataclass(frozen=True)
class Tally:
    """Of so many canaries, the adversary guessed at a number that was fixed beforehand."""

    canaries: int
    guesses: int
    right: int


def one_run_epsilon(tally: Tally, delta: float) -> float:
    """Steinke, Nasr and Jagielski's (2023) lower bound. It needs neither independent guesses nor a kind of noise.

    >>> round(one_run_epsilon(Tally(1000, 100, 75), 1e-4), 4)
    0.673
    """
    guesses, right = tally.guesses, tally.right
    if right == 0:
        return 0.0
    fewer = np.arange(right)[::-1]
    log_ways = -special.betaln(fewer + 1, guesses - fewer + 1) - math.log(guesses + 1)

    def excess(epsilon: float) -> float:
        chances = np.exp(log_ways + guesses * special.log_expit(epsilon) - (guesses - fewer) * epsilon)
        slack = 2 * tally.canaries * delta * (chances.cumsum() / (right - fewer)).max()
        return float(special.betainc(right, guesses - right + 1, special.expit(epsilon)) + slack - LEVEL)

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, 40, xtol=1e-6))


def gaussian_epsilon(coins: Ints, guesses: Ints, delta: float) -> float:
    """Nasr et al.'s (2023) lower bound. It holds for independent trials of a mechanism with a Gaussian curve."""
    sides = [(guesses != coins)[coins == side] for side in (0, 1)]
    errors = [share_interval(float(wrong.mean()), len(wrong))[1] if len(wrong) else 1.0 for wrong in sides]
    shift = -float(special.ndtri(errors).sum())
    return float(get_epsilon_gaussian(1 / shift, delta)) if shift > 0 else 0.0


def one_run_rejects(tally: Tally, curve: Curve, level: float) -> bool:
    """Mahloujifar, Melis and Chaudhuri's (2024) test of a whole curve. The guesses may depend on each other."""
    canaries, guesses, right = tally.canaries, tally.guesses, tally.right
    hits, misses = level * right / canaries, level * (guesses - right) / canaries
    for count in reversed(range(right)):
        forced = curve.least_false(hits)
        if forced <= misses:
            break
        hits, misses = min(1, hits + count * (forced - misses) / (guesses - count)), forced
    return hits + misses > guesses / canaries


def runs_reject(accuracies: Floats, curve: Curve, level: float) -> bool:
    """Whether independent runs guessed better than the curve allows. Within a run, guesses may depend on each other.

    A bettor stakes a share of its wealth on each run beating the limit (Waudby-Smith and Ramdas 2024). If the limit
    holds, it gains nothing on average, so by Markov's inequality it seldom multiplies its wealth by 1 / level.
    """
    log_wealth = np.log1p(np.outer(_STAKES, accuracies / curve.best_accuracy - 1)).sum(1)
    return bool(special.logsumexp(log_wealth, b=1 / len(_STAKES)) >= -math.log(level))
