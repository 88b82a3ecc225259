import copy
import math
from dataclasses import dataclass

import pytest
import torch
from federations import CELLS, Blobs, Spy, play, prepared, trained
from torch.nn import functional

from fedpriv import RunError

UNEQUAL = {"partition": {"name": "dirichlet", "alpha": 0.5}}


def descend(model, optimizer, x, y):
    optimizer.zero_grad()
    functional.cross_entropy(model(x), y).backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("sgd", lambda parameters: torch.optim.SGD(parameters, 0.05)),
        ("momentum", lambda parameters: torch.optim.SGD(parameters, 0.05, 0.9)),
        ("adam", lambda parameters: torch.optim.Adam(parameters, 0.05)),
        ("RMSprop", lambda parameters: torch.optim.RMSprop(parameters, 0.05)),
    ],
)
@pytest.mark.parametrize("rounds", [1, 4])
def test_fedsgd_rounds_equal_pooled_full_batch_steps(name, make, rounds):
    setup = prepared(rounds=rounds, algorithm={"name": "fedsgd", "lr": 0.05, "optimizer": name}, **UNEQUAL)
    assert len(set(setup.world.holdings.sizes)) > 1
    model, train = copy.deepcopy(setup.world.model), setup.world.dataset.train
    optimizer = make(model.parameters())
    for _ in range(rounds):
        descend(model, optimizer, train.x, train.y)
    play(setup)
    torch.testing.assert_close(setup.coordinator.weights, setup.world.layout.read(model), atol=2e-5, rtol=1e-4)


def test_a_fedavg_round_is_the_size_weighted_mean_of_local_models():
    setup = prepared(rounds=1, algorithm={"name": "fedavg", "lr": 0.1, "batch_size": 4, "epochs": 2}, **UNEQUAL)
    world, train, expected = setup.world, setup.world.dataset.train, 0
    for client, size in enumerate(world.holdings.sizes):
        model, batches = copy.deepcopy(world.model), setup.node.group(1, client).batches
        assert sum(map(len, batches)) == 2 * size
        for batch in batches:
            descend(model, torch.optim.SGD(model.parameters(), 0.1), train.x[batch], train.y[batch])
        expected += world.layout.read(model) * size / 120
    play(setup)
    torch.testing.assert_close(setup.coordinator.weights, expected)


@pytest.mark.parametrize(("placement", "unit"), [("none", None), *CELLS])
def test_a_run_does_not_depend_on_its_shards_or_the_order_of_replies(placement, unit):
    privacy = {"name": placement} | ({"unit": unit, "noise_multiplier": 0.5} if unit else {})
    settings = {"privacy": privacy, "cohort": 5, "algorithm.batch_size": 4, **UNEQUAL}
    sharded = trained(nodes=3, **settings)
    torch.testing.assert_close(sharded, trained(**settings), atol=1e-5, rtol=1e-5)
    play(setup := prepared(nodes=3, **settings), lambda exchange: lambda order: exchange(order)[::-1])
    assert torch.equal(setup.coordinator.weights, sharded)


def test_watching_changes_nothing():
    settings = {"privacy": {"name": "central", "noise_multiplier": 1}, "cohort": 5, "algorithm": "fedavg"}
    torch.testing.assert_close(trained(server=Spy(), **settings), trained(**settings))


def test_secure_aggregation_shows_only_the_mean():
    apart, summed = (prepared(server=Spy(), rounds=1, secure_aggregation=way) for way in ("none", "ideal"))
    play(apart)
    play(summed)
    (seen,) = summed.server.seen
    assert (seen.clients, seen.recipe.records) == (tuple(range(12)), 120)
    torch.testing.assert_close(seen.update, torch.stack([each.update for each in apart.server.seen]).mean(0))


def test_without_dp_a_broken_update_stops_the_run_and_names_its_client():
    dataset = Blobs().load()
    setup = prepared(dataset)
    dataset.train.x[setup.world.holdings.rows_of(7)[0]] = math.inf
    with pytest.raises(RunError, match="Round 1: the update of client 7 is not finite"):
        play(setup)


def test_top_k_sends_only_the_largest_coordinates_and_tells_the_attacker():
    whole, cut = (prepared(server=Spy(), rounds=1, defense=each) for each in ("none", {"name": "top_k", "keep": 0.2}))
    play(whole)
    play(cut)
    full, sparse = whole.server.seen[0], cut.server.seen[0]
    kept = full.update.abs() >= full.update.abs().topk(15).values[-1]
    torch.testing.assert_close(sparse.update, full.update * kept)
    assert (sparse.recipe.sparse, full.recipe.sparse) == (True, False)


@dataclass(frozen=True)
class Counting:
    """Client 3 sends the number of turns that it remembers."""

    def start(self, briefing):
        return self

    def plays(self, clients):
        return clients[clients == 3]

    def act(self, turn):
        turn.memory["turns"] = turn.memory.get("turns", torch.zeros(())) + 1
        return turn.memory["turns"].expand_as(turn.weights)


def test_a_client_remembers_across_the_rounds_that_it_misses():
    play(setup := prepared(client=Counting(), server=Spy(), cohort=3, rounds=12, nodes=2))
    assert [float(seen.update[0]) for seen in setup.server.seen if seen.clients == (3,)] == [1, 2, 3]


def test_an_adversarial_client_is_clipped_like_any_other():
    privacy = {"name": "central", "noise_multiplier": 0, "clip": 0.25}
    play(setup := prepared(client=Counting(), server=Spy(), rounds=1, privacy=privacy))
    assert float(setup.server.seen[3].update.norm()) == pytest.approx(0.25)


def test_the_released_average_weighs_the_rounds_by_its_decay():
    models = torch.stack([trained(rounds=rounds) for rounds in (1, 2, 3)])
    play(setup := prepared(**{"algorithm.average": 0.5}))
    assert torch.allclose(setup.coordinator.released, torch.tensor([1, 2, 4]) / 7 @ models, atol=1e-6)
    assert torch.equal(setup.coordinator.weights, models[-1])


def test_adams_variance_stays_sound_under_heavy_noise():
    play(setup := prepared(rounds=20, privacy={"name": "central", "epsilon": 0.1}, **{"algorithm.optimizer": "adam"}))
    assert all(
        (state["exp_avg_sq"] > 0).all() for state in setup.coordinator.model.optimizer.state_dict()["state"].values()
    )
    assert setup.coordinator.weights.isfinite().all()
