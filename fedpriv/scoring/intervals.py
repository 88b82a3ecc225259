"""Two-sided 95% confidence intervals."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]

TAIL = 0.025


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def metrics(self, name: str) -> dict[str, float]:
        """Under the names that a summary gives them."""
        return {name: float(self.value), f"{name}_low": float(self.low), f"{name}_high": float(self.high)}

    def less(self, other: "Estimate") -> "Estimate":
        """The difference of independent estimates, with their intervals joined as Newcombe (1998) does."""
        gap = self.value - other.value
        below = math.hypot(self.value - self.low, other.high - other.value)
        return Estimate(gap, gap - below, gap + math.hypot(self.high - self.value, other.value - other.low))


def share_of(hits: Bools) -> Estimate:
    """Among independent trials."""
    return Estimate(float(hits.mean()), *share_interval(float(hits.mean()), len(hits)))


def mean_of(values: Floats, clusters: NDArray[np.int64], bounds: tuple[float, float]) -> Estimate:
    return Estimate(float(values.mean()), *clustered_interval(values, clusters, bounds))


def share_interval(share: float, trials: float) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share of independent trials. Neither count need be whole."""
    hits, misses = share * trials, (1 - share) * trials
    low = special.betaincinv(hits, misses + 1, TAIL) if hits > 0 else 0.0
    high = special.betaincinv(hits + 1, misses, 1 - TAIL) if misses > 0 else 1.0
    return float(low), float(high)


def clustered_interval(values: Floats, clusters: NDArray[np.int64], bounds: tuple[float, float]) -> tuple[float, float]:
    """An interval for the mean of bounded values, of which only those in different clusters are independent.

    After Korn and Graubard: the mean, as a share of its range, gets the interval of as many independent trials as
    would be equally precise. Away from the bounds that is Student's interval over clusters. Where the clusters show
    no spread (there is only one, or all agree) each counts as one trial, which is the worst case.
    """
    least, most = bounds
    shares = np.clip((values - least) / (most - least), 0, 1)
    share = float(shares.mean())
    _, cluster, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    weights = sizes / len(shares)
    deviations = np.bincount(cluster, shares) / sizes - share
    trials = float(1 / np.sum(weights**2))  # Kish's effective number of clusters
    if np.abs(deviations).max() > 1e-9:
        variance = float(np.sum((weights * deviations) ** 2 / (1 - weights)))
        # With under one degree of freedom, one cluster outweighs the rest and the variance says nothing.
        trust = (special.ndtri(TAIL) / special.stdtrit(trials - 1, TAIL)) ** 2 if trials > 1.5 else 0.0
        precise = share * (1 - share) / variance
        if np.isin(shares, (0, 1)).all():
            # Hits often come all or none to a cluster, and a few clusters can agree by luck. So allow for the spread
            # of one more such cluster, and never count more trials than there are.
            precise = min(1 / (1 / precise + 1 / trials**2), len(shares))
        trials = max(trials, trust * precise)
    low, high = share_interval(share, trials)
    return least + low * (most - least), least + high * (most - least)
