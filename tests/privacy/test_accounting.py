import math
from itertools import islice

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from scipy.special import logsumexp
from scipy.stats import norm, skellam

from fedpriv import Central, Distributed, FedAvg, FedSgd, Local, UserError
from fedpriv.privacy import events
from fedpriv.privacy.events import GaussianEvent, SkellamEvent, Spend
from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.privacy.workload import Ledger
from fedpriv.rng import Key

pytestmark = pytest.mark.filterwarnings("ignore:Optimal order", "ignore::RuntimeWarning:opacus")


def prv(multiplier, rate, steps, delta=1e-5):
    accountant = PRVAccountant()
    accountant.history = [(multiplier, rate, steps)]
    return accountant.get_epsilon(delta, eps_error=1e-3)


def planned(privacy, algorithm=None, sizes=(50,) * 100, cohort=20, rounds=30):
    return privacy.plan((algorithm or FedSgd(batch_size=5)).workload(np.array(sizes), cohort, rounds, 1000))


def spent(plan):
    ledger = Ledger.empty(plan.work.clients)
    for cohort in islice(plan.sampler.cohorts(Key.from_seed(0)), plan.work.rounds):
        ledger.charge(cohort)
    return plan.guarantee(ledger)


@pytest.mark.parametrize(
    ("privacy", "algorithm", "expected"),
    [
        # 30 rounds of 20 in 100 are 6 turns a client; a batch of 5 in 50 is a rate of 0.1.
        (Local(noise_multiplier=8), None, (4, 1, 6)),
        (Local(noise_multiplier=1.5, unit="instance"), None, (1.5, 0.1, 6)),
        (Local(noise_multiplier=2, unit="instance"), FedAvg(batch_size=5, epochs=2), (2, 0.1, 120)),
        (Central(noise_multiplier=2), None, (2, 0.2, 30)),
        (Central(noise_multiplier=2), FedAvg(epochs=7), (2, 0.2, 30)),
        (Central(noise_multiplier=1.5, unit="instance"), None, (1.5, 0.1, 6)),
    ],
)
def test_gaussian_epsilons_agree_with_the_prv_accountant(privacy, algorithm, expected):
    assert spent(planned(privacy, algorithm)).epsilon == pytest.approx(prv(*expected), rel=0.01)


@pytest.mark.parametrize("case", [(12, 0.05, 400), (0.8, 0.002, 300)])
def test_the_grid_stays_tight_for_small_losses(case):
    multiplier, rate, steps = case
    ours = GaussianEvent(multiplier).epsilon(Spend(rate, steps), 1e-5, replace=False)
    assert ours == pytest.approx(prv(*case), rel=0.01)


@pytest.mark.parametrize("placement", [Local, Central, Distributed])
@pytest.mark.parametrize("unit", ["user", "instance"])
@pytest.mark.parametrize("target", [0.3, 8])
def test_calibration_spends_the_target_against_every_claimed_adversary(placement, unit, target):
    guarantee = spent(planned(placement(unit=unit, epsilon=target)))
    claimed = [epsilon for epsilon in vars(guarantee.against).values() if epsilon is not None]
    assert len(claimed) == (2 if placement is Central else 3)
    assert (guarantee.against.server is None) == (placement is Central)
    assert 0.998 * target < max(claimed) == guarantee.epsilon <= target
    assert guarantee.replace_one_epsilon >= guarantee.epsilon


def test_the_worst_off_client_sets_epsilon():
    sizes = Key.from_seed(3).generator().integers(3, 200, 40)
    plan = planned(Local(unit="instance", noise_multiplier=3), FedAvg(batch_size=20), sizes, cohort=40, rounds=2)
    each = [Spend(min(1, 20 / size), 2 * math.ceil(size / 20)) for size in sizes]
    assert spent(plan).epsilon == max(GaussianEvent(3).epsilon(spend, 1e-5, False) for spend in each)


def test_a_client_knows_its_own_share_of_the_noise():
    against = spent(planned(Distributed(noise_multiplier=10), cohort=2, rounds=50)).against
    # One turn each. The Renyi bound is above the Gaussian's exact epsilon, but not by much.
    for epsilon, multiplier in [(against.server, 10), (against.clients, 10 / math.sqrt(2))]:
        assert 1 < epsilon / prv(multiplier, 1, 1) < 1.15


def test_a_budget_stops_the_run_before_it_is_exceeded():
    plan = planned(Central(noise_multiplier=2, epsilon=1.5))
    assert spent(plan).epsilon <= 1.5 < spent(planned(Central(noise_multiplier=2), rounds=plan.work.rounds + 1)).epsilon
    with pytest.raises(UserError, match="first round alone"):
        planned(Central(noise_multiplier=0.5, epsilon=0.1))


def test_delta_stays_below_one_over_the_units():
    assert spent(planned(Local(), sizes=[500] * 100)).delta == 1e-5
    assert spent(planned(Local(unit="instance"), sizes=[500] * 100)).delta == pytest.approx(2e-6)
    with pytest.raises(UserError, match=r"privacy\.delta"):
        planned(Local(delta=0.01))


@pytest.mark.parametrize("placement", [Local, Central, Distributed])
def test_no_noise_is_no_guarantee(placement):
    guarantee = spent(planned(placement(noise_multiplier=0)))
    assert {guarantee.epsilon, guarantee.replace_one_epsilon, *vars(guarantee.against).values()} == {None}


def test_an_epsilon_that_the_ring_cannot_reach_is_refused():
    with pytest.raises(UserError, match=r"privacy\.bits"):
        planned(Distributed(unit="instance", epsilon=0.5, bits=8))


def renyi(log_p, log_q, order):
    return logsumexp(order * log_p + (1 - order) * log_q) / (order - 1)


def test_the_skellam_bound_has_its_known_value():
    assert SkellamEvent(25, 1, 1).renyi(np.array([8]), 1) == pytest.approx(0.16840, abs=1e-5)


@pytest.mark.parametrize(("variance", "shift"), [(9, 1), (25, 3), (100, 4)])
@pytest.mark.parametrize("rate", [0.02, 0.5])
def test_the_skellam_bounds_hold_against_exact_divergences(variance, shift, rate):
    support, orders = np.arange(-130, 131), np.array([2, 3, 8])
    base, up, down = (skellam.logpmf(support - by, variance / 2, variance / 2) for by in (0, shift, -shift))
    mixed_up, mixed_down = (np.logaddexp(math.log1p(-rate) + base, math.log(rate) + each) for each in (up, down))
    event = SkellamEvent(variance, shift, 1)
    whole, sampled = event.renyi(orders, shift), event.sampled_renyi(orders, rate)
    for index, order in enumerate(orders):
        assert renyi(up, base, order) <= whole[index]
        assert max(renyi(mixed_up, base, order), renyi(base, mixed_up, order)) <= sampled[index]

    for replace, other in [(False, base), (True, mixed_down)]:
        epsilon = event.epsilon(Spend(rate, 1), 1e-3, replace)
        assert np.maximum(np.exp(mixed_up) - np.exp(epsilon + other), 0).sum() <= 1e-3


def test_epsilon_is_shown_rounded_up():
    shown = [epsilon_text(each) for each in (1.99991, 2.0, 2.0001, 12345.6, 0.0, None)]
    assert shown == ["2", "2", "2.01", "12400", "0", "no guarantee"]


def test_replace_one_epsilon_is_that_of_a_swap():
    unsampled = spent(planned(Central(noise_multiplier=10), cohort=100, rounds=4))
    assert unsampled.replace_one_epsilon == pytest.approx(prv(5, 1, 4), rel=0.01)

    # One sampled release, by integrating the two mixtures.
    epsilon = spent(planned(Central(noise_multiplier=1), rounds=1)).replace_one_epsilon
    x = np.linspace(-12, 12, 240_001)
    here, there = (0.8 * norm.pdf(x) + 0.2 * norm.pdf(x - shift) for shift in (1, -1))
    assert np.maximum(here - math.exp(epsilon) * there, 0).sum() * 1e-4 == pytest.approx(1e-5, rel=0.02)
    assert epsilon > spent(planned(Central(noise_multiplier=1), rounds=1)).epsilon + 0.001


def test_the_skellam_bounds_follow_their_formulas_term_by_term():
    def bound(order):  # variance 400, L2 of 10 in 16 dimensions, and so L1 of 40
        return order * 100 / 800 + ((2 * order - 1) * 100 + 6 * 40) / (4 * 400**2)

    event, q = SkellamEvent(400, 10, 16), 0.3
    assert event.renyi(np.array([3]), 10) == pytest.approx(bound(3), rel=1e-12)
    moment = (1 - q) ** 2 * (2 * q + 1) + 3 * q**2 * (1 - q) * math.exp(bound(2)) + q**3 * math.exp(2 * bound(3))
    assert event.sampled_renyi(np.array([3]), q) == pytest.approx(math.log(moment) / 2, rel=1e-12)


def test_a_delta_near_the_fourier_transforms_rounding_takes_the_renyi_bound():
    event, spend = GaussianEvent(5), Spend(0.01, 10_000)
    assert 1.03 < event.epsilon(spend, 1e-12, False) / event.epsilon(spend, 3e-12, False) < 1.15


@pytest.mark.parametrize("placement", [Local, Central, Distributed])
@pytest.mark.parametrize("multiplier", [1e-200, 1e-5, 0.02])
def test_next_to_no_noise_gives_a_huge_epsilon_or_none(placement, multiplier):
    epsilon = spent(planned(placement(noise_multiplier=multiplier))).epsilon
    assert epsilon is None or epsilon > 1000


@pytest.mark.parametrize(
    ("multiplier", "rate", "steps", "is_coarse"),
    [(0.7, 0.005, 6, True), (0.5, 0.01, 200, True), (1.5, 0.004, 3000, False)],
)
def test_a_coarse_grid_gives_the_finest_ones_epsilon(multiplier, rate, steps, is_coarse, monkeypatch):
    def epsilon():
        return events._pld_epsilon(multiplier, Spend(rate, steps), 1e-6, 0, False)

    coarse = epsilon()
    monkeypatch.setattr(events, "_LONG_GRID", math.inf)
    assert epsilon() <= coarse < epsilon() * 1.0002
    assert (coarse != epsilon()) == is_coarse
