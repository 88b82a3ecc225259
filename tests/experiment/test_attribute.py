import numpy as np
import pandas as pd
import pytest
import torch
from federations import Blobs, prepared, small
from inferences import digits, finding
from tabular import HEADER, visits

import fedpriv
from fedpriv import UserError
from fedpriv.attacks.attribute import Hidden, infer
from fedpriv.data.diabetes import Diabetes
from fedpriv.experiment.games import attribute as game
from fedpriv.scoring.attribute import summarize

PATIENTS = {
    "data": "diabetes",
    "clients": 1,
    "model": {"name": "mlp", "hidden": [64]},
    "algorithm": {"name": "fedsgd", "lr": 0.02, "optimizer": "adam"},
    "observer": {"name": "attribute", "column": 1},
}


def test_an_overfitted_model_gives_away_members_and_not_others():
    metrics = finding(**PATIENTS, rounds=150).metrics
    assert metrics["accuracy_low"] > metrics["accuracy_baseline"] > 0.62
    assert metrics["beats_baseline"] == metrics["leaks_records"] == 1
    assert metrics["non_member_gain_low"] < 0


def test_an_untrained_model_adds_nothing_and_the_attack_never_sees_what_it_is_asked(monkeypatch):
    calls = []

    def spy(model, prior, hidden, members, asked, key):
        calls.append(len(asked.y))
        assert not members.x[:, 1].any() and not asked.x[:, 1].any()
        assert (asked.x[:, None] != torch.cat([members.x, hidden.fill(prior.x)])).any(2).all()
        return infer(model, prior, hidden, members, asked, key)

    monkeypatch.setattr(game, "infer", spy)
    metrics = finding(**PATIENTS, rounds=0).metrics
    assert sum(calls) == 442
    assert metrics["beats_baseline"] == metrics["leaks_records"] == 0


def test_a_finished_run_is_attacked_as_a_live_one(tmp_path):
    observer = {"name": "attribute", "column": 0}
    live = fedpriv.run(**small(observer=observer), out=tmp_path / "live")
    later = fedpriv.attack(tmp_path / "live", observer=observer, out=tmp_path / "later")
    assert later.summary.attacks == live.summary.attacks


def test_a_measurement_is_guessed_to_within_a_band():
    values = torch.arange(100.0)[:, None]
    hidden = Hidden.of([0], values, bands=4)
    assert hidden.read(values).bincount().tolist() == [25] * 4
    assert hidden.read(hidden.candidates).tolist() == hidden.answer_of.tolist() == np.arange(4).repeat(6).tolist()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_measurement_that_is_mostly_one_value_keeps_two_bands(sign):
    values = sign * torch.cat([torch.zeros(500), torch.arange(1.0, 31)])[:, None]
    hidden = Hidden.of([0], values, bands=4)
    assert sorted(hidden.read(values).bincount().tolist()) == [30, 500]


def test_a_block_has_an_answer_for_each_known_category():
    hidden = Hidden.of([0, 1, 2, 3], torch.eye(4)[[0, 1, 2, 1]], bands=4)
    assert hidden.read(torch.eye(4)).tolist() == [2, 1, 0, -1]


def test_knowledge_of_the_population_is_not_called_leakage():
    member, truth = np.arange(400) < 200, np.arange(400) % 2
    metrics = summarize(member, truth, np.eye(2)[truth], np.eye(2)[0 * truth])
    assert (metrics["accuracy"], metrics["accuracy_baseline"], metrics["non_member_gain"]) == (1, 0.5, 0.5)
    assert (metrics["beats_baseline"], metrics["leaks_records"]) == (1, 0)


@pytest.mark.parametrize(
    ("column", "data", "message"),
    [(8, Blobs(), "columns 0 to 7"), ([0, 1], Blobs(), "not a one-hot block"), (0, Blobs(records=24), "needs 40")],
)
def test_a_question_that_cannot_be_asked_is_refused(column, data, message):
    with pytest.raises(UserError, match=message):
        prepared(data=data, observer={"name": "attribute", "column": column})


def test_images_are_refused():
    with pytest.raises(UserError, match="needs a table"):
        prepared(digits(), observer={"name": "attribute", "column": 0})


def test_the_patients_are_halved_and_scaled_by_constants():
    dataset = Diabetes().load()
    assert dataset.train.x.shape == dataset.auxiliary.x.shape == (221, 10)
    assert dataset.train.x[:, 1].unique().tolist() == [-1, 1]
    assert dataset.train.y.bincount().min() > 50


def test_a_named_column_stands_for_its_one_hot_block(tmp_path):
    rows = pd.DataFrame(visits(400), columns=HEADER)
    data = fedpriv.Frame(rows=rows, label="ill", drop="patient")
    (run,) = fedpriv.run(**small(data=data, observer={"name": "attribute", "column": "City"}), out=tmp_path).runs
    assert set(run.attack("attribute")["truth"]) == {0, 1, 2}
    with pytest.raises(UserError, match="Choose from: city, age"):
        prepared(data=data, observer={"name": "attribute", "column": "town"})
