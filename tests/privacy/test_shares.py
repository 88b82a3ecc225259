import math

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import chisquare, norm, skellam

from fedpriv.privacy.events import DiscreteGaussianEvent, Spend
from fedpriv.privacy.shares import MAX_STD, QUICK_STD, AliasTable, SlotTable, draw_share, probabilities
from fedpriv.rng import Key

LAWS = "skellam", "discrete_gaussian"


@pytest.mark.parametrize("variance", [1e-3, 0.3, 25, 1e4])
def test_the_skellam_table_is_scipys(variance):
    chances = probabilities("skellam", variance)
    expected = skellam.pmf(np.arange(len(chances)) - len(chances) // 2, variance / 2, variance / 2)
    assert np.abs(chances - expected).sum() < 1e-12


@pytest.mark.parametrize(
    "chances",
    [
        *(probabilities(law, variance) for law in LAWS for variance in (1e-3, 0.25, 40, MAX_STD**2)),
        *map(np.array, ([0.25] * 4, [0.25, 0, 0.25, 0.5], [0, 0, 0, 1.0])),
        np.random.default_rng(0).dirichlet(np.full(256, 0.3)),
    ],
)
def test_the_tables_hold_exactly_their_chances(chances):
    assert np.abs(chances_of(AliasTable.of(chances)) - chances).sum() < 1e-12
    table = SlotTable.of(chances)
    slots = np.bincount(table.slots[: table.filled] + len(chances) // 2, minlength=len(chances))
    assert np.abs((slots + (2**16 - table.filled) * chances_of(table.rest)) / 2**16 - chances).sum() < 1e-12


def chances_of(table):
    size = len(table.entries)
    kept, aliases = np.divmod(table.entries, size)
    assert 0 <= kept.min() <= kept.max() <= 2**62 // size
    masses = kept.copy()
    np.add.at(masses, aliases, 2**62 // size - kept)
    return masses / 2**62


@pytest.mark.parametrize("std", [QUICK_STD, 5000, MAX_STD])
def test_wide_draws_have_the_right_spread_and_tails(std):
    assert std > QUICK_STD or SlotTable.of(probabilities("skellam", std**2)).filled > 0.96 * 2**16
    draws = draw_share("skellam", std**2, 400_001, Key.from_seed(0).generator())
    edges = np.arange(-7, 8) * std // 2
    expected = np.diff(norm.cdf((edges - 0.5) / std), prepend=0, append=1) * len(draws)
    assert chisquare(np.bincount(np.digitize(draws, edges)), expected).pvalue > 1e-3


@pytest.mark.parametrize("law", LAWS)
def test_draws_follow_the_law(law):
    values = np.arange(-40, 41)
    chances = skellam.pmf(values, 1, 1) if law == "skellam" else np.exp(-(values**2) / 4) / math.sqrt(4 * math.pi)
    draws = draw_share(law, 2.0, 200_001, Key.from_seed(0).generator())
    expected = np.bincount(values.clip(-4, 4) + 4, chances)
    assert chisquare(np.bincount(draws.clip(-4, 4) + 4), expected / expected.sum() * len(draws)).pvalue > 1e-3
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize(("sigma", "tau"), [(0.5, 9.70), (1, 5.48e-4), (2, 7.16e-17)])
def test_tau_has_its_known_values_for_a_hundred_clients(sigma, tau):
    assert DiscreteGaussianEvent(100 * sigma**2, 1, 1, shares=100).tau == pytest.approx(tau, rel=1e-3, abs=0)


@pytest.mark.parametrize(("sigma", "dimension"), [(0.5, 1), (0.7, 4), (1, 2**20), (3, 2**20)])
def test_the_discrete_gaussian_bound_follows_its_formula(sigma, dimension):
    event, order = DiscreteGaussianEvent(10 * sigma**2, 3, dimension, shares=10), 8
    tau = 10 * sum(math.exp(-2 * math.pi**2 * sigma**2 * k / (k + 1)) for k in range(1, 10))
    l2, l1 = (norm / math.sqrt(10) / sigma for norm in (3, min(3 * math.sqrt(dimension), 9)))
    bounds = (
        order * l2**2 / 2 + tau * dimension,
        order / 2 * (l2**2 + 2 * l1 * tau + tau**2 * dimension),
        order / 2 * (l2 + tau * math.sqrt(dimension)) ** 2,
    )
    assert event.renyi(np.array([order]), 3) == pytest.approx(min(bounds))


@pytest.mark.parametrize(("sigma", "shares", "shift"), [(0.5, 2, 1), (0.5, 6, 2), (0.8, 3, 1), (2, 4, 3)])
def test_the_discrete_gaussian_bound_holds_against_the_exact_divergence_of_summed_shares(sigma, shares, shift):
    one = -(np.arange(-80, 81) ** 2) / (2 * sigma**2)
    one = total = one - logsumexp(one)
    for _ in range(shares - 1):
        padded = np.pad(total, 80, constant_values=-np.inf)
        total = logsumexp(np.lib.stride_tricks.sliding_window_view(padded, 161) + one, axis=1)
    orders = np.array([2, 4, 8])
    exact = logsumexp(orders[:, None] * total[shift:] + (1 - orders[:, None]) * total[:-shift], axis=1) / (orders - 1)
    bound = DiscreteGaussianEvent(shares * sigma**2, shift, 1, shares).renyi(orders, shift)
    assert (exact <= bound * (1 + 1e-9)).all()
    assert sigma < 2 or bound == pytest.approx(exact)


def test_shares_below_half_a_step_prove_nothing():
    assert DiscreteGaussianEvent(100 * 0.49**2, 1, 1, shares=100).epsilon(Spend(1, 1), 1e-5, False) == math.inf
