"""The attacks on the released model, and their shadow models."""

from dataclasses import replace
from itertools import islice
from typing import get_args
from unittest import mock

import numpy as np
import pytest
import torch
from federations import CELLS, Blobs, prepared, small
from torch.testing import assert_close

import fedpriv
from fedpriv import UserError
from fedpriv.behaviors.observers import Name
from fedpriv.data import Dataset, Records
from fedpriv.engine import Layout
from fedpriv.experiment.games import shadows
from fedpriv.experiment.games.shadows import ShadowTrainer
from fedpriv.experiment.running.training import train
from fedpriv.rng import Key
from fedpriv.space import Space

KEY = Key.from_seed(5)
MEMORIZING = {"clients": 2, "rounds": 6, "model": {"name": "mlp", "hidden": [64]}}
MEMORIZING["algorithm"] = {"name": "fedavg", "lr": 0.5, "batch_size": 50, "epochs": 2}


class Noise:
    """Labels that can only be learned by heart."""

    def load(self):
        x, y = KEY.normal(600, 100), torch.arange(600) % 5
        return Dataset(Space((100,), 5), Records(x[:300], y[:300]), Records(x[300:], y[300:]))


def findings(**settings):
    setup = prepared(**settings)
    return setup.games[-1].score(train(setup, lambda line: None)[0])


def trainer_of(setup):
    return ShadowTrainer(setup.stage.config, setup.stage.plan, setup.stage.model, len(setup.stage.train))


def test_every_attack_finds_what_a_model_learned_by_heart():
    found = findings(data=Noise(), **MEMORIZING, observer={"name": "membership", "targets": 200, "shadows": 8})
    assert list(found) == list(get_args(Name))
    for name, finding in found.items():
        assert finding.metrics["auc"] > 0.85, name
        assert finding.metrics["accuracy"] > 0.8, name
        assert finding.metrics["train_test_gap"] > 0.6
        assert (finding.arrays["member"] == found["lira"].arrays["member"]).all()


def test_dp_holds_every_attack_under_its_ceiling():
    privacy = {"name": "local", "unit": "instance", "epsilon": 0.5}
    observer = {"name": "membership", "targets": 200, "shadows": 8}
    for name, finding in findings(data=Noise(), **MEMORIZING, privacy=privacy, observer=observer).items():
        for metric in ("auc", "accuracy", "advantage"):
            assert finding.metrics[f"{metric}_low"] <= finding.metrics[f"{metric}_ceiling"] < 0.63, name


def test_an_attack_alone_answers_as_it_does_among_others():
    shared = {"shadows": 8, "access": "label", "queries": 4}
    alone = findings(observer={"name": "lira", "online": False, **shared})
    among = findings(observer={"name": "membership", "attacks": ["rmia", "lira_offline"], **shared})
    assert list(alone) == ["lira"]
    np.testing.assert_array_equal(alone["lira"].arrays["score"], among["lira_offline"].arrays["score"])


def test_a_finished_run_is_attacked_with_held_out_non_members(tmp_path):
    table = Noise().load()
    x, y = torch.cat([table.train.x, table.test.x]), torch.cat([table.train.y, table.test.y])
    np.savez(tmp_path / "noise.npz", x=x, y=y)
    fedpriv.run(**small(data=fedpriv.Npz(path=str(tmp_path / "noise.npz")), **MEMORIZING), out=tmp_path / "run")
    (run,) = fedpriv.attack(tmp_path / "run", observer={"name": "rmia", "shadows": 8}).runs
    arrays = run.attack("rmia")
    assert run.summary.attacks["rmia"]["auc_low"] > 0.7
    assert run.summary.attacks["rmia"]["randomized"] == 0
    assert ((arrays["client"] >= 0) == arrays["member"]).all()


def test_shadows_get_no_private_record_but_the_targets(monkeypatch):
    monkeypatch.setattr("fedpriv.attacks.membership.learned._STEPS", 1)  # their scores do not matter here
    given, real = [], ShadowTrainer.train

    def spy(self, x, y, inside, key):
        given.append(x)
        return real(self, x, y, inside, key)

    with mock.patch.object(ShadowTrainer, "train", spy):
        found = findings(observer={"name": "membership", "targets": 30, "shadows": 8})
    private = (Blobs().load().train.x[:, None] == torch.cat(given)).all(2).any(1)
    assert set(np.flatnonzero(private)) == set(found["lira"].arrays["row"])


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": {"name": "fedavg", "batch_size": 2, "epochs": 2, "optimizer": "momentum"}, "cohort": 5},
        {"algorithm": {"name": "fedavg", "batch_size": 4}, "partition": "dirichlet"},
        {"privacy": {"name": "central", "noise_multiplier": 1}, "cohort": 1, "rounds": 6},
        *({"privacy": {"name": placement, "unit": unit, "noise_multiplier": 0.1}} for placement, unit in CELLS),
    ],
)
def test_shadows_trained_together_equal_federations_played_alone(settings):
    setup = prepared(**settings)
    trainer, records = trainer_of(setup), setup.stage.train
    inside = torch.from_numpy(KEY.generator().random((3, 120)) < 0.5)
    with mock.patch.object(shadows, "_STRETCH", 6):
        together = [Layout.of(model).read(model) for model in trainer.train(records.x, records.y, inside, KEY)]
    for number, weights in enumerate(together):
        alone = trainer.federation(
            setup.node.engine, records, np.flatnonzero(inside[number]), KEY.child("shadow", number)
        )
        assert set(alone.node.holdings.rows) == set(np.flatnonzero(inside[number]))
        for cohort in islice(alone.cohorts, setup.briefing.rounds):
            alone.play(cohort, setup.node.engine)
        assert_close(weights, alone.coordinator.weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("clients", [2, 40])
@pytest.mark.parametrize("unit", ["user", "instance"])
def test_a_shadow_is_as_noisy_as_the_run(clients, unit):
    privacy = {"name": "local", "unit": unit, "noise_multiplier": 100, "clip": 1e-3}
    algorithm, model = {"name": "fedavg", "batch_size": 2}, {"name": "mlp", "hidden": [300]}
    setup = prepared(privacy=privacy, algorithm=algorithm, model=model, clients=clients, rounds=1)
    layout, records = setup.world.layout, setup.stage.train
    with mock.patch.object(shadows, "_STRETCH", 6):
        first, second = map(layout.read, trainer_of(setup).train(records.x, records.y, torch.ones(2, 120).bool(), KEY))
    run = layout.read(train(setup, lambda line: None)[0].model) - layout.read(setup.stage.model)
    assert float((first - second).std() / 2**0.5) == pytest.approx(float(run.std()), rel=0.06)


@pytest.mark.parametrize(
    ("observer", "message"),
    [
        ({"name": "membership", "targets": 120}, "observer.targets: they leave 0 other members"),
        ({"name": "white_box", "targets": 20, "known": 101}, "observer.known: .*between 20 and 100"),
        ({"name": "loss_threshold", "access": "top_k"}, "observer.top_k: 3 of 3 classes"),
        ({"name": "lira", "fpr": 0.001}, "observer.targets: an FPR of 0.001"),
        ({"name": "lira", "shadows": 9}, "observer.shadows"),
        ({"name": "membership", "attacks": ["liar"]}, "observer.attacks"),
    ],
)
def test_an_impossible_attack_is_refused_before_training(observer, message):
    with pytest.raises(UserError, match=message):
        prepared(observer=observer)


def test_too_few_held_out_records_are_refused():
    dataset = Blobs().load()
    with pytest.raises(UserError, match="at least 20 held-out records"):
        prepared(replace(dataset, test=Records(dataset.test.x[:5], dataset.test.y[:5])), observer="loss_threshold")


@pytest.mark.parametrize("partition", [fedpriv.Iid(records=8), fedpriv.RareClass(keep=0.2)], ids=str)
def test_a_shadow_trains_on_all_its_members_though_the_partition_leaves_records_out(partition):
    setup = prepared(partition=partition)
    trainer, rows = replace(trainer_of(setup), records=80), np.arange(20, 100)
    holdings = trainer.federation(setup.node.engine, setup.stage.train, rows, KEY).node.holdings
    assert sorted(np.concatenate([holdings.rows_of(client) for client in range(12)])) == rows.tolist()
