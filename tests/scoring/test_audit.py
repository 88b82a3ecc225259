import numpy as np
import pytest
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian
from scipy.special import expit, ndtr, ndtri

from fedpriv.rng import Key
from fedpriv.scoring.audit import Pilot, Scores, judge, true_rate
from fedpriv.scoring.audit_bounds import Curve, Tally, gaussian_epsilon, one_run_epsilon, one_run_rejects, runs_reject

DELTA = 1e-5
DELTAS = np.geomspace(1e-8, 0.9, 80)


def gaussian_curve(std):
    return Curve(np.array([get_epsilon_gaussian(std, delta) for delta in DELTAS]), DELTAS)


def pure_curve(epsilon):
    return Curve(np.array([epsilon]), np.zeros(1))


def verdict_on(release, shape, curve, seed, delta=DELTA):
    generator = Key.from_seed(seed).generator()

    def scores(shape):
        coins = generator.integers(2, size=shape)
        return Scores(coins, release(coins, generator))

    return judge(Pilot.fit(scores((shape[0] // 10, shape[1]))), scores(shape), curve, delta)


def gaussian(std):
    return lambda coins, generator: coins + generator.normal(0, std, coins.shape)


def laplace(coins, generator):
    return coins + generator.laplace(size=coins.shape)


def all_or_nothing(coins, generator):
    """(0, 0.3)-DP, with the guesses of a run as dependent as they can be."""
    return np.where(generator.random((len(coins), 1)) < 0.3, coins, generator.random(coins.shape))


@pytest.mark.parametrize(
    ("tally", "delta", "expected"),
    [
        (Tally(100, 100, 75), 0, 0.7022),
        (Tally(100, 100, 75), 1e-4, 0.6995),
        (Tally(1000, 100, 75), 1e-4, 0.6730),
        (Tally(1000, 100, 100), 1e-5, 3.4654),
        (Tally(100, 100, 50), 0, 0),
        (Tally(100, 10, 0), 0, 0),
    ],
)
def test_the_one_run_bound_has_its_check_values(tally, delta, expected):
    assert one_run_epsilon(tally, delta) == pytest.approx(expected, abs=1e-4)


def test_the_gaussian_bound_of_perfect_guesses_has_a_closed_form():
    coins = np.arange(2000) % 2
    shift = -2 * ndtri(1 - 0.025 ** (1 / 1000))
    assert gaussian_epsilon(coins, coins, DELTA) == pytest.approx(get_epsilon_gaussian(1 / shift, DELTA))
    assert gaussian_epsilon(coins, 1 - coins, DELTA) == gaussian_epsilon(coins * 0, coins * 0, DELTA) == 0


def test_pairs_of_epsilon_and_delta_trace_the_gaussian_curve_from_the_safe_side():
    curve = gaussian_curve(1.0)
    for false in (1e-4, 0.01, 0.3, 0.9):
        exact = ndtr(ndtri(false) + 1)
        assert exact <= curve.most_true(false) < 1.01 * exact
        assert curve.least_false(curve.most_true(false)) == pytest.approx(false)
    assert ndtr(0.5) <= curve.best_accuracy < ndtr(0.5) + 0.002
    assert curve.is_gaussian
    assert not Curve(np.ones(80), DELTAS).is_gaussian
    assert pure_curve(1).best_accuracy == pytest.approx(expit(1))


def test_no_claim_is_never_rejected():
    nothing = Curve(np.empty(0), np.empty(0))
    assert not one_run_rejects(Tally(10**4, 10**4, 10**4), nothing, 0.05)
    assert not runs_reject(np.ones(1000), nothing, 0.05)


def test_each_part_of_the_test_catches_what_the_other_cannot():
    curve = gaussian_curve(1.0)
    assert one_run_rejects(Tally(1000, 800, 800), curve, 0.025)
    assert not runs_reject(np.ones(1), curve, 0.025)
    assert runs_reject(np.full(200, 0.72), curve, 0.025)
    assert not one_run_rejects(Tally(10**5, 10**5, 72_000), curve, 0.025)


@pytest.mark.parametrize(("epsilon", "gaussian_share", "one_run_share"), [(1, 0.91, 0.62), (4, 0.97, 0.62)])
def test_ideal_canaries_come_close_to_the_claim(epsilon, gaussian_share, one_run_share):
    std = get_sigma_gaussian(epsilon, DELTA)
    verdicts = [verdict_on(gaussian(std), (200, 500), gaussian_curve(std), seed) for seed in range(5)]
    assert np.mean([each.epsilon_gaussian for each in verdicts]) / epsilon == pytest.approx(gaussian_share, abs=0.03)
    assert np.mean([each.epsilon_lower for each in verdicts]) / epsilon == pytest.approx(one_run_share, abs=0.07)


@pytest.mark.parametrize(
    ("release", "curve"),
    [(gaussian(1), gaussian_curve(1)), (laplace, pure_curve(1)), (all_or_nothing, Curve(np.zeros(1), np.full(1, 0.3)))],
    ids=["gaussian", "laplace", "dependent"],
)
def test_a_true_claim_is_seldom_rejected(release, curve):
    assert sum(verdict_on(release, (100, 20), curve, seed).rejected for seed in range(100)) <= 5


def test_the_gaussian_figure_would_accuse_laplace_noise():
    verdict = verdict_on(laplace, (200, 500), pure_curve(1), 0, delta=0)
    assert verdict.epsilon_gaussian > 4
    assert 0.9 < verdict.epsilon_lower <= 1
    assert not verdict.rejected


def test_a_fifth_too_little_noise_is_rejected():
    assert verdict_on(gaussian(0.8), (200, 100), gaussian_curve(1), 0).rejected


def test_equal_scores_prove_nothing():
    def constant(coins, generator):
        return np.zeros(coins.shape)

    verdict = verdict_on(constant, (50, 20), pure_curve(0), 0)
    assert (verdict.epsilon_lower, verdict.epsilon_gaussian, verdict.rejected) == (0, 0, False)
    assert true_rate(Scores(np.arange(10) % 2, np.zeros(10)), 0.5) == 0
