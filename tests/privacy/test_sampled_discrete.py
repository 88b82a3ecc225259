"""The bound for sampled discrete noise, against divergences and deltas that are summed outcome by outcome."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest
from scipy.special import gammaln, logsumexp

from fedpriv.privacy.events import ORDERS, DiscreteEvent, DiscreteGaussianEvent, SkellamEvent, Spend
from fedpriv.rng import Key

REACH = 150
LOW = ORDERS[ORDERS <= 12]


def renyi(log_p, log_q, orders):
    return logsumexp(orders[:, None] * log_p + (1 - orders[:, None]) * log_q, axis=1) / np.maximum(orders - 1, 1)


def mixed(rate, log_p, log_q):
    return np.logaddexp(math.log(rate) + log_p, math.log1p(-rate) + log_q)


def convolved(first, second):
    padded = np.pad(first, len(second) - 1, constant_values=-np.inf)
    return logsumexp(np.lib.stride_tricks.sliding_window_view(padded, len(second)) + second[::-1], axis=1)


def skellam(variance, shift):
    counts = np.arange(3 * REACH)
    poisson = counts * math.log(variance / 2) - variance / 2 - gammaln(counts + 1)
    return SkellamEvent(variance, shift, 1), convolved(poisson, poisson[::-1])


def gaussians(variance, shift, shares=3):
    one = -(np.arange(-REACH, REACH + 1) ** 2) / (2 * variance / shares)
    return DiscreteGaussianEvent(variance, shift, 1, shares), reduce(convolved, [one - logsumexp(one)] * shares)


def shifted(noise, by):
    middle = len(noise) // 2 - by
    return noise[middle - REACH : middle + REACH + 1]


@dataclass(frozen=True)
class Exact(DiscreteEvent):
    """Any two laws, with no slack in their divergence that could hide a fault in the credit for sampling."""

    laws: tuple

    def renyi(self, orders, l2):
        return np.maximum(renyi(*self.laws, orders), renyi(*self.laws[::-1], orders))


@pytest.mark.parametrize("rate", [1e-3, 0.05, 0.5, 0.9, 0.999])
def test_the_bound_holds_both_ways_for_lopsided_mechanisms_and_is_reached(rate):
    generator, reached = Key.from_seed(0).generator(), 0
    for _ in range(100):
        logs = generator.normal(size=(2, generator.integers(2, 5))) * generator.choice([0.3, 1, 5])
        inside, outside = logs - logsumexp(logs, axis=1, keepdims=True)
        bound, sampled = Exact(1, 1, 1, (inside, outside)).sampled_renyi(LOW, rate), mixed(rate, inside, outside)
        added, removed = renyi(sampled, outside, LOW), renyi(outside, sampled, LOW)
        assert (np.maximum(added, removed) <= bound + 1e-12).all()
        reached += np.allclose(added, bound, rtol=1e-6, atol=1e-14)
    assert reached > 20


@pytest.mark.parametrize("mechanism", [skellam, gaussians])
@pytest.mark.parametrize(("variance", "shift"), [(0.75, 1), (100, 4)])
def test_the_curve_holds_for_adding_removing_and_swapping(mechanism, variance, shift):
    event, noise = mechanism(variance, shift)
    base, up, down = (shifted(noise, by) for by in (0, shift, -shift))
    for rate in (0.003, 0.6):
        here, there = mixed(rate, up, base), mixed(rate, down, base)
        for replace, pair in [(False, (here, base)), (False, (base, here)), (True, (here, there))]:
            assert (renyi(*pair, LOW) <= event.curve(rate, replace)[: len(LOW)] * (1 + 1e-9) + 1e-13).all()


@pytest.mark.parametrize("mechanism", [skellam, gaussians])
@pytest.mark.parametrize(("variance", "shift", "rate"), [(4, 2, 0.02), (36, 2, 0.9)])
def test_the_epsilon_of_two_releases_holds_against_the_exact_delta(mechanism, variance, shift, rate):
    event, noise = mechanism(variance, shift)
    base, up, down = (shifted(noise, by) for by in (0, shift, -shift))
    here, there, base = (np.add.outer(each, each) for each in (mixed(rate, up, base), mixed(rate, down, base), base))
    for replace, (log_p, log_q) in [(False, (here, base)), (False, (base, here)), (True, (here, there))]:
        epsilon = event.epsilon(Spend(rate, 2), 1e-5, replace)
        assert np.maximum(np.exp(log_p) - np.exp(epsilon + log_q), 0).sum() <= 1e-5
