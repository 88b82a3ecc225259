import math
from dataclasses import dataclass

import numpy as np
import pytest
from federations import CELLS, Blobs, small
from scipy.stats import norm

import fedpriv
from fedpriv.cli.budget import show_budgets


def budget_of(**settings):
    return fedpriv.budget(**small(**settings))["run"]


@pytest.mark.parametrize("multiplier", [1, 8, 300])
def test_the_advantage_of_a_gaussian_is_the_distance_between_two_normals(multiplier):
    found = budget_of(rounds=4, privacy=fedpriv.Local(noise_multiplier=multiplier))
    exact = 2 * norm.cdf(2 / multiplier) - 1  # four releases of sensitivity 2, told apart at the midpoint
    assert exact - 1e-12 <= found.advantage.from_curve <= exact * 1.003
    odds = math.exp(found.privacy.epsilon)
    assert found.advantage.from_epsilon == pytest.approx((odds - 1 + 2e-5) / (odds + 1))


def test_the_best_test_of_sampled_releases_meets_the_advantage():
    found = budget_of(rounds=10, cohort=3, privacy=fedpriv.Central(noise_multiplier=1.5))
    absent = np.random.default_rng(0).normal(0, 1.5, (400_000, 10))
    ratio = (0.75 + 0.25 * np.exp((absent - 0.5) / 1.5**2)).prod(1)
    assert found.advantage.from_curve == pytest.approx(np.maximum(1 - ratio, 0).mean(), abs=2e-3)


@pytest.mark.parametrize(("placement", "unit"), CELLS)
def test_a_run_is_charged_by_the_best_method(placement, unit):
    found = budget_of(privacy={"name": placement, "unit": unit, "epsilon": 1})
    assert min(found.compositions.values()) == found.privacy.epsilon
    assert 0 < found.advantage.from_curve < found.advantage.from_epsilon < 0.47


def test_nothing_is_bounded_without_noise_and_nothing_is_spent_without_rounds():
    bare = budget_of(privacy=fedpriv.Local(noise_multiplier=0))
    assert (bare.compositions, bare.advantage) == ({}, None)
    assert budget_of(rounds=0, privacy="local").advantage.from_curve < 1e-7


def test_arms_share_one_load_of_the_data():
    loads = []

    @dataclass(frozen=True)
    class Counted(Blobs):
        def load(self):
            loads.append(self.records)
            return super().load()

    arms = {"a": {"data": Counted()}, "b": {"data": Counted(90)}, "c": {"data": Counted()}}
    fedpriv.budget(arms=arms, privacy="local")
    assert loads == [120, 90]


def test_the_printed_figures_are_rounded_up(capsys):
    found = budget_of(rounds=4, privacy=fedpriv.Local(noise_multiplier=8))
    show_budgets({"run": found})
    rows = {line[:18].strip(): line[18:] for line in capsys.readouterr().out.splitlines()}
    shown = dict(part.split() for part in rows["by composition"].split(", "))
    assert list(shown) == ["naive", "advanced", "Rényi", "PLD"]
    for text, epsilon in zip(shown.values(), found.compositions.values(), strict=True):
        assert epsilon <= float(text) < epsilon * 1.01
    assert "0.198 by the whole trade-off curve" in rows["membership"]  # 0.1974


def test_correlated_noise_has_nothing_to_compose_but_a_gaussians_advantage():
    found = budget_of(rounds=8, cohort=3, privacy=fedpriv.Central(correlated=True, epsilon=2))
    assert found.compositions == {}
    assert found.advantage.from_curve == pytest.approx(2 * norm.cdf(0.5 / 1.9938) - 1, rel=3e-3)  # the z of epsilon 2


def test_the_sparse_vector_adds_up_and_has_the_advantage_of_randomized_response():
    found = budget_of(algorithm="dssgd", privacy={"name": "sparse_vector", "epsilon": 1})
    assert found.compositions == pytest.approx({"naive": 1})
    assert found.advantage.from_curve == found.advantage.from_epsilon == pytest.approx(math.tanh(0.5))


def test_figures_that_a_threat_may_break_are_called_nominal():
    def is_nominal(**settings):
        return fedpriv.budget(clients=12, rounds=3, **settings)["run"].is_nominal

    assert is_nominal(privacy="distributed", **{"threat.colluders": 0.75})
    assert not is_nominal(privacy="distributed")
    assert not is_nominal(privacy="local", server="imprint")
