import random
from functools import partial

import numpy as np
import pytest
import torch
from federations import Blobs, Spy, play
from flwr.app import ArrayRecord, ConfigRecord, Error, Message
from flwr.clientapp.mod import LocalDpMod
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from guests import BLOBS, Guest, hosted, hosting, network
from stops import Stop, assert_same, whole_and_killed
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import fedpriv
from fedpriv import RunError, UserError
from fedpriv.experiment.games.theft import sightings
from fedpriv.flower import run_in_process

EXACT = fedpriv.Central(noise_multiplier=0, clip=0.01)


def weights_after(guest=None, **settings):
    play(setup := hosted(guest, **settings))
    return setup.coordinator.weights


def normed():
    return nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Linear(6, 3))


def test_without_dp_it_trains_as_under_flowers_own_fedavg():
    guest = Guest(batch_size=99, epochs=2, examples=lambda y: len(y) ** 2)
    setup, server, results = hosted(guest), ServerApp(), []
    start = ArrayRecord(setup.world.model.state_dict())
    server.main()(lambda grid, context: results.append(FedAvg(fraction_evaluate=0).start(grid, start, num_rounds=2)))
    run_in_process(server, guest.app(), nodes=4)
    play(setup)
    assert_close(setup.coordinator.weights, setup.world.layout.join(results[0].arrays.to_torch_state_dict()))


def test_the_survey_finds_the_records_and_the_recipe():
    setup = hosted(Guest(epochs=3))
    assert setup.world.holdings.sizes.tolist() == [4, 6, 8, 10]
    held = setup.node.records.take(setup.world.holdings.rows_of(1))
    order, truth = held.x[:, 0].argsort(), BLOBS.train.x[12:18, 0].argsort() + 12
    assert held.x[order].equal(BLOBS.train.x[truth]) and held.y[order].equal(BLOBS.train.y[truth])
    assert len(setup.world.dataset.test) == 28
    recipe = setup.briefing.recipe([1])
    assert (recipe.records, recipe.batch_size, recipe.steps, recipe.lr) == (6, 4, 6, 0.1)


def test_under_dp_only_the_clipped_update_arrives():
    def with_buffer():
        (model := network()).register_buffer("kept", torch.zeros(1))
        return model

    sent = []

    def smuggle(model, message, context):
        sent.append(float(model.kept))
        model.kept += 7

    play(
        setup := hosted(Guest(with_buffer, after=smuggle, examples=lambda y: 9 ** len(y)), privacy=EXACT, server=Spy())
    )
    assert [float(each.update.norm()) for each in setup.server.seen] == pytest.approx([0.01] * 8)
    assert set(sent) == {0}
    assert_close(setup.coordinator.weights, weights_after(privacy=EXACT))


@pytest.mark.parametrize("placement", ["local", "central", "distributed"])
def test_the_noise_is_the_plans(placement):
    setup = hosted(rounds=1, privacy={"name": placement, "noise_multiplier": 50})
    before = setup.coordinator.weights.clone()
    play(setup)
    std, whole = float((setup.coordinator.weights - before).std()), 50 / (2 if placement == "local" else 4)
    assert 0.85 * whole < std < (1.5 if placement == "distributed" else 1.15) * whole


class Noisy(fedpriv.Defense):
    def transform(self, update, key, memory):
        return update

    def event(self):
        return fedpriv.GaussianEvent(1.0)


def test_a_defenses_guarantee_counts_as_dp():
    assert hosted(defense=Noisy()).node.plan.weights.tolist() == [1] * 4
    with pytest.raises(UserError, match="batch norm"):
        hosted(Guest(normed), defense=Noisy())


def test_regression_with_tied_weights_that_are_loaded_by_hand():
    def tied():
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 1))
        model[1].weight = model[0].weight
        return model

    class ByHand(Guest):
        def loaded(self, message):
            model = self.network()
            for name, values in model.state_dict().items():
                values.copy_(torch.tensor(message.content["arrays"][name].numpy()))
            return model

    guest = ByHand(tied, loss=lambda outputs, y: nn.functional.mse_loss(outputs, y.float()[:, None]), batch_size=99)
    with pytest.raises(UserError, match=r"model\.factory"):
        hosted(guest)
    node = (setup := hosted(guest, model=fedpriv.AppModel(factory=tied))).node
    task = setup.coordinator.weights * 2, node.records.x, node.records.y, [node.group(1, 2)], node.plan.rule
    plain = fedpriv.FedAvg().engine(setup.world.model, node.records.x[:2], setup.world.loss)
    assert setup.world.dataset.space.is_regression
    assert_close(next(node.engine.train(*task)).full(), next(plain.train(*task)).full())


def test_membership_is_scored_on_held_out_records_with_the_apps_shadows(tmp_path):
    calls, held_out = [], Blobs(400).load().train.take(np.arange(200, 400))
    guest = Guest(batch_size=99, after=lambda *_: calls.append(1))
    data = fedpriv.AppData(test=TensorDataset(held_out.x, held_out.y))
    settings = hosting(guest, data=data, rounds=1, observer={"name": "lira", "shadows": 8})
    metrics = fedpriv.run(**settings, out=tmp_path / "run").summary.attacks["lira"]
    assert metrics["randomized"] == 0 and len(calls) >= 4 + 4 + 8 * 4


def test_a_client_keeps_its_own_state():
    calls = []

    def count(model, message, context):
        turns = context.state.config_records.setdefault("mine", ConfigRecord({"turns": 0}))
        turns["turns"] += 1
        calls.append((context.node_config["partition-id"], context.node_config["num-partitions"], turns["turns"]))

    setup = hosted(Guest(after=count), cohort=1, rounds=8, nodes=2)
    calls.clear()
    play(setup)
    assert sorted(calls) == [(client, 4, turn) for client in range(4) for turn in (1, 2)]


def test_a_seed_repeats_a_run_and_the_callers_generators_are_left_alone():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    guest = Guest(augment=lambda x: x + random.random() + np.random.rand() + torch.rand(1))  # noqa: NPY002
    before, first = states(), weights_after(guest)
    assert states() == before
    assert_close(weights_after(guest, nodes=3), first)
    assert not weights_after(guest, seed=1, federation_seed=0).equal(weights_after(guest, seed=2, federation_seed=0))
    assert not nn.modules.module._global_forward_pre_hooks


def test_state_that_clients_share_is_refused_under_dp_and_noted_without():
    last = [0.0]

    def carry(x):
        shifted, last[0] = x + last[0], float(x.mean())
        return shifted

    with pytest.raises(UserError, match=r"keeps state outside context\.state"):
        hosted(Guest(augment=carry), privacy=EXACT)
    assert "does not repeat" in hosted(Guest(augment=carry)).world.admitted.notes[0]


def test_a_failure_is_loud():
    def fail(model, message, context):
        return 1 / (message.content["config"]["server-round"] - 2)

    with pytest.raises(RunError, match=r"(?s)Round 2: the app of client 0 .*test_guest\.py.*in fail.*ZeroDivision"):
        weights_after(Guest(after=fail))


def erring(message, context, call_next):
    call_next(message, context)
    return Message(Error(0, "no battery"), reply_to=message)


def partial_reply(message, context, call_next):
    reply = call_next(message, context)
    del reply.content["arrays"]["0.bias"]
    return reply


@pytest.mark.parametrize(
    ("guest", "settings", "message"),
    [
        (Guest(), {"privacy": fedpriv.Local(unit="instance", noise_multiplier=1)}, "training loop of its own"),
        (Guest(normed), {"privacy": EXACT}, "batch norm layer '1'"),
        (Guest(normed), {"server": "imprint"}, "only server=inversion"),
        (Guest(), {"model": "linear"}, "model: a Flower app has its own"),
        (Guest(), {"clients": None}, "num-partitions"),
        (Guest(mods=[erring]), {}, "no battery"),
        (Guest(mods=[partial_reply]), {}, "no array '0.bias'"),
        (Guest(loss=lambda outputs, y: outputs.sum()), {}, "no gradient that fedpriv can follow"),
        (Guest(optimizer=torch.optim.Adam), {"server": "readout"}, r"\(Adam, rate 0.001\)"),
        (Guest(loss=nn.CrossEntropyLoss(label_smoothing=0.1)), {"server": "readout"}, "away from SGD's"),
        (Guest(mods=[LocalDpMod(1, 1, 1, 1e-5)]), {"server": "imprint"}, "away from SGD's"),
        (Guest(augment=lambda x: x + torch.rand(1)), {"observer": "loss_threshold"}, "no fixed members"),
        (Guest(), {"algorithm": fedpriv.FlowerApp(app="nowhere")}, "no folder nowhere"),
        (Guest(), {"algorithm": fedpriv.FlowerApp(app="guests:network")}, "is a function"),
        (Guest(), {"algorithm": "flower_app"}, r"algorithm\.app=FOLDER"),
    ],
)
def test_what_cannot_work_is_refused_before_round_one(guest, settings, message):
    with pytest.raises(UserError, match=message):
        hosted(guest, **settings)


def test_an_attack_on_another_optimizer_runs_only_with_a_warning():
    notes = hosted(Guest(optimizer=torch.optim.Adam), anyway=True, server="readout").world.admitted.notes
    assert "Adam" in notes[-1] and "no sign of safety" in notes[-1]


def test_dropout_and_momentum_are_followed():
    guest = Guest(
        lambda: nn.Sequential(*network(), nn.Dropout()), partial(torch.optim.SGD, lr=0.1, momentum=0.5), epochs=2
    )
    assert hosted(guest, server="readout").briefing.recipe([0]).lr == pytest.approx(0.1 * (1 + 1.5) / 2)


def test_a_recipe_that_changes_stops_an_attack():
    rate = [0.1]
    setup = hosted(Guest(optimizer=lambda parameters: torch.optim.SGD(parameters, rate[0])), server="readout")
    rate[0] = 0.2
    with pytest.raises(RunError, match=r"rate 0\.2.*told of.*rate 0\.1"):
        play(setup)


@pytest.mark.parametrize("secure", ["none", "ideal"])
def test_the_truth_is_what_was_fed_in_the_watched_turn(secure):
    fed = []
    guest = Guest(batch_size=99, augment=lambda x: fed.append(x + torch.rand(1)) or fed[-1])
    play(setup := hosted(guest, server=fedpriv.Readout(victims=(0,), rounds=2), secure_aggregation=secure))
    (sighting,) = sightings(setup.server, setup.node)
    expected = torch.cat(fed[-4:]) if secure == "ideal" else next(x for x in fed[-4:] if len(x) == 4)
    assert sighting.truth(setup.node.records).x.sort(0).values.equal(expected.sort(0).values)


def test_other_records_take_the_place_of_the_apps():
    node = (setup := hosted(Guest(batch_size=99))).node
    task = setup.coordinator.weights, BLOBS.test.x, BLOBS.test.y, [node.group(1, 2)], node.plan.rule
    plain = fedpriv.FedAvg().engine(setup.world.model, BLOBS.test.x[:2], setup.world.loss)
    assert_close(next(node.engine.train(*task)).full(), next(plain.train(*task)).full())


def test_a_stateful_app_and_strategy_resume_by_playing_again(tmp_path):
    def drift(model, message, context):
        kept = context.state.config_records.setdefault("mine", ConfigRecord({"turns": 0}))
        kept["turns"] += 1
        model[0].bias.data += 0.01 * kept["turns"]

    settings = hosting(Guest(after=drift), rounds=4, aggregator="fedadam", checkpoint_seconds=0)
    whole, broken = whole_and_killed(tmp_path, 3, **settings)
    assert_same(fedpriv.resume(broken, algorithm=settings["algorithm"], progress=(progress := Stop())), whole)
    assert any("played again" in note for note in progress.notes)


def test_the_audit_rejects_a_mod_with_too_little_noise(tmp_path):
    """Its sensitivity is a tenth of its clip. The deep probe leaves it an update of zero, on which it fails."""
    settings = hosting(Guest(batch_size=99, mods=[LocalDpMod(1, 0.1, 1, 1e-5)]), rounds=1)
    audit = fedpriv.audit(**settings, audit={"claim": 1, "trials": 60}, out=tmp_path / "run").summary.audit
    assert audit.rejected and audit.epsilon_lower > 1
