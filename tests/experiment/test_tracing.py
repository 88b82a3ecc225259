"""Membership attacks by clients and by the server, played through whole federations."""

import gc
import types
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from federations import CELLS, prepared, small
from torch import nn

import fedpriv
from fedpriv import UserError
from fedpriv.attacks.tracing import regression
from fedpriv.data import Dataset, Holdings, Records
from fedpriv.experiment.games.base import Stage
from fedpriv.experiment.games.challenge import Challenge
from fedpriv.experiment.running.training import train
from fedpriv.experiment.staging.cast import plain
from fedpriv.privacy.events import Spend
from fedpriv.rng import Key
from fedpriv.space import Space


@dataclass(frozen=True)
class Clouds:
    """Five classes that overlap, so that a record's gradient stays well above zero."""

    shape: tuple[int, ...] = (64,)
    apart: float = 0.3

    def load(self):
        key, y = Key.from_seed(2), torch.arange(700) % 5
        x = key.child("points").normal(700, *self.shape) + self.apart * key.child("centres").normal(5, *self.shape)[y]
        return Dataset(Space(self.shape, 5), Records(x[:400], y[:400]), Records(x[400:], y[400:]))


BASE = {"data": Clouds(), "clients": 4, "rounds": 4, "model": {"name": "mlp", "hidden": [48]}}
FEDAVG = {"name": "fedavg", "batch_size": 25}


def convolutional(space):
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 32), nn.ReLU(), nn.Linear(32, 5))


def played(**settings):
    setup = prepared(**BASE | settings)
    outcome, _ = train(setup, lambda line: None)
    return setup, outcome, [finding for game in setup.games for finding in game.score(outcome).values()]


def scores(**settings):
    return [finding.metrics for finding in played(**settings)[2]]


def server(**settings):
    return {"name": "membership", **settings}


def test_ascent_beats_watching():
    case = {"data": Clouds(apart=0.5), "algorithm": FEDAVG, "rounds": 20, "client.first_round": 8}
    (passive,), (active,) = (scores(**case, client=name) for name in ("passive_membership", "gradient_ascent"))
    assert active["accuracy"] > passive["accuracy"] + 0.05
    assert active["auc"] > passive["auc"] > 0.6


def test_the_servers_ascent_beats_watching():
    case = {"data": Clouds(apart=0.5), "algorithm": FEDAVG, "rounds": 16, "secure_aggregation": "ideal"}
    (passive,), (active,) = (scores(**case, server=server(ascent=on, rounds=[14, 15, 16])) for on in (False, True))
    assert active["auc"] > passive["auc"] + 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algorithm": FEDAVG},
        {"algorithm": {"name": "fedsgd", "batch_size": 50}, "rounds": 8},
        {"algorithm": FEDAVG, "clients": 8, "cohort": 3, "rounds": 12},
        {"algorithm": {"name": "fedsgd", "optimizer": "momentum"}},
        {"partition": "dirichlet", "clients": 6, "cohort": 3, "rounds": 10},
        {"defense": "top_k"},
        {"secure_aggregation": "ideal"},
        {"client.count": 2},
        {"privacy": {"name": "central", "noise_multiplier": 1e-3, "clip": 0.05}},
        {"privacy": {"name": "local", "unit": "instance", "noise_multiplier": 0.1, "clip": 0.1}},
        {"data": Clouds((1, 8, 8), 0.1), "model": convolutional, "rounds": 3},
    ],
    ids=lambda settings: " ".join(settings),
)
def test_both_parties_find_members(settings):
    found = scores(server="membership", client="passive_membership", **settings)
    found += scores(client="gradient_ascent", **settings)
    assert [each["auc"] for each in found] == pytest.approx([1] * 3, abs=0.2)
    assert [each["accuracy"] for each in found] == pytest.approx([1] * 3, abs=0.3)


def test_an_adaptive_server_does_not_hide_members_from_a_passive_client():
    (found,) = scores(client="passive_membership", algorithm={"name": "fedsgd", "optimizer": "adam", "lr": 0.01})
    assert found["auc"] > 0.8


@pytest.mark.parametrize("privacy", ["none", {"name": "central", "noise_multiplier": 0, "clip": 0.5}], ids=str)
def test_attackers_that_ascend_together_stay_in_step(privacy):
    _, outcome, (finding,) = played(client={"name": "gradient_ascent", "count": 2}, privacy=privacy, nodes=2)
    torch.testing.assert_close(outcome.memories[0], outcome.memories[1])
    assert finding.metrics["auc"] > 0.9


def test_more_targets_than_one_block_holds(monkeypatch):
    monkeypatch.setattr(regression, "BLOCK", 30)
    (found,) = scores(client="passive_membership")
    assert found["observed"] == 1
    assert found["auc"] > 0.9


@pytest.mark.parametrize(("placement", "unit"), CELLS)
def test_no_attack_passes_its_ceiling(placement, unit):
    privacy = {"name": placement, "unit": unit, "noise_multiplier": 16}
    by_server, by_client = scores(privacy=privacy, server=server(ascent=True), client="gradient_ascent")
    if placement == "central":
        assert "auc_ceiling" not in by_server | by_client
        assert by_server["auc"] > 0.9
        _, by_client = scores(privacy=privacy, server="membership", client="gradient_ascent")
    for found in [by_client] if placement == "central" else [by_client, by_server]:
        for metric in ("auc", "accuracy", "advantage"):
            assert found[f"{metric}_low"] <= found[f"{metric}_ceiling"] < 0.9


@pytest.mark.parametrize(
    ("placement", "attack", "stands"),
    [
        ("central", {"ascent": True}, False),
        ("central", {"ascent": True, "isolate": True}, False),
        ("central", {"ascent": True, "rounds": 2}, True),
        ("central", {"isolate": True}, True),
        ("local", {"ascent": True}, True),
    ],
    ids=str,
)
def test_an_ascent_aimed_by_updates_before_their_noise_voids_the_guarantee(placement, attack, stands):
    privacy = {"name": placement, "unit": "instance", "noise_multiplier": 2}
    guarantee = played(privacy=privacy, server=server(victims=2, **attack), rounds=2)[1].guarantee
    epsilons = guarantee.epsilon, guarantee.against.clients, guarantee.against.public
    assert [each is not None for each in epsilons] == [stands] * 3


def test_a_server_that_clips_bounds_the_ascent():
    privacy = {"name": "central", "noise_multiplier": 0, "clip": 0.01}
    setup, _, _ = played(privacy=privacy, client={"name": "gradient_ascent", "margin": -20}, algorithm=FEDAVG)
    moved = setup.coordinator.weights - setup.world.layout.read(setup.world.model)
    assert 0 < moved.norm() <= 4 * 0.01


def test_watching_leaves_the_run_as_it_was():
    settings = {"algorithm": FEDAVG, "defense": "top_k", "server": "membership", "client": "passive_membership"}
    watched, _, _ = played(**settings)
    late, _, _ = played(**settings | {"server.rounds": 4, "client.first_round": 3, "client.last_round": 3})
    torch.testing.assert_close(watched.coordinator.weights, late.coordinator.weights)


def test_an_isolated_victim_trains_alone_and_stays_out_of_the_model():
    setup, _, (finding,) = played(server=server(isolate=True, victims=[2]), record={"clients": 2})
    seen = setup.recorder.seen
    for before, after in pairwise(seen):
        torch.testing.assert_close(after.weights, before.weights - 0.1 * before.update)
    other, _, _ = played(server=server(isolate=True, ascent=True, victims=[2], margin=-5))
    torch.testing.assert_close(other.coordinator.weights, setup.coordinator.weights)
    assert set(finding.arrays["client"]) == {2}
    assert finding.metrics["auc"] > 0.9


def test_an_isolated_victims_records_are_no_members_in_later_games(monkeypatch):
    monkeypatch.setattr("fedpriv.attacks.membership.learned._STEPS", 1)
    isolating = server(isolate=True, victims=[2], targets=20)
    observer = {"name": "known_members", "known": 30}
    setup, outcome, (_, *later) = played(server=isolating, client="passive_membership", observer=observer, rounds=2)
    assert [set(each.arrays["client"]) for each in later] == [{1, 3}, {0, 1, 3}]
    finished = setup.world.pose(plain("observer", fedpriv.LossThreshold()), replace(setup.stage, settled=True))
    assert set(finished.score(outcome)["loss_threshold"].arrays["client"]) == {-1, 0, 1, 3}


@pytest.mark.parametrize("unit", ["user", "instance"])
def test_attackers_that_know_more_shares_of_the_noise_have_a_higher_ceiling(unit):
    privacy = {"name": "distributed", "unit": unit, "noise_multiplier": 4}
    setup, _, (finding,) = played(privacy=privacy, client={"name": "passive_membership", "count": 3}, rounds=2)
    plan = setup.stage.plan
    alone, together = (plan.channel.event(n).epsilon(Spend(1.0, 2), plan.claim.delta, unit == "user") for n in (3, 1))
    assert finding.metrics["ceiling_epsilon"] == pytest.approx(together)
    assert together > 1.5 * alone


def test_an_attacker_that_saw_nothing_gets_no_score():
    setup, outcome, _ = played(client="passive_membership", rounds=2)
    (finding,) = setup.games[1].score(replace(outcome, memories={})).values()
    assert finding.metrics == {"targets": 100, "observed": 0}


@pytest.mark.parametrize(("margin", "by_client", "by_server"), [(-5, 0.5, 1), (50, 0, 0)])
def test_the_share_of_turns_with_an_ascent_is_reported(margin, by_client, by_server):
    ascent = {"margin": margin, "enough": 1e9}
    found = scores(server=server(ascent=True, **ascent), client={"name": "gradient_ascent", **ascent}, rounds=2)
    assert [each["ascended"] for each in found] == [by_server, by_client]


@pytest.mark.parametrize("secure", ["none", "ideal"])
def test_whole_users_are_found_from_a_few_of_their_records(secure):
    users = server(unit="user", known=3)
    setup, _, (finding,) = played(server=users, clients=40, cohort=20, secure_aggregation=secure)
    assert len(setup.games[0].player.targets.y) == 3 * 40
    assert finding.metrics["targets"] == 40
    assert finding.metrics["accuracy"] > 0.9


def test_an_attackers_state_is_its_memory_and_does_not_grow():
    def memory(**settings):
        return played(client="gradient_ascent", **settings)[1].memories[0]

    short, sharded, long = memory(), memory(nodes=3), memory(rounds=8)
    torch.testing.assert_close(sharded, short, rtol=1e-2, atol=1e-2)
    assert {name: each.shape for name, each in long.items()} == {name: each.shape for name, each in short.items()}


def reachable(root):
    """Every object that `root` holds, closures included. Code and modules are not state."""
    found, stack = {}, [root]
    while stack:
        if id(each := stack.pop()) in found or isinstance(each, type | types.ModuleType):
            continue
        found[id(each)] = each
        stack += (each.__closure__ or ()) if isinstance(each, types.FunctionType) else gc.get_referents(each)
    return list(found.values())


@pytest.mark.parametrize("unit", ["record", "user"])
def test_players_cannot_reach_the_truth(unit):
    attackers = {"server": server(unit=unit, victims=12, ascent=True), "client": "gradient_ascent"}
    setup, _, findings = played(**attackers, clients=20, rounds=2)
    private = setup.stage.train.x.untyped_storage().data_ptr()

    def leaks(root):
        return [
            each
            for each in reachable(root)
            if isinstance(each, Challenge | Stage | Holdings | Records)
            or (isinstance(each, torch.Tensor) and each.untyped_storage().data_ptr() == private)
            or (isinstance(each, np.ndarray) and any(np.array_equal(each, f.arrays["member"]) for f in findings))
        ]

    assert leaks(setup.games[0].score), "the search must find what the experimenter does hold"
    assert not leaks([setup.server, setup.node.behavior, *(game.player for game in setup.games)])


def test_records_that_nobody_trains_on_score_as_coins():
    setup = prepared(**BASE, server="membership", client="passive_membership")
    setup.node.records.x.copy_(Key.from_seed(3).normal(400, 64))
    outcome, _ = train(setup, lambda line: None)
    for game in setup.games[:2]:
        (finding,) = game.score(outcome).values()
        assert finding.metrics["auc"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"client": {"name": "gradient_ascent", "count": 12}}, "client.count: .*nobody to attack"),
        ({"client": {"name": "gradient_ascent", "targets": 500}}, "client.targets: .*too many"),
        ({"client": {"name": "passive_membership", "first_round": 4}}, "client.first_round"),
        ({"client": "passive_membership", "cohort": 2}, "client: .*two turns"),
        ({"client": "gradient_ascent", "algorithm.optimizer": "adam"}, "client: .*algorithm.optimizer"),
        ({"server": server(victims=13)}, "server.victims: 13 does not fit"),
        ({"server": server(victims=[12])}, "server.victims: .*does not fit"),
        ({"server": server(victims=[])}, "server.victims: .*does not fit"),
        ({"server": server(victims=[0, 1], rounds=1), "cohort": 1}, "server.victims: .*attends none"),
        ({"server": "membership", "cohort": 1}, "server.victims: only 3 of the 12"),
        ({"client": {"name": "passive_membership", "last_round": 2}, "cohort": 2, "rounds": 20}, "client.last_round"),
        ({"server": server(isolate=True), "client": "passive_membership"}, "server.isolate: client 0 is an attacker"),
        ({"server": server(isolate=True), "observer": "loss_threshold"}, "observer.targets: .*server.isolate"),
        ({"server": server(unit="user"), "client": "passive_membership"}, "client.targets: .*lower server.targets"),
        ({"server": server(rounds=9)}, "server.rounds"),
        ({"server": server(isolate=True), "privacy": "distributed"}, "server.isolate"),
        ({"server": server(unit="user"), "clients": 4}, "server.targets: .*at least 10"),
    ],
)
def test_what_cannot_work_is_refused_before_training(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**settings)


def test_a_run_writes_both_findings(tmp_path):
    settings = small(server=fedpriv.MembershipServer(victims=2), client=fedpriv.GradientAscent(targets=20))
    result = fedpriv.run(**settings, out=tmp_path)
    assert set(result.summary.attacks) == {"membership", "gradient_ascent"}
    arrays = result.runs[0].attack("gradient_ascent")
    assert arrays["member"].shape == arrays["score"].shape == arrays["guess"].shape == (20,)
    assert 0 not in arrays["client"]
