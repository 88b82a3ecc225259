import copy
import math
from dataclasses import replace

import pytest
import torch
from federations import CELLS, Blobs, Spy, play, prepared, trained
from torch.nn import functional

from fedpriv import UserError
from fedpriv.federation.messages import Diagnostics, Reply
from fedpriv.federation.shift import OWN_MODEL
from fedpriv.flower.records import pack_reply, unpack_reply
from fedpriv.privacy.selection import Selection
from fedpriv.rng import Key

LR = 0.2


def dssgd(**settings):
    return {"name": "dssgd", "lr": LR, "batch_size": 4} | settings


def sgd(setup, weights, round, client):
    """The weights after one turn of plain PyTorch."""
    model, records = copy.deepcopy(setup.world.model), setup.node.records
    setup.world.layout.write(model, weights)
    optimizer = torch.optim.SGD(model.parameters(), LR)
    for batch in setup.node.group(round, client).batches:
        optimizer.zero_grad()
        functional.cross_entropy(model(records.x[batch]), records.y[batch]).backward()
        optimizer.step()
    return setup.world.layout.read(model)


def listening(orders):
    def through(exchange):
        return lambda order: orders.append(order) or exchange(order)

    return through


def test_with_both_fractions_at_one_it_is_sequential_sgd():
    setup = prepared(algorithm=dssgd(upload=1), partition="dirichlet")
    weights = setup.coordinator.weights.clone()
    for round in (1, 2, 3):
        for client in range(12):
            weights = sgd(setup, weights, round, client)
    play(setup)
    assert torch.allclose(setup.coordinator.weights, weights, atol=1e-5)
    assert (setup.coordinator.ledger.rounds, set(setup.coordinator.ledger.turns)) == (3, {3})


@pytest.mark.parametrize("nodes", [1, 3])
def test_it_follows_the_papers_turn(nodes):
    setup, orders = prepared(algorithm=dssgd(upload=0.2, download=0.4, bound=0.05), nodes=nodes), []
    shared = setup.coordinator.weights.clone()
    play(setup, listening(orders))
    own, counters, turns = {}, torch.zeros_like(shared), iter(orders)
    for round in (1, 2, 3):
        for client in range(12):
            start, part = shared.clone(), next(turns).assignments[0].coordinates
            if round > 1:
                rest = torch.ones_like(shared, dtype=torch.bool).index_fill(0, part, False)
                assert len(part) == math.ceil(0.4 * len(shared))
                assert counters[part].min() >= counters[rest].max() - 1e-5
                start[rest] = own[client][rest]
            own[client] = sgd(setup, start, round, client)
            change = own[client] - start
            largest = change.abs().topk(math.ceil(0.2 * len(shared))).indices
            shared[largest] += change[largest].clamp(-0.05, 0.05)
            counters[largest] += 1
        counters *= 0.8
    assert torch.allclose(setup.coordinator.weights, shared, atol=1e-5)


@pytest.mark.parametrize(("download", "copies"), [(1, 0), (0.5, 12)])
def test_a_client_keeps_a_model_only_if_it_downloads_a_part(download, copies):
    setup, memory = prepared(algorithm=dssgd(download=download)), {}
    setup.coordinator.play(next(setup.briefing.cohorts()), lambda order: [setup.node.work(0, order, memory)])
    assert sum(OWN_MODEL in kept for kept in memory.values()) == copies


def test_the_schedules():
    def turns(**settings):
        play(setup := prepared(algorithm=dssgd(**settings), server=Spy(), rounds=2))
        seen = setup.server.seen
        return [each.clients[0] for each in seen], len({tuple(each.weights.tolist()) for each in seen})

    assert turns() == ([*range(12)] * 2, 24)
    order, models = turns(schedule="random")
    assert (sorted(order[:12]), sorted(order[12:]), models) == ([*range(12)], [*range(12)], 24)
    assert order[:12] != order[12:]
    assert turns(schedule="asynchronous", in_flight=4)[1] == 6


def test_stale_uploads_are_all_added():
    setup = prepared(algorithm=dssgd(schedule="asynchronous", in_flight=12), server=Spy(), rounds=1)
    play(setup)
    seen = setup.server.seen
    assert torch.allclose(setup.coordinator.weights, seen[0].weights - sum(each.update for each in seen), atol=1e-6)


def test_a_secure_sum_changes_nothing_but_the_view():
    algorithm = dssgd(schedule="asynchronous", in_flight=4)
    assert torch.allclose(
        trained(algorithm=algorithm), trained(algorithm=algorithm, secure_aggregation="ideal"), atol=1e-4
    )


def test_selection_by_threshold_is_uniform_and_may_fall_short():
    update = torch.tensor([5.0, -0.3, 0.2, 0.05, 0.0])
    sent = torch.stack([Selection(2, 1.0, 0.1, ranked=False).apply(update, Key.from_seed(n)) for n in range(900)])
    assert (sent != 0).float().mean(0).tolist() == pytest.approx([2 / 3] * 3 + [0, 0], abs=0.05)
    assert Selection(4, 1.0, 0.1, ranked=False).apply(update, Key.from_seed(0)).tolist() == pytest.approx(
        [1, -0.3, 0.2, 0, 0]
    )


def test_a_sparse_upload_travels_as_indices_and_values():
    message = torch.zeros(10_000).index_fill(0, torch.tensor([3, 9_999]), -1.5)
    packed = pack_reply(Reply(0, torch.zeros(10_000), {7: message}, Diagnostics()), sparse=True)
    assert sum(len(array.data) for record in packed.array_records.values() for array in record.values()) == 16
    assert torch.equal(unpack_reply(packed).apart[7], message)


@pytest.mark.parametrize(
    ("settings", "up", "down"),
    [
        ({"algorithm": "fedsgd"}, 4 * 75, 4 * 75),
        ({"algorithm": "fedavg", "defense": "top_k"}, 8 * 8, 4 * 75),
        ({"algorithm": dssgd(download=0.2)}, 8 * 8, 8 * 15),
        ({"algorithm": dssgd(), "privacy": "local"}, 8 * 8, 4 * 75),
        ({"algorithm": "fedavg", "defense": "top_k", "privacy": "local"}, 4 * 75, 4 * 75),
        ({"privacy": {"name": "distributed", "bits": 16}}, 2 * 128, 4 * 75),
    ],
)
def test_bytes_are_counted_for_each_client(settings, up, down):
    last = play(prepared(**settings))[-1]
    assert (last.bytes_up, last.bytes_down) == (12 * up, 12 * down)


def test_selection_alone_gives_no_guarantee():
    play(setup := prepared(algorithm=dssgd(upload=0.01, bound=1e-3)))
    assert setup.node.plan.guarantee(setup.coordinator.ledger).epsilon is None


WAVES = {"schedule": "asynchronous", "in_flight": 4}
SOUND = [cell for cell in CELLS if cell[0] == "local" or cell[1] == "user"]


@pytest.mark.parametrize(("placement", "unit"), SOUND)
def test_each_turn_is_charged_and_each_wave_gets_fresh_noise(placement, unit):
    dataset = Blobs(features=100).load()
    dataset.train.x.zero_()  # so the first layer moves by noise alone
    privacy = {"name": placement, "unit": unit, "noise_multiplier": 2, "clip": 1e-3}
    settings = {"algorithm": dssgd(upload=1, batch_size=10, **WAVES), "model": {"name": "mlp", "hidden": [300]}}
    setup, orders = prepared(dataset, privacy=privacy, rounds=2, **settings), []
    play(setup, listening(orders))
    steps = torch.stack([order.assignments[-1].weights[:30_000] for order in orders]).diff(dim=0)
    std = 2e-3 * (2 if placement == "local" else 1) * (LR / 10 if unit == "instance" else 1)
    assert (torch.cov(steps / std) - torch.eye(5)).abs().max() < 0.04
    guarantee = setup.node.plan.guarantee(setup.coordinator.ledger)
    assert (guarantee.steps, guarantee.sampling_rate) == (2, 1)


@pytest.mark.parametrize(("placement", "unit"), SOUND)
def test_under_dp_the_counters_follow_from_what_was_released(placement, unit):
    """Under overwhelming noise, other data must give the very same downloads."""

    def downloads(factor):
        dataset = Blobs().load()
        dataset = replace(dataset, train=replace(dataset.train, x=dataset.train.x * factor))
        privacy = {"name": placement, "unit": unit, "noise_multiplier": 1e6, "clip": 1e-7}
        setup = prepared(dataset, privacy=privacy, algorithm=dssgd(download=0.3, **WAVES), server=Spy())
        play(setup, listening(orders := []))
        return torch.stack([order.assignments[0].coordinates for order in orders])

    assert torch.equal(downloads(1), downloads(-3))


def test_shared_noise_finds_the_selected_update_within_the_clip():
    privacy = {"name": "central", "noise_multiplier": 1, "clip": 0.01}
    play(setup := prepared(algorithm=dssgd(**WAVES), privacy=privacy, server=Spy(), rounds=1))
    assert [int(seen.update.count_nonzero()) for seen in setup.server.seen] == [8] * 12
    assert [float(seen.update.norm()) for seen in setup.server.seen] == pytest.approx([0.01] * 12, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"privacy": {"name": "central", "unit": "instance"}, "algorithm": dssgd(batch_size=None)}, "every record"),
        ({"privacy": {"name": "distributed", "unit": "instance"}, "algorithm": dssgd(**WAVES)}, "every record"),
        ({"privacy": "distributed", "algorithm": dssgd()}, "asynchronous"),
        ({"algorithm": dssgd(in_flight=3)}, "one client trains at a time"),
        ({"algorithm": dssgd(schedule="asynchronous", in_flight=13)}, "more than the 12"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**settings)
