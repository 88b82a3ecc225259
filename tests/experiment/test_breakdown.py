import copy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from federations import Blobs, prepared, small

import fedpriv
from fedpriv import UserError
from fedpriv.data import Dataset, Records
from fedpriv.data.alike import AlikeDigits
from fedpriv.experiment.running import training
from fedpriv.experiment.running.breakdown import break_down
from fedpriv.experiment.running.training import train
from fedpriv.rng import Key
from fedpriv.space import Space


@dataclass(frozen=True)
class Users:
    """Blobs from the users 0, 2 ... 10. The six test users begin at `first_tested`."""

    first_tested: int = 0

    def load(self):
        blobs, user = Blobs().load(), 2 * (np.arange(120) // 20)
        test = replace(blobs.test, user=user[::2] + self.first_tested)
        return Dataset(blobs.space, replace(blobs.train, user=user), test)


@dataclass(frozen=True)
class Line:
    """The label is the first feature, in units of 10. The test group "far" is off by 50."""

    def load(self):
        x, far = Key.from_seed(0).normal(180, 2), np.arange(60) < 20
        test = Records(x[120:], x[120:, 0] + 5 * torch.from_numpy(far), group=np.where(far, "far", "near"))
        return Dataset(Space((2,), 0, label_spread=10.0), Records(x[:120], x[:120, 0]), test)


def broken_down(dataset=None, **settings):
    setup = prepared(dataset, **settings)
    trained, _ = train(setup, lambda line: None)
    return setup, trained.model, break_down(setup, trained)


def right(model, records):
    return (model(records.x).argmax(1) == records.y).numpy()


def test_a_simulated_client_is_scored_by_its_label_mix():
    setup, model, found = broken_down(partition="dirichlet", rounds=1)
    data = setup.world.dataset
    by_class = np.array([right(model, data.test)[data.test.y == label].mean() for label in range(3)])
    assert np.ptp(by_class) > 0.1
    assert found.table("class").score.tolist() == pytest.approx(by_class)
    mixes = [by_class[data.train.y.numpy()[setup.world.holdings.rows_of(client)]].mean() for client in range(12)]
    assert (found.basis, found.table("client").score.tolist()) == ("label mix", pytest.approx(mixes))


@pytest.mark.parametrize(("first", "basis"), [(0, "own test records"), (101, "unseen users"), (10, "unseen users")])
def test_natural_users_are_scored_on_a_users_test_records(first, basis):
    setup, model, found = broken_down(data=Users(first), partition="natural", clients=None, rounds=0)
    expected = right(model, setup.world.dataset.test).reshape(6, 10).mean(1)[first == 10 :]
    assert (found.basis, found.table("client").score.tolist()) == (basis, pytest.approx(expected))


def test_no_model_trains_on_what_is_held_back():
    settings = {"personal": {"hold_back": 0.3, "models": True}, "algorithm": "fedavg"}
    setup, model, found = broken_down(**settings)
    world = setup.world
    assert setup.node.plan.work.sizes.tolist() == [7] * 12
    held = np.stack([np.setdiff1d(world.dealt.rows_of(each), world.holdings.rows) for each in range(12)])
    assert found.table("client").score.tolist() == pytest.approx(right(model, world.dataset.train)[held].mean(1))

    poisoned = Blobs().load()
    poisoned.train.x[held.ravel()] = torch.nan  # would make any model that saw one diverge
    assert broken_down(poisoned, **settings)[2].table("personal").notna().all(axis=None)


@pytest.mark.parametrize("hold_back", [0, 0.3])
def test_personal_models_equal_plain_sgd_for_each_client(hold_back):
    personal = {"models": True, "clients": 5, "batch_size": 1000, "hold_back": hold_back}
    rates = {"local_epochs": 3, "local_lr": 0.1, "tune_epochs": 1, "tune_lr": 0.03}
    settings = {"data": Line()} if hold_back else {"partition": "dirichlet"}
    setup, released, found = broken_down(**settings, rounds=1, personal=personal | rates)
    world, table = setup.world, found.table("personal")
    data = world.dataset
    assert len(table) == 5
    for row in table.itertuples():
        own = data.train.take(world.holdings.rows_of(row.name))
        for start, steps, lr, score in [(world.model, 3, 0.1, row.local), (released, 1, 0.03, row.fine_tuned)]:
            model = copy.deepcopy(start)
            optimizer = torch.optim.SGD(model.parameters(), lr)
            for _ in range(steps):
                optimizer.zero_grad()
                world.loss(model(own.x), own.y).mean().backward()
                optimizer.step()
            if hold_back:
                held = data.train.take(np.setdiff1d(world.dealt.rows_of(row.name), world.holdings.rows))
                expected = 10 * (model(held.x)[:, 0] - held.y).square().mean().sqrt().item()
            else:
                expected = np.mean([right(model, data.test)[data.test.y == label].mean() for label in own.y])
            assert score == pytest.approx(expected, rel=1e-4)


def test_a_personal_model_that_diverges_gets_no_score(tmp_path):
    personal = {"models": True, "hold_back": 0.2, "local_lr": 1e6}
    result = fedpriv.run(**small(data=Line(), personal=personal), out=tmp_path)
    assert result.by("personal").local.isna().all()
    assert "12 diverged" in result.report.read_text()


def test_regression_from_end_to_end(tmp_path):
    result = fedpriv.run(**small(data=Line(), model="linear", rounds=60), out=tmp_path)
    summary, labels = result.summary, 10 * Line().load().test.y.numpy()
    assert summary.accuracy is None
    assert (summary.rmse, summary.r2) == pytest.approx((50 / 3**0.5, 1 - 2500 / 3 / labels.var()), abs=0.01)
    assert result.rounds.r2.iloc[-1] == summary.r2
    assert result.by("group").set_index("name").score.to_dict() == pytest.approx({"far": 50, "near": 0}, abs=0.01)
    assert result.by("class").empty
    assert result.by("client").empty


def test_traffic_adds_up_and_the_last_round_is_evaluated_once(tmp_path, monkeypatch):
    calls, evaluate = [], training.evaluate
    monkeypatch.setattr(training, "evaluate", lambda *given: calls.append(1) or evaluate(*given))
    result = fedpriv.run(**small(eval_every=0, cohort=5), out=tmp_path)
    each = 5 * 4 * result.summary.federation.parameters
    assert result.rounds.bytes_up.tolist() == result.rounds.bytes_down.tolist() == [each] * 3
    assert result.table.bytes_up[0] == result.summary.bytes_down == 3 * each
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": Users(101), "partition": "natural", "clients": 6, "personal.models": True}, "Add personal.hold_back"),
        ({"data": Line(), "personal.models": True}, "Add personal.hold_back"),
        ({"clients": 120, "personal.hold_back": 0.9}, "leaves no client one"),
        ({"partition": "rare_class", "partition.label": 3}, "no training record has class 3"),
        ({"data": Line(), "partition": "rare_class"}, "needs classes"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_training(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**settings)


def test_a_rare_class_keeps_its_share():
    world = prepared(partition=fedpriv.RareClass(label=1, keep=0.1)).world
    assert world.dataset.train.y[np.unique(world.holdings.rows)].bincount().tolist() == [40, 4, 40]
    assert world.holdings.sizes.tolist() == [7] * 12


def test_a_users_copies_are_alike_and_not_equal():
    train = AlikeDigits(users=5, records=4, originals=2).load().train
    distances = torch.cdist(train.x.flatten(1), train.x.flatten(1)).numpy()
    original = 2 * train.user + np.arange(20) % 2
    same = (original[:, None] == original) & ~np.eye(20, dtype=bool)
    assert 1 < distances[same].min() < distances[same].max() < distances[original[:, None] != original].min()
