import math
from collections import Counter

import numpy as np
import pytest
import torch
from federations import Spy, play, prepared, small
from scipy.stats import beta, chi2_contingency

import fedpriv
from fedpriv import UserError
from fedpriv.privacy.sparse_vector import NoisySelection
from fedpriv.rng import Key

COUNT, THRESHOLD, TRIALS = 2, 0.5, 5000
FIRST, SECOND = np.array([9.0, 0.0, 0.0, 0.0]), np.array([0.0, 1.0, -1.0, -9.0])


def ours(update, trial, choosing, telling):
    selection = NoisySelection(
        count=COUNT, bound=1.0, threshold=THRESHOLD, ranked=False, choosing=choosing, telling=telling
    )
    return selection.apply(torch.from_numpy(update), Key.from_seed(trial)).numpy()


def literal(update, trial, choosing, telling, blur=1.0):
    """Lyu, Su and Li's Algorithm 7, a query at a time. With no `blur` it is their Algorithm 5, which is not private."""
    generator, sent, hits = np.random.default_rng(trial), np.zeros(len(update)), 0
    first = choosing / (1 + (2 * COUNT) ** (2 / 3))
    bar = THRESHOLD + generator.laplace(0, 1 / first)
    for index in generator.permutation(len(update)):
        value = min(max(update[index], -1), 1)
        if hits < COUNT and abs(value) + blur * generator.laplace(0, 2 * COUNT / (choosing - first)) >= bar:
            sent[index] = min(max(value + generator.laplace(0, COUNT * 2 / telling), -1), 1)
            hits += 1
    return sent


def outcomes(mechanism, update, start, *budget):
    return Counter(tuple(np.sign(mechanism(update, start + trial, *budget))) for trial in range(TRIALS))


def proven_loss(mechanism, *budget):
    """A lower bound on epsilon at 99%, over every pattern of signs and both directions."""
    first, second = outcomes(mechanism, FIRST, 0, *budget), outcomes(mechanism, SECOND, TRIALS, *budget)
    level = 0.01 / (4 * 3 ** len(FIRST))
    return max(
        math.log(beta.ppf(level, a[seen], TRIALS - a[seen] + 1) / beta.isf(level, b[seen] + 1, TRIALS - b[seen]))
        for a, b in [(first, second), (second, first)]
        for seen in a
    )


def test_neighbors_are_told_apart_no_better_than_epsilon_allows():
    assert 0 < proven_loss(ours, 1.0, 1.0) <= 2.0


def test_the_same_test_rejects_a_variant_with_no_noise_on_the_queries():
    assert proven_loss(literal, 1.0, 1.0, 0.0) > 2.0


def test_it_has_the_law_of_the_literal_algorithm():
    fast, slow = outcomes(ours, FIRST, 0, 8.0, 4.0), outcomes(literal, FIRST, 0, 8.0, 4.0)
    common = [seen for seen, count in (fast + slow).items() if count >= 10]
    assert chi2_contingency([[each[seen] for seen in common] for each in (fast, slow)]).pvalue > 1e-3


def private(**privacy):
    algorithm = {"name": "dssgd", "upload": 0.2, "bound": 0.01}
    return prepared(algorithm=algorithm, privacy={"name": "sparse_vector", **privacy}, server=Spy())


def test_the_total_covers_every_parameter_and_turn():
    play(setup := private(per_parameter=0.5))
    guarantee, count = setup.node.plan.guarantee(setup.coordinator.ledger), math.ceil(0.2 * setup.world.layout.size)
    assert (guarantee.epsilon, guarantee.against.server) == (0.5 * count * 3,) * 2
    assert (guarantee.per_parameter_epsilon, guarantee.delta, guarantee.unit) == (0.5, 0, "user")
    selection = setup.node.plan.last_cut
    assert selection.choosing + selection.telling == pytest.approx(guarantee.epsilon / 3)
    assert all(0 < seen.update.count_nonzero() <= count for seen in setup.server.seen)


def test_a_total_is_met_and_stops_the_run():
    plan = private(epsilon=7).node.plan
    assert (plan.work.rounds, plan.epsilon(plan.sampler.worst_case(3))) == (3, pytest.approx(7))
    assert plan.epsilon(plan.sampler.worst_case(3)) <= 7
    assert private(per_parameter=1, epsilon=2.5 * plan.last_cut.count).node.plan.work.rounds == 2


def test_no_value_leaves_without_noise_and_no_two_turns_share_it():
    play(exact := prepared(algorithm={"name": "dssgd", "upload": 1}, server=Spy(), rounds=1))
    settings = {"algorithm": {"name": "dssgd", "upload": 1, "bound": 10}, "server": Spy(), "rounds": 2}
    play(noisy := prepared(privacy={"name": "sparse_vector", "per_parameter": 1e4}, **settings))
    sent, truth = noisy.server.seen[0].update, exact.server.seen[0].update
    assert (sent != truth)[sent != 0].all()
    assert float((sent - truth)[sent != 0].std()) == pytest.approx(noisy.server.seen[0].recipe.noise, rel=0.4)
    play(blind := private(per_parameter=1e-6))
    assert len({tuple(seen.update.tolist()) for seen in blind.server.seen if seen.update.any()}) > 15


def test_the_report_puts_the_papers_figure_beside_the_total(tmp_path):
    privacy = fedpriv.SparseVector(per_parameter=0.5)
    page = fedpriv.run(**small(algorithm="dssgd", privacy=privacy), out=tmp_path).report.read_text()
    assert "12 (weak)" in page
    assert "0.5 per parameter and turn" in page


def test_it_needs_dssgd():
    with pytest.raises(UserError, match="algorithm=dssgd"):
        prepared(privacy="sparse_vector")
