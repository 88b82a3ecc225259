"""Secure aggregation in the round: the ideal sum and the protocol, under dropouts."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from federations import CELLS, Blobs, Spy, play, prepared, trained

from fedpriv import UserError
from fedpriv.federation import coordinator, node
from fedpriv.flower import client_app, run_in_process, server_app
from fedpriv.flower.mail import take_host
from fedpriv.privacy.fixed_point import FixedPoint
from fedpriv.secagg import Stage

WAYS = "ideal", "protocol"
DISTRIBUTED = {"name": "distributed", "noise_multiplier": 1.0}
DSSGD = {"name": "dssgd", "schedule": "asynchronous", "in_flight": 5}
FLAKY = {"tolerance": {"dropouts": 0.3}, "threat": {"dropouts": 0.3, "stage": "any"}, "rounds": 8}


def cell(placement, unit):
    public = {"cohorts": "public"} if placement == "central" else {}
    return {"name": placement, "unit": unit, "noise_multiplier": 1.0} | public


def events(diagnostics, name):
    return sum(each.events[name] for each in diagnostics)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        *({"privacy": cell(*each)} for each in CELLS),
        {"privacy": DISTRIBUTED | {"noise": "discrete_gaussian", "bits": 32}, "bind_masks": True},
        {"privacy": cell("central", "user") | {"clip_quantile": 0.5}, "threat": {"colluders": 0.3}},
        {"privacy": DISTRIBUTED, "threat": {"colluders": 0.6, "withholders": 0.2}},
        {"privacy": DISTRIBUTED, **FLAKY},
        {"privacy": cell("local", "user"), "algorithm": DSSGD | {"download": 0.5}, **FLAKY},
        {"privacy": DISTRIBUTED, "algorithm": DSSGD},
        {"cohort": 1},
    ],
    ids=str,
)
def test_the_protocol_and_the_ideal_sum_give_the_same_model_bit_for_bit(settings):
    ideal, protocol = (prepared(secure_aggregation=way, nodes=2, **{"cohort": 11} | settings) for way in WAYS)
    start = ideal.coordinator.weights.clone()
    counted = [[+each.events for each in play(setup)] for setup in (ideal, protocol)]
    if "colluders" in settings.get("threat", {}):  # whoever they expose trains alone, with other float rounding
        torch.testing.assert_close(ideal.coordinator.weights, protocol.coordinator.weights, atol=1e-5, rtol=0)
    else:
        assert torch.equal(ideal.coordinator.weights, protocol.coordinator.weights)
    assert counted[0] == counted[1]
    assert not torch.equal(start, ideal.coordinator.weights)


@pytest.mark.parametrize("privacy", ["none", cell("central", "instance"), cell("central", "user")], ids=str)
def test_fixed_point_changes_a_run_only_by_rounding(privacy):
    settings = {"privacy": privacy, "partition": "dirichlet"}
    torch.testing.assert_close(trained(secure_aggregation="ideal", **settings), trained(**settings))


def test_local_noise_is_whole_under_a_secure_sum():
    settings = {"secure_aggregation": "ideal", "data": Blobs(features=100), "model": "mlp", "rounds": 1}
    noisy, clean = (
        trained(privacy={"name": "local", "noise_multiplier": z}, algorithm={"lr": 1.0}, **settings) for z in (3, 0)
    )
    assert float((noisy - clean).std()) == pytest.approx(3 / 12**0.5, rel=0.02)


def test_what_is_too_large_for_fixed_point_is_counted():
    dataset = Blobs().load()
    dataset.train.x[0] *= 1e9
    (diagnostics,) = play(prepared(dataset, secure_aggregation="ideal", rounds=1, model="linear"))
    assert 0 < diagnostics.events["saturated"] <= 3 * 8


@pytest.mark.parametrize("clients", [1, 1000, 1023, 1024])
def test_no_number_of_extreme_clients_wraps_a_fixed_point_sum(clients):
    ring = FixedPoint.fit(8.0, clients)
    encoded, saturated = ring.encode(torch.tensor([8, -8, 1e30, -1e30, 1e-3]))
    assert saturated == 2
    assert ring.decode(encoded * clients).tolist() == pytest.approx(clients * np.array([8, -8, 8, -8, 1e-3]))


class AtTheClip:
    def start(self, briefing):
        return self

    def plays(self, clients):
        return clients

    def act(self, turn):
        return 1e6 * torch.eye(len(turn.weights))[0]


def test_a_thousand_clients_at_the_clip_sum_correctly_through_the_protocol_or_are_refused():
    settings = {"data": Blobs(records=1000), "clients": 1000, "rounds": 1, "secure_aggregation": "protocol"}
    privacy = {"name": "distributed", "noise_multiplier": 0, "bits": 16}
    setup = prepared(privacy=privacy, client=AtTheClip(), server=Spy(), **settings)
    assert events(play(setup), "wrapped") == 0
    (seen,) = setup.server.seen
    torch.testing.assert_close(seen.update, torch.eye(len(seen.update))[0], atol=0.003, rtol=0)
    with pytest.raises(UserError, match="8 bits cannot hold the sum of 1000"):
        prepared(privacy=privacy | {"bits": 8}, **settings)


@pytest.mark.parametrize("way", WAYS)
def test_wrapping_is_counted(way):
    setup = prepared(privacy=DISTRIBUTED | {"bits": 12}, secure_aggregation=way, rounds=1)
    plan = replace(setup.node.plan, channel=replace(setup.node.plan.channel, bits=8))
    terms = replace(setup.coordinator.terms, plan=plan)
    setup = replace(setup, node=replace(setup.node, plan=plan), coordinator=replace(setup.coordinator, terms=terms))
    assert events(play(setup), "wrapped") > 20


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("stage", ["keys", "shares", "update", "unmasking"])
def test_below_the_quorum_the_round_is_dropped_unseen_and_still_charged(way, stage):
    threat = {"dropouts": 0.7, "stage": stage}
    setup = prepared(privacy=DISTRIBUTED, secure_aggregation=way, threat=threat, server=Spy(), rounds=2)
    start = setup.coordinator.weights.clone()
    assert events(play(setup), "dropped_sums") == 2
    assert torch.equal(setup.coordinator.weights, start)
    assert not setup.server.seen
    guarantee = setup.node.plan.guarantee(setup.coordinator.ledger)
    assert (guarantee.steps, guarantee.nominal_epsilon) == (2, None)


@pytest.mark.parametrize("way", ["none", *WAYS])
def test_a_step_is_the_mean_of_those_who_stayed(way):
    settings = {"rounds": 1, "algorithm": {"lr": 1.0}, "server": Spy()}
    play(everyone := prepared(**settings))
    tolerance = {} if way == "none" else {"dropouts": 0.6}
    setup = prepared(
        secure_aggregation=way, tolerance=tolerance, threat={"dropouts": 0.3}, **settings | {"server": Spy()}
    )
    start = setup.coordinator.weights.clone()
    gone = events(play(setup), "dropouts")
    stayed = [client for seen in setup.server.seen for client in seen.clients]
    assert 0 < gone == 12 - len(stayed)
    expected = torch.stack([everyone.server.seen[client].update for client in stayed]).mean(0)
    torch.testing.assert_close(start - setup.coordinator.weights, expected)


def test_a_dropout_takes_its_part_of_the_pooled_noise_along():
    settings = {"data": Blobs(features=100), "model": "mlp", "rounds": 1, "threat": {"dropouts": 0.5}, "nodes": 3}
    setups = [
        prepared(privacy={"name": "local", "noise_multiplier": z}, algorithm={"lr": 1.0}, **settings) for z in (3, 0)
    ]
    (gone,) = {events(play(setup), "dropouts") for setup in setups}
    noise = setups[0].coordinator.weights - setups[1].coordinator.weights
    assert gone > 2
    assert float(noise.std()) == pytest.approx(3 / (12 - gone) ** 0.5, rel=0.02)


def test_votes_on_an_adaptive_clip_travel_only_under_the_masks():
    def votes(way):
        found = []

        def through(exchange):
            def listening(order):
                found.extend(replies := exchange(order))
                return replies

            return listening

        privacy = cell("central", "user") | {"clip_quantile": 0.5, "clip": 1000}
        play(prepared(privacy=privacy, secure_aggregation=way, rounds=1), through)
        return [reply.votes for reply in found]

    assert any(votes("ideal"))
    assert not any(votes("protocol"))


def test_a_client_that_cannot_mask_sends_neither_its_update_nor_its_vote(monkeypatch):
    mask = node.mask
    monkeypatch.setattr(node, "mask", lambda plan, order, present, *rest: mask(plan, order, present[1:], *rest))
    arrivals, collect = [], coordinator.collect
    monkeypatch.setattr(coordinator, "collect", lambda *given: arrivals.append(collect(*given)) or arrivals[-1])
    privacy = cell("central", "user") | {"clip_quantile": 0.5, "clip": 1000}
    play(prepared(privacy=privacy, secure_aggregation="protocol", tolerance={"dropouts": 0.3}, rounds=1))
    assert arrivals[0].delivered.tolist() == list(range(1, 12))
    assert arrivals[0].votes == 11 / 2


def test_the_server_gets_only_masked_sums_and_no_secret_outlives_the_round():
    setup, stages, secrets = (
        prepared(privacy=DISTRIBUTED, secure_aggregation="protocol", data=Blobs(features=100)),
        [],
        [],
    )

    def program(nodes):
        def exchange(order):
            replies = nodes.exchange(order)
            stages.append(order.request.stage)
            states = [copy.deepcopy(context.state) for context in nodes.grid._contexts.values()]
            secrets.append([sorted(take_host(state).members) for state in states if state.config_records])
            if order.request.stage == Stage.UPDATE:
                for words in (replies[0].total, replies[0].total + replies[1].total):
                    assert float(words.double().std()) == pytest.approx(2**32 / 12**0.5, rel=0.1)
            return replies

        setup.coordinator.play(np.arange(12), exchange)

    run_in_process(server_app(program), client_app(setup.node), 2)
    assert stages == list(Stage)
    assert secrets == [[list(range(0, 12, 2)), list(range(1, 12, 2))]] * 3 + [[]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tolerance": {"dropouts": 0.1}}, "tolerance: it concerns secure"),
        ({"bind_masks": True}, "bind_masks: it concerns secure"),
        ({"threat": {"colluders": 0.1}}, "threat.colluders: it concerns secure"),
        ({"threat": {"withholders": 0.1}, "privacy": "local"}, "only distributed DP"),
        ({"privacy": DISTRIBUTED, "tolerance": {"dropouts": 0.5, "colluders": 0.5}}, "no honest client"),
        ({"privacy": DISTRIBUTED, "tolerance": {"colluders": 0.95}}, "fewer than 2"),
        ({"privacy": DISTRIBUTED, "threat": {"withholders": 0.5, "colluders": 0.5}}, "no honest client"),
        ({"privacy": DISTRIBUTED, "threat": {"dropouts": 1.5}}, "threat.dropouts"),
        ({"privacy": DISTRIBUTED, "threat": "sybils"}, "threat.server"),
        ({"privacy": cell("central", "user") | {"cohorts": "secret"}, "secure_aggregation": "protocol"}, "who else"),
        ({"privacy": "central", "secure_aggregation": "ideal", "threat": {"dropouts": 0.1}}, "secret cohorts"),
        ({"algorithm": DSSGD | {"download": 0.5}, "secure_aggregation": "ideal", "bind_masks": True}, "download=1"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**settings)
