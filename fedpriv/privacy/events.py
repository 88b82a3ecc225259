"""What a noisy release costs when it is repeated.

dp_accounting is imported where it is used: it brings most of SciPy, and a run without privacy needs neither.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from scipy.special import gammaln, logsumexp

from fedpriv.privacy.workload import Floats, Ints

if TYPE_CHECKING:
    from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution

_LONG_GRID = 8000  # points
_ROUGHNESS = 0.005  # of epsilon, for the roundings of all steps together. Its square is about what epsilon then gains


class Spend(NamedTuple):
    """So many releases, each of which holds the protected unit with this probability, secretly and independently."""

    rate: float
    steps: int


class Event(Protocol):
    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        """An upper bound for adding, removing or zeroing one contribution; with `replace`, for swapping it."""


@dataclass(frozen=True)
class PureEvent:
    """A release that is `each`-DP between any two inputs, with delta 0."""

    each: float

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        return self.each * spend.steps


@dataclass(frozen=True)
class GaussianEvent:
    """A sum plus Gaussian noise of `multiplier` times the largest norm of one contribution."""

    multiplier: float

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        from dp_accounting import get_epsilon_gaussian

        if self.multiplier < 1e-6:
            return math.inf
        if spend.rate < 1 and self.multiplier > 0.01:  # below that, sampling saves nothing worth its cost
            return _sampled_gaussian_epsilon(self.multiplier, spend, delta, replace)
        return float(get_epsilon_gaussian(self.multiplier / (2 if replace else 1) / math.sqrt(spend.steps), delta))


@lru_cache(maxsize=4096)
def _sampled_gaussian_epsilon(multiplier: float, spend: Spend, delta: float, replace: bool) -> float:
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
    from dp_accounting.rdp import RdpAccountant

    unsampled = GaussianEvent(multiplier).epsilon(Spend(1.0, spend.steps), delta, replace)
    rounding = 1e-16 * spend.steps  # what the Fourier transforms may lose of delta
    if rounding < delta / 2:
        return min(_pld_epsilon(multiplier, spend, delta, rounding, replace), unsampled)
    if replace:
        return unsampled
    accountant = RdpAccountant().compose(PoissonSampledDpEvent(spend.rate, GaussianDpEvent(multiplier)), spend.steps)
    return min(float(accountant.get_epsilon(delta)), unsampled)


def _pld_epsilon(multiplier: float, spend: Spend, delta: float, rounding: float, replace: bool) -> float:
    """Losses are rounded against us, so any grid is sound. The finest follows the typical loss, which keeps it tight.

    Under rare sampling it is long and slow, and mostly far finer than epsilon can tell. Then a coarse one comes first.
    """
    rate, steps = spend
    largest = math.log1p(rate * math.expm1(min(10 / multiplier, 700))) + multiplier**-2
    finest = max(rate / multiplier / 20, largest / 200_000)
    interval = largest / 1000 if largest / finest > _LONG_GRID else finest
    while True:
        # The composition drops a tail of this mass and charges it to delta.
        composed = _one_step(multiplier, rate, replace, interval).self_compose(steps, min(1e-15, delta * 1e-4))
        epsilon = float(composed.get_epsilon_for_delta(delta - rounding))
        enough = _ROUGHNESS * epsilon / math.sqrt(steps)
        if interval <= max(finest, enough):
            return epsilon
        interval = max(finest, 0.8 * enough)


@lru_cache(maxsize=32)
def _one_step(multiplier: float, rate: float, replace: bool, interval: float) -> "PrivacyLossDistribution":
    from dp_accounting import NeighboringRelation
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    return from_gaussian_mechanism(
        multiplier,
        value_discretization_interval=interval,
        sampling_prob=rate,
        neighboring_relation=NeighboringRelation.REPLACE_ONE if replace else NeighboringRelation.ADD_OR_REMOVE_ONE,
    )


ORDERS = np.unique(np.geomspace(2, 2048, 128).round().astype(np.int64))


@dataclass(frozen=True)
class DiscreteEvent(ABC):
    """A sum of integer vectors plus integer noise. One contribution moves it by a norm of at most `sensitivity`."""

    variance: float
    sensitivity: float
    dimension: int

    @abstractmethod
    def renyi(self, orders: Ints, l2: float) -> Floats:
        """A bound on the divergence under a shift of this norm, at integer orders."""

    @property
    def is_proven(self) -> bool:
        return self.variance >= 1e-12

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        from dp_accounting.rdp import compute_epsilon

        if not self.is_proven:
            return math.inf
        return float(compute_epsilon(ORDERS, spend.steps * self.curve(spend.rate, replace), delta)[0])

    def curve(self, rate: float, replace: bool) -> Floats:
        """The divergence of one release at each of `ORDERS`."""
        renyi = self.renyi(ORDERS, self.sensitivity * (2 if replace else 1))
        if rate == 1:
            return renyi
        sampled = self.sampled_renyi(ORDERS * 2 if replace else ORDERS, rate)
        # A swap is a removal and an addition, joined by the weak triangle inequality (Mironov 2017).
        return np.minimum(renyi, sampled * ((ORDERS - 0.5) / (ORDERS - 1) + 1) if replace else sampled)

    def _l1(self, l2: float) -> float:
        return min(math.sqrt(self.dimension) * l2, l2**2)  # no integer exceeds its square

    def sampled_renyi(self, orders: Ints, rate: float) -> Floats:
        """Steinke's (2022) bound for any mechanism under Poisson sampling.

        With x = P/Q and u = 1 - q + qx, adding a record has the moment E_Q[u^a], which is expanded binomially here.
        Removing it has E_Q[u^(1-a)]. That is at most a mean of the first, and of the first with P and Q swapped, which
        `renyi` bounds alike. For with v = 1 - q + q/x and w = (2a - 1)q / ((2a - 1)q + 3(1 - q)), the function
        (1 - w)u^a + wxv^a - u^(1-a) is 0 at x = 1, where x has its mean, and it is convex: its second derivative is
        a multiple of (1 - w)u^(a-2) + wv^(a-2)/x^3 - u^(-a-1), and u >= x^q, v >= x^-q and AM-GM keep that above 0.
        """
        drawn = np.arange(orders.max() + 1)
        left = orders[:, None] - drawn
        log_factorial = gammaln(drawn + 1)
        log_chance = log_factorial[orders, None] - log_factorial - log_factorial[np.maximum(left, 0)]
        log_chance += drawn * math.log(rate) + left * math.log1p(-rate)
        log_moment = np.where(drawn < 2, 0, (drawn - 1) * self.renyi(drawn, self.sensitivity))
        return np.asarray(logsumexp(np.where(left < 0, -np.inf, log_chance + log_moment), axis=1) / (orders - 1))


@dataclass(frozen=True)
class SkellamEvent(DiscreteEvent):
    """The bound of Agarwal, Kairouz and Liu (2021)."""

    def renyi(self, orders: Ints, l2: float) -> Floats:
        l1 = self._l1(l2)
        excess = np.minimum(((2 * orders - 1) * l2**2 + 6 * l1) / (4 * self.variance**2), 1.5 * l1 / self.variance)
        return np.asarray(orders * l2**2 / (2 * self.variance) + excess)


@dataclass(frozen=True)
class DiscreteGaussianEvent(DiscreteEvent):
    """The bound of Kairouz, Liu and Steinke (2021), for `variance` that comes in so many equal shares."""

    shares: int

    @property
    def is_proven(self) -> bool:
        return self.variance / self.shares >= 1 / 4

    @property
    def tau(self) -> float:
        """How far the sum of the shares is from being a discrete Gaussian itself."""
        added = np.arange(1, self.shares)
        return 10 * float(np.exp(-2 * math.pi**2 * self.variance / self.shares * added / (added + 1)).sum())

    def renyi(self, orders: Ints, l2: float) -> Floats:
        tau, d, std = self.tau, self.dimension, math.sqrt(self.variance)
        l1, l2 = self._l1(l2) / std, l2 / std
        slope = min(l2**2 + 2 * l1 * tau + tau**2 * d, (l2 + tau * math.sqrt(d)) ** 2) / 2
        return np.asarray(np.minimum(orders * l2**2 / 2 + tau * d, orders * slope))
