import math
from itertools import combinations, islice, pairwise

import numpy as np
import pytest
import torch
from federations import Blobs, play, prepared
from scipy.linalg import toeplitz as matrix_of

from fedpriv import UserError
from fedpriv.federation.behavior import Dispatch
from fedpriv.privacy.correlated import BUFFERS, CorrelatedEvent, Toeplitz
from fedpriv.privacy.events import Spend
from fedpriv.privacy.sampling import Scheduled
from fedpriv.rng import Key

PRIVACY = {"name": "central", "correlated": True, "noise_multiplier": 2.0, "clip": 1e-3}


def strategy(toeplitz):
    return np.tril(matrix_of(toeplitz.column()))


@pytest.mark.parametrize(("rho", "epsilon"), [(0.150684, 3.424), (0.0143426, 0.9936)])
def test_gboards_epsilons_follow_from_their_rho(rho, epsilon):
    toeplitz = Toeplitz.fit(2000, 484, 3)
    event = CorrelatedEvent(toeplitz.sensitivity(3) / math.sqrt(2 * rho), toeplitz)
    assert event.epsilon(Spend(1.0, 3), 1e-10, False) == pytest.approx(epsilon, abs=1e-4)
    doubled = CorrelatedEvent(2 * event.multiplier, toeplitz)
    assert doubled.epsilon(Spend(1.0, 3), 1e-10, True) == pytest.approx(epsilon, abs=1e-4)


@pytest.mark.parametrize(("rounds", "separation", "turns"), [(12, 3, 4), (13, 3, 2), (9, 1, 9), (7, 10, 1), (1, 1, 1)])
def test_the_sensitivity_is_the_worst_of_all_allowed_attendances(rounds, separation, turns):
    toeplitz = Toeplitz.fit(rounds, separation, turns)
    columns = strategy(toeplitz).T
    allowed = (
        chosen
        for count in range(1, turns + 1)
        for chosen in combinations(range(rounds), count)
        if all(later - earlier >= separation for earlier, later in pairwise(chosen))
    )
    assert (columns >= 0).all()  # so a client does worst by sending the same vector each time
    assert toeplitz.sensitivity(turns) == pytest.approx(
        max(np.linalg.norm(columns[[*each]].sum(0)) for each in allowed)
    )


def test_the_buffers_solve_the_whole_system():
    toeplitz, fresh = Toeplitz.fit(60, 15, 4), Key.from_seed(0).normal(60, 5).double()
    buffers = torch.zeros(BUFFERS, 5, dtype=torch.float64)
    streamed = torch.stack([toeplitz.correlate(row, buffers) for row in fresh])
    inverse = np.linalg.inv(strategy(toeplitz))
    assert np.allclose(streamed, inverse @ fresh.numpy())
    assert toeplitz.final_noise() == pytest.approx(np.linalg.norm(inverse.sum(0)))


def test_it_comes_within_a_hundredth_of_the_best_toeplitz_factor():
    rounds = 1000
    root = np.cumprod(np.append(1, 1 - 0.5 / np.arange(1, rounds)))
    toeplitz = Toeplitz.fit(rounds, rounds, 1)
    assert toeplitz.sensitivity(1) * toeplitz.final_noise() == pytest.approx(root @ root, rel=0.01)


@pytest.mark.parametrize(("clients", "cohort"), [(12, 3), (13, 5), (7, 6), (5, 5)])
def test_the_sampler_keeps_the_limits_that_are_accounted(clients, cohort):
    plan = prepared(privacy=PRIVACY, clients=clients, cohort=cohort, rounds=40).node.plan
    cohorts = list(islice(plan.sampler.cohorts(Key.from_seed(0)), 40))
    assert plan.sampler == Scheduled(clients, cohort, cyclic=True)
    for client in range(clients):
        attended = [round for round, ids in enumerate(cohorts) if client in ids]
        assert np.diff(attended).min() >= plan.toeplitz.separation
        assert len(attended) <= plan.sampler.worst_case(40).turns[client]


class Spoiler:
    """Notes each global model, and gives up the rounds that it is told to."""

    def __init__(self, *spoiled):
        self.spoiled, self.models = spoiled, []

    def start(self, briefing):
        return self

    def dispatch(self, round, cohort, weights):
        self.models.append(weights)
        return Dispatch(discard=tuple(cohort) if round in self.spoiled else ())

    def observe(self, seen):
        """It watches nobody."""


def noises(*spoiled):
    """Each round's noise, from a layer that blank inputs leave with no gradient."""
    dataset = Blobs(features=100).load()
    dataset.train.x.zero_()
    settings = {"model": {"name": "mlp", "hidden": [300]}, "algorithm.lr": 1.0, "secure_aggregation": "ideal"}
    play(setup := prepared(dataset, privacy=PRIVACY, cohort=4, rounds=8, server=Spoiler(*spoiled), **settings))
    models = torch.stack([*setup.server.models, setup.coordinator.weights])[:, :30_000]
    return -4 * models.diff(dim=0).double().numpy(), setup.node.plan.toeplitz


def test_a_run_releases_the_gaussian_that_is_accounted():
    noise, toeplitz = noises()
    assert np.abs(np.cov(strategy(toeplitz) @ noise / 2e-3) - np.eye(8)).max() < 0.03


def test_a_round_that_is_given_up_keeps_its_place_in_the_noise():
    assert np.allclose(noises(3)[0][3:], noises()[0][3:], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "key"),
    [({"algorithm": "dssgd"}, "privacy.correlated"), ({"privacy.cohorts": "secret"}, "privacy.cohorts")],
)
def test_what_is_not_accounted_is_refused(settings, key):
    with pytest.raises(UserError, match=key):
        prepared(privacy=PRIVACY, **settings)


def test_public_cohorts_earn_no_credit_for_sampling():
    secret, public = (
        prepared(privacy={"name": "central", "noise_multiplier": 2, "cohorts": cohorts}, cohort=3, rounds=8).node.plan
        for cohorts in ("secret", "public")
    )
    guarantee = public.guarantee(public.sampler.worst_case(8))
    assert (guarantee.relation, guarantee.sampling_rate, guarantee.steps) == ("zero-out", 1, 2)
    assert (secret.sampler.is_secret, public.sampler.is_secret) == (True, False)
