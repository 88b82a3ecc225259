"""Runs with a user's own Python objects, which a folder cannot hold."""

import json
from dataclasses import dataclass, replace

import pytest
import torch
from federations import Blobs, Spy, small
from stops import (
    CENTRAL,
    EVERY_ROUND,
    ROUNDS,
    Stop,
    assert_same,
    broken_and_whole,
    stopped,
    whole_and_killed,
)
from torch import nn
from torch.utils.data import TensorDataset

import fedpriv
from fedpriv import UserError
from fedpriv.experiment.staging import shelf
from fedpriv.federation.behavior import Dispatch


def network(seed=0, slope=0.1):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6), nn.LeakyReLU(slope), nn.Dropout(), nn.Linear(6, 3))


def objects():
    train = Blobs().load().train
    data = fedpriv.TorchData(train=TensorDataset(train.x, train.y))
    return {
        "data": data,
        "model": network(),
        "loss": lambda out, y: nn.functional.cross_entropy(out, y, reduction="none"),
    }


def test_python_objects_are_given_again(tmp_path, played):
    settings = small(**EVERY_ROUND, clients=4, **objects())
    whole, folder = whole_and_killed(tmp_path, 4, **settings)
    for key in objects():
        with pytest.raises(UserError, match=rf"Give it again, as in fedpriv\.resume\(folder, {key}=\.\.\.\)"):
            fedpriv.resume(folder, **{other: each for other, each in objects().items() if other != key})
    with pytest.raises(UserError, match="not the initial weights"):
        fedpriv.resume(folder, **objects() | {"model": network(seed=1)})
    with pytest.raises(UserError, match="Round 3 does not come out as it did"):
        fedpriv.resume(folder, **objects() | {"model": network(slope=0.2)})
    played.clear()
    assert_same(fedpriv.resume(folder, **objects()), whole)
    assert played == [3, 4, 5, 6]


def test_the_whole_call_may_be_given_again(tmp_path):
    arms = {"own": {"model": network()}, "noisy": {"privacy": fedpriv.Central(noise_multiplier=1)}}
    settings = {key: each for key, each in small(**EVERY_ROUND, arms=arms, repeats=1).items() if key != "model"}
    broken_and_whole(tmp_path, settings, after=4, again=settings)


class Grudge:
    """A server that discards one more client in each round."""

    def __init__(self, first=0):
        self.count = first

    def start(self, briefing):
        return type(self)(self.count)

    def dispatch(self, round, cohort, weights):
        self.count += 1
        return Dispatch(discard=tuple(range(self.count)))

    def observe(self, seen):
        pass


class Saved(Grudge):
    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Heir(Saved):
    """It might keep more than its parent saves."""


class Forgetful(Grudge):
    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


@dataclass
class Feedback(fedpriv.Defense):
    """A defense with state."""

    keep: float = 1.0

    def __post_init__(self):
        self._calls = 0

    def transform(self, update, key, memory):
        self._calls += 1
        return update / self._calls


@pytest.mark.parametrize(
    ("key", "kind", "first"),
    [("server", Grudge, 1), ("server", Heir, 1), ("server", Saved, 4), ("server", Spy, 1), ("defense", Feedback, 1)],
)
def test_a_behavior_that_does_not_save_itself_is_played_from_round_one(tmp_path, played, key, kind, first):
    whole, folder = whole_and_killed(tmp_path, 5, **small(**EVERY_ROUND, **{key: kind()}))
    played.clear()
    assert_same(fedpriv.resume(folder, **{key: kind()}), whole)
    assert played == list(range(first, ROUNDS + 1))


def test_a_party_that_was_a_python_object_is_given_again(tmp_path, played):
    def parties(first):
        return {"mine": fedpriv.Party(server=Saved(first), first_round=2)}

    whole, folder = whole_and_killed(tmp_path, 5, **small(**EVERY_ROUND, parties=parties(1)))
    for settings, message in (({}, "Give it again"), ({"parties": parties(2)}, "it was 1, and is now 2")):
        with pytest.raises(UserError, match=message):
            fedpriv.resume(folder, **settings)
    played.clear()
    assert_same(fedpriv.resume(folder, parties=parties(1)), whole)
    assert played == list(range(4, ROUNDS + 1))


def test_a_behavior_that_saves_too_little_is_caught(tmp_path):
    settings = small(**EVERY_ROUND, server=Forgetful())
    whole, folder = whole_and_killed(tmp_path, 5, **settings)
    with pytest.raises(UserError, match=r"saves too little, delete .*state\.npz"):
        fedpriv.resume(folder, server=Forgetful())
    (folder / "checkpoint/state.npz").unlink()
    assert_same(fedpriv.resume(folder, server=Forgetful()), whole)


def test_a_behavior_with_other_attributes_is_refused(tmp_path):
    folder = stopped(tmp_path, 1, **small(server=Saved(first=3)))
    with pytest.raises(UserError, match=r"server\.count: it was 3, and is now 0"):
        fedpriv.resume(folder, server=Saved())


@dataclass(frozen=True)
class Noted(Blobs):
    def load(self):
        return replace(super().load(), notes=("Read with care.",))


def test_arms_share_their_notes_and_one_digest(tmp_path, monkeypatch):
    hashed, digest, progress = [], shelf.digest, Stop()
    monkeypatch.setattr(shelf, "digest", lambda records: hashed.append(len(records)) or digest(records))
    settings = small(data=Noted(), model=network(), privacy=CENTRAL, rounds=1, repeats=3)
    result = fedpriv.run(**settings, progress=progress, out=tmp_path)
    summary = json.loads((result.runs[2].folder / "summary.json").read_text())
    assert progress.notes == [*summary["data_notes"], *summary["notes"], f"Engine: {summary['federation']['engine']}"]
    assert summary["data_notes"] == ["Read with care."]
    assert "became group norm" in summary["notes"][0]
    assert hashed == [120, 60]
