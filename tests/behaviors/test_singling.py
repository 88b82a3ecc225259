"""Sybils, dead models and colluders, joined to the servers that steal records and infer membership."""

import pytest
import torch
from federations import Blobs, Spy, play, prepared
from torch import nn

import fedpriv
from fedpriv import UserError
from fedpriv.attacks.dead_model import DeadModel
from fedpriv.engine import Layout
from fedpriv.experiment.running.training import train
from fedpriv.federation.behavior import Dispatch
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.space import Space

TRICKS = "sybils", "dead_models"
# 400 records in a sum, and 32 neurons to part them with
DIGITS = {"clients": 500, "cohort": 50, "rounds": 1, "model": fedpriv.Mlp(hidden=(32,)), "server": "imprint"}


@pytest.fixture(scope="module")
def digits():
    return fedpriv.Mnist5k().load()


def findings(dataset=None, **settings):
    setup = prepared(dataset, **{"secure_aggregation": "ideal"} | settings)
    outcome, summary = train(setup, lambda line: None)
    return [finding.metrics for game in setup.games for finding in game.score(outcome).values()], summary


def test_a_plain_secure_sum_hides_nearly_all_of_its_pictures(digits):
    (theft,), _ = findings(digits, **DIGITS)
    assert (theft["records"], theft["exact_recall"] < 0.1) == (400, True)


@pytest.mark.parametrize("trick", TRICKS)
@pytest.mark.parametrize("way", ["ideal", "protocol"])
def test_either_trick_gets_a_victims_pictures_out_of_it(digits, trick, way):
    (theft,), _ = findings(digits, threat={"server": trick}, secure_aggregation=way, **DIGITS)
    assert (theft["records"], theft["exact_recall"]) == (8, 1)


@pytest.mark.parametrize("trick", TRICKS)
def test_neither_gets_a_picture_under_local_dp_whose_epsilon_stands(digits, trick):
    (theft,), summary = findings(digits, threat={"server": trick}, privacy={"name": "local", "epsilon": 8}, **DIGITS)
    assert theft["exact_recall"] == 0
    assert theft["psnr"] < theft["psnr_baseline"] + 1
    assert (summary.privacy.against.server <= 8, summary.privacy.nominal_epsilon) == (True, None)


@pytest.mark.parametrize("way", ["ideal", "protocol"])
@pytest.mark.parametrize(("trick", "stolen"), [("sybils", 1), ("dead_models", 0)])
def test_binding_masks_to_the_model_stops_dead_models_and_not_sybils(digits, trick, stolen, way):
    (theft,), summary = findings(digits, threat={"server": trick}, bind_masks=True, secure_aggregation=way, **DIGITS)
    assert theft["exact_recall"] == stolen
    assert summary.events.get("garbled_sums", 0) == 1 - stolen


def test_colluders_leave_a_smaller_sum(digits):
    (theft,), _ = findings(digits, threat={"colluders": 0.994}, **DIGITS | {"cohort": 500})
    assert (theft["records"], theft["exact_recall"] > 0.3) == (24, True)


class Stalker(Spy):
    def dispatch(self, round, cohort, weights):
        return Dispatch(watch=(3,))


@pytest.mark.parametrize("trick", TRICKS)
@pytest.mark.parametrize("algorithm", ["fedsgd", {"name": "fedavg", "batch_size": 5}], ids=str)
def test_the_server_sees_the_victims_own_update_and_keeps_it_out_of_the_model(trick, algorithm):
    settings = {"rounds": 1, "algorithm": algorithm, "model": {"name": "mlp", "hidden": [40]}}
    play(plain := prepared(server=Stalker(), **settings))
    setup = prepared(server=Stalker(), secure_aggregation="ideal", threat={"server": trick}, **settings)
    start = setup.coordinator.weights.clone()
    play(setup)
    (seen,), (own,) = setup.server.seen, plain.server.seen
    assert (seen.clients, seen.recipe) == (own.clients, own.recipe)
    torch.testing.assert_close(seen.update[:-3], own.update[:-3])
    assert (seen.update[-3:] - own.update[-3:]).norm() < 0.2 * own.update[-3:].norm()  # the last bias
    assert torch.equal(setup.coordinator.weights, start)


@pytest.mark.parametrize("model", [fedpriv.Mlp(activation="tanh"), fedpriv.Cnn(), fedpriv.LeNet(), fedpriv.ResNet()])
def test_a_dead_model_stays_dead_through_local_steps_but_for_its_last_bias(model):
    space, key = Space((1, 28, 28), 10, is_image=True), Key.from_seed(0)
    x, y = key.normal(6, *space.shape), torch.arange(6)
    network = model.build(space)
    dead, layout = DeadModel.of(Prior(network, space, x, y)), Layout.of(network)
    layout.write(network, dead.weights)
    optimizer = torch.optim.SGD(network.parameters(), 1.0)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x + 1), y).backward()
        optimizer.step()
    moved = tuple(name for name, each in layout.split(layout.read(network)).items() if each.any())
    assert moved == dead.live == tuple(layout.shapes)[-1:]


@pytest.mark.parametrize("trick", TRICKS)
def test_either_trick_serves_membership_inference(trick):
    settings = {"data": Blobs(records=3000, features=200), "clients": 30, "rounds": 1, "model": "mlp"}
    settings |= {"server": {"name": "membership", "victims": 1}}
    (summed,), (singled,) = (findings(threat={"server": each}, **settings)[0] for each in ("none", trick))
    assert singled["auc"] > max(summed["auc"] + 0.05, 0.9)


def test_a_thief_whose_sum_was_given_up_is_not_scored():
    scores, summary = findings(server="readout", threat={"dropouts": 0.9}, rounds=1)
    assert (scores, summary.events["dropped_sums"]) == ([], 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threat": {"server": "sybils"}}, "needs a server that picks victims"),
        ({"threat": {"server": "dead_models"}, "server": Stalker(), "model": "linear"}, "no weights silence"),
    ],
)
def test_a_trick_that_cannot_apply_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(secure_aggregation="ideal", **settings)


@pytest.mark.parametrize("server", ["readout", "membership"])
@pytest.mark.parametrize("victims", [[0, 6], 7], ids=str)
@pytest.mark.parametrize("kind", ["colluders", "withholders"])
def test_a_victim_that_no_guarantee_covers_is_refused(server, victims, kind):
    with pytest.raises(UserError, match="victims: clients from 6 on"):
        prepared(privacy="distributed", threat={kind: 0.5}, server={"name": server, "victims": victims})


def test_a_thief_waits_for_an_honest_victim():
    setup = prepared(privacy="distributed", threat={"withholders": 0.92}, server="readout", cohort=2, rounds=6, seed=1)
    assert 0 not in next(setup.briefing.cohorts())
    assert list(setup.server.targets.values()) == [(0,)]
