"""The two facts that each cell's epsilon rests on, measured on the code that runs: its noise and its sensitivity."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from federations import CELLS, Blobs, Spy, play, prepared, trained
from scipy.stats import kstest

from fedpriv import UserError
from fedpriv.data import Holdings, Records
from fedpriv.federation.messages import Assignment, Order

WIDE = {"data": Blobs(features=100), "model": {"name": "mlp", "hidden": [300]}, "rounds": 1, "seed": 1}
CLIP, MULTIPLIER, CLIENTS, SIZE = 0.7, 3.0, 12, 10


def cell(placement, unit, multiplier=MULTIPLIER):
    return {"name": placement, "unit": unit, "clip": CLIP, "noise_multiplier": multiplier}


def noise_in_the_model(placement, unit, **settings):
    noisy, clean = (trained(privacy=cell(placement, unit, z), **WIDE | settings) for z in (MULTIPLIER, 0))
    return noisy - clean


def assert_normal(noise, std):
    assert float(noise.std()) == pytest.approx(std, rel=0.02)
    assert kstest(noise.numpy() / std, "norm").pvalue > 1e-4


@pytest.mark.parametrize(("placement", "unit"), CELLS)
@pytest.mark.parametrize("watched", [False, True], ids=["one draw for all", "a draw for each"])
def test_the_noise_is_what_theory_says(placement, unit, watched):
    cohort, batch, lr = 6, 4, 0.5
    settings = {"cohort": cohort, "nodes": 3, "algorithm": {"name": "fedsgd", "lr": lr, "batch_size": batch}}
    noise = noise_in_the_model(placement, unit, **settings | ({"server": Spy()} if watched else {}))
    draws = cohort if placement == "local" else 1
    assert_normal(noise, lr * MULTIPLIER * CLIP * math.sqrt(draws) / cohort / (batch if unit == "instance" else 1))


def test_every_local_step_is_noised_even_on_an_empty_batch():
    lr, steps = 1e-3, 2 * SIZE  # at a rate of 0.1 a third of the batches are empty
    noise = noise_in_the_model(
        "local", "instance", algorithm={"name": "fedavg", "lr": lr, "batch_size": 1, "epochs": 2}
    )
    assert_normal(noise, lr * MULTIPLIER * CLIP * math.sqrt(steps / CLIENTS))


@pytest.mark.parametrize(
    ("placement", "unit", "algorithm"),
    [*((*each, "fedsgd") for each in CELLS if each[0] != "central"), ("local", "instance", "fedavg")],
)
def test_the_server_sees_the_noise_that_its_recipe_states(placement, unit, algorithm):
    views = []
    for multiplier in (MULTIPLIER, 0):
        settings = {"server": Spy(), "algorithm": {"name": algorithm, "lr": 1e-3, "batch_size": 4}}
        play(setup := prepared(privacy=cell(placement, unit, multiplier), **WIDE | settings))
        views.append(setup.server.seen)
    noises = [noisy.update - clean.update for noisy, clean in zip(*views, strict=True)]
    assert len(noises) == (1 if placement == "distributed" else CLIENTS)
    assert_normal(noises[0], views[0][0].recipe.noise)
    if len(noises) > 1:
        assert (torch.corrcoef(torch.stack(noises)) - torch.eye(CLIENTS)).abs().max() < 0.03


NOISY = [*((*each, "fedsgd") for each in CELLS), ("local", "instance", "fedavg")]


def correlation(first, second):
    return abs(float(torch.corrcoef(torch.stack([first, second]))[0, 1]))


@pytest.mark.parametrize(("placement", "unit", "algorithm"), NOISY)
@pytest.mark.parametrize("server", [lambda: "honest", Spy])
def test_no_two_rounds_share_noise(placement, unit, algorithm, server):
    settings = {"algorithm": {"name": algorithm, "lr": 1e-2, "batch_size": 5}, "server": server()}
    first, both = (noise_in_the_model(placement, unit, rounds=rounds, **settings) for rounds in (1, 2))
    assert correlation(first, both - first) < 0.03


@pytest.mark.parametrize(("placement", "unit", "algorithm"), NOISY)
def test_one_seed_gives_other_noise_to_another_mechanism(placement, unit, algorithm):
    start = prepared(**WIDE).coordinator.weights
    first, *others = (
        trained(privacy=cell(placement, unit, z), algorithm={"name": algorithm, "lr": lr, "batch_size": 5}, **WIDE)
        - start
        for z, lr in [(30, 0.01), (60, 0.01), (30, 0.02)]
    )
    assert all(correlation(first, other) < 0.03 for other in others)


@pytest.mark.parametrize(
    "other", [{"federation_seed": 1}, {"personal.hold_back": 0.2}, {"partition": "shards"}, {"algorithm.lr": 0.2}]
)
def test_one_seed_gives_other_noise_and_secret_samples_to_any_other_training(other):
    def secrets(**settings):
        users = prepared(privacy=cell("central", "user"), cohort=6, **settings)
        records = prepared(privacy=cell("central", "instance"), **{"algorithm.batch_size": 3}, **settings)
        rows = np.arange(8)
        batches = [records.node.plan.group(0, rows, records.node.key.child("turn", n)).batches[0] for n in range(5)]
        cohorts = islice(users.briefing.cohorts(), 5)
        return users.node.plan.noise_key(users.node.key), [*map(list, cohorts)], [*map(list, batches)]

    assert all(first != second for first, second in zip(secrets(), secrets(**other), strict=True))


@pytest.mark.parametrize(("placement", "unit"), [each for each in CELLS if each[1] == "instance"])
def test_records_are_sampled_as_accounted(placement, unit):
    setup = prepared(privacy=cell(placement, unit), **{"algorithm.batch_size": 3})
    rows = setup.world.holdings.rows_of(0)
    drawn = np.array([np.isin(rows, setup.node.group(round, 0).batches[0]) for round in range(3000)])
    assert drawn.mean(0) == pytest.approx(setup.node.plan.claim.rates[0], abs=0.03)
    assert drawn.sum(1).var() == pytest.approx(SIZE * 0.3 * 0.7, rel=0.1)


def test_users_are_sampled_as_accounted():
    setup = prepared(privacy=cell("central", "user"), cohort=3)
    sizes = np.array([len(cohort) for cohort in islice(setup.briefing.cohorts(), 3000)])
    rate = setup.node.plan.claim.rates[0]
    assert (sizes.mean(), sizes.var()) == pytest.approx((CLIENTS * rate, CLIENTS * rate * (1 - rate)), rel=0.07)


def test_the_last_bits_of_a_noisy_zero_look_like_those_of_any_other_message():
    dataset = Blobs(features=100).load()
    dataset.train.x.zero_()  # so the first layer's update is exactly zero
    settings = {"server": Spy(), "model": WIDE["model"], "rounds": 1}
    play(setup := prepared(dataset, privacy=cell("local", "user"), **settings))
    # A float32 draw times the standard deviation would miss some floats, and dividing would show which.
    message, std = setup.server.seen[0].update[:30_000], MULTIPLIER * CLIP
    reached = sum((message / std).nextafter(message / std + step) * std == message for step in (-1, 0, 1)).bool()
    assert 1 - reached.float().mean() > 0.02


def test_giving_up_a_round_for_a_victim_voids_the_guarantee_of_secret_cohorts():
    server = {"name": "trap_weights", "victims": [0]}
    for way, holds in [("none", True), ("ideal", False)]:
        play(setup := prepared(privacy="central", server=server, secure_aggregation=way, model="mlp"))
        assert (setup.node.plan.guarantee(setup.coordinator.ledger).against.public is not None) == holds


def test_a_guarantee_that_would_mislead_is_refused():
    clean = Blobs().load()
    with_users = replace(clean, train=replace(clean.train, user=np.arange(120) // 10))
    with pytest.raises(UserError, match="partition=natural"):
        prepared(with_users, privacy="central")
    for partition in ("natural", "iid"):
        assert prepared(with_users, privacy="central", partition=partition).node.plan.claim.unit == "user"
    with pytest.raises(UserError, match="declare them"):
        prepared(replace(clean, leak="declare them"), privacy="local")
    clean.train.y[0] = 3
    assert prepared(replace(clean, space=replace(clean.space, classes=4, class_names=tuple("abcd"))), privacy="local")
    with pytest.raises(UserError, match="class 3"):
        prepared(replace(clean, space=replace(clean.space, classes=4)), privacy="local")


def test_an_empty_cohort_is_noised_and_counted():
    setup = prepared(privacy=cell("central", "user"), **WIDE | {"cohort": 1, "algorithm.lr": 1.0})
    before = setup.coordinator.weights.clone()
    setup.coordinator.play(np.empty(0, np.int64), lambda order: [setup.node.work(0, order, {})])
    assert_normal(setup.coordinator.weights - before, MULTIPLIER * CLIP)
    assert setup.node.plan.guarantee(setup.coordinator.ledger).steps == 1


def noiseless_sum(setup, clients=range(CLIENTS), **changes):
    """What the first round's noise is added to, in the units of the noise's standard deviation z * C."""
    nobody = np.empty(0, np.int64)
    order = Order(1, (Assignment(setup.coordinator.weights, np.array(clients)),), nobody, nobody)
    return replace(setup.node, **changes).work(0, order, {}).total.double()


def neighbors(setup, rows):
    """The same records with these rows made extreme in several ways."""
    train = setup.world.dataset.train
    for factor, shift in [(1, 1), (-50, 0), (50, 2), (1e30, 1), (math.nan, 0)]:
        x, y = train.x.clone(), train.y.clone()
        x[rows] *= factor
        y[rows] = (y[rows] + shift) % 3
        yield Records(x, y)


@pytest.mark.parametrize(
    ("placement", "unit", "algorithm"),
    [*((*each, "fedsgd") for each in CELLS), *((*each, "fedavg") for each in CELLS if each[1] == "user")],
)
def test_a_neighbor_moves_the_sum_by_no_more_than_the_sensitivity(placement, unit, algorithm):
    training = {"name": algorithm, "lr": 1.0} | ({"batch_size": 3} if algorithm == "fedavg" else {})
    setup = prepared(privacy=cell(placement, unit), algorithm=training)
    holdings, claim = setup.world.holdings, setup.node.plan.claim
    rows = holdings.rows_of(0)[: SIZE if unit == "user" else 1]
    if claim.relation == "replace-one":
        other, bound = noiseless_sum(setup), 2 * CLIP
    elif unit == "user":
        other, bound = noiseless_sum(setup, range(1, CLIENTS)), CLIP
    else:
        without = Holdings(holdings.rows[1:], np.maximum(holdings.offsets - 1, 0))
        other, bound = noiseless_sum(setup, holdings=without), CLIP
    if placement == "distributed":
        bound = claim.public.sensitivity
        assert bound * setup.node.plan.channel.step == pytest.approx(CLIP, rel=0.01)
        assert math.sqrt(claim.public.variance) * setup.node.plan.channel.step == pytest.approx(MULTIPLIER * CLIP)

    moves = [float((noiseless_sum(setup, records=records) - other).norm()) for records in neighbors(setup, rows)]
    assert all(move <= bound * (1 + 1e-5) for move in moves)
    assert max(moves) > 0.65 * bound


@pytest.mark.parametrize(("placement", "unit"), CELLS)
def test_under_dp_a_broken_record_counts_as_zero_and_only_the_experimenter_is_told(placement, unit):
    dataset = Blobs().load()
    dataset.train.x[5] = math.nan
    setup = prepared(dataset, privacy=cell(placement, unit), rounds=1, server=Spy())
    assert play(setup)[0].events["non_finite"] == 1
    assert setup.coordinator.weights.isfinite().all()
    assert sum(len(seen.clients) for seen in setup.server.seen) == CLIENTS
    assert all(seen.update.isfinite().all() for seen in setup.server.seen)


@pytest.mark.parametrize("forged", [1e6, math.inf])
def test_a_central_server_enforces_the_clip(forged):
    def forging(exchange):
        return lambda order: [
            replace(reply, apart={client: torch.full_like(each, forged) for client, each in reply.apart.items()})
            for reply in exchange(order)
        ]

    setup = prepared(privacy=cell("central", "user", 0), rounds=1, server=Spy(), algorithm={"lr": 1.0})
    before = setup.coordinator.weights.clone()
    play(setup, forging)
    assert float((setup.coordinator.weights - before).norm()) == pytest.approx(CLIP * math.isfinite(forged), rel=1e-4)


def test_steps_noised_in_float32_get_a_trace_more_that_is_far_wider_than_their_last_bits():
    settings = {"server": Spy(), "algorithm": {"name": "fedavg", "lr": 0.1, "batch_size": 5}}
    setup = prepared(privacy=cell("local", "instance"), **WIDE | settings)
    node = setup.node
    trained_alone = node.engine.train(
        setup.coordinator.weights, node.records.x, node.records.y, [node.group(1, 0)], node.plan.rule
    )
    from_the_steps = next(trained_alone).full()[0]
    play(setup)
    assert_normal(setup.server.seen[0].update - from_the_steps, 0.1 * MULTIPLIER * CLIP / 5 / 1000)
