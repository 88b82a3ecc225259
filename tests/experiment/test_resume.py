"""A run that is stopped and resumed must equal an unbroken one, or be refused."""

import json
import random
import re
import shutil
import stat
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from federations import CELLS, Blobs, Spy, small
from stops import Stop, assert_same, files_of, stopped, whole_and_killed
from torch import nn
from torch.utils.data import TensorDataset

import fedpriv
from fedpriv import UserError
from fedpriv.experiment import launch, shelf, state
from fedpriv.federation.behavior import Dispatch
from fedpriv.federation.coordinator import Coordinator
from fedpriv.results.files import held

pytestmark = pytest.mark.usefixtures("plain_reports")

ROUNDS = 6
EVERY_ROUND = {"rounds": ROUNDS, "checkpoint_seconds": 0}
NOISY = {"noise_multiplier": 1.0}
CENTRAL = {"name": "central", **NOISY}
ALGORITHMS = {
    "fedsgd": {"name": "fedsgd", "optimizer": "adam", "average": 0.5},
    "fedavg": {"name": "fedavg", "optimizer": "momentum", "batch_size": 5},
    "dssgd": {"name": "dssgd", "download": 0.5, "batch_size": 5, "schedule": "asynchronous", "in_flight": 4},
}
MECHANISMS = {
    f"{name} {placement} {unit}": {"algorithm": algorithm, "privacy": {"name": placement, "unit": unit, **NOISY}}
    for name, algorithm in ALGORITHMS.items()
    for placement, unit in CELLS
    if unit == "user" or placement == "local" or name == "fedsgd"  # the others are unsound, and refused
}
MECHANISMS |= {name: {"algorithm": algorithm} for name, algorithm in ALGORITHMS.items()}
MECHANISMS |= {
    name: {"algorithm": name, "model": "linear", "privacy": {"name": "local", "unit": "instance", **NOISY}}
    for name in ("output_perturbation", "objective_perturbation")
}
MECHANISMS |= {
    "sparse vector": {"algorithm": ALGORITHMS["dssgd"] | {"bound": 0.1}, "privacy": "sparse_vector"},
    "adaptive clip": {"privacy": CENTRAL | {"clip_quantile": 0.5}},
    "correlated noise": {"privacy": CENTRAL | {"correlated": True}},
    "broken trust": {
        "privacy": {"name": "distributed", **NOISY},
        "secure_aggregation": "protocol",
        "threat": {"dropouts": 0.2, "stage": "any", "colluders": 0.1},
    },
}
ADVERSARIES = {
    "thief": {"server": {"name": "readout", "rounds": [1, 2, 6]}, "record": {"rounds": [2, 5]}},
    "sybils": {
        "server": {"name": "readout", "rounds": [1, 6]},
        "secure_aggregation": "ideal",
        "threat.server": "sybils",
    },
    "parties": {
        "parties": {
            "early": {"server": "readout", "last_round": 2},
            "late": {"server": "imprint", "first_round": 6},
            "nosy": {"client": "passive_membership", "count": 2, "first_round": 2},
        },
        "defense": "quantize",
    },
    "tracing": {"server": "membership", "observer": "loss_threshold"},
    "isolating": {
        "server": {"name": "membership", "victims": 2, "ascent": True, "isolate": True},
        "algorithm": ALGORITHMS["fedavg"],
    },
    "property": {"server": {"name": "property", "column": 0, "simulations": 4}, "clients": 12},
    "ascending clients": {"client": {"name": "gradient_ascent", "count": 2}, "nodes": 2},
    "vigilant clients": {"client": "vigilant", "defense": "top_k"},
}


@pytest.fixture
def plain_reports(monkeypatch):
    """Drawing a page takes longer than any of these runs."""
    monkeypatch.setattr(launch, "write_report", lambda result: result.report.write_text("report"))


@pytest.fixture
def played(monkeypatch):
    """The number of each round that is played."""
    rounds, play = [], Coordinator.play

    def counted(self, *arguments):
        rounds.append(self.ledger.rounds + 1)
        return play(self, *arguments)

    monkeypatch.setattr(Coordinator, "play", counted)
    return rounds


@pytest.fixture(scope="module")
def _unfinished(tmp_path_factory):
    return stopped(tmp_path_factory.mktemp("unfinished"), 5, **small(**EVERY_ROUND, privacy=CENTRAL))


@pytest.fixture
def unfinished(_unfinished, tmp_path):
    return shutil.copytree(_unfinished, tmp_path / "run")


def broken_and_whole(tmp_path, settings, after, again=None):
    whole, folder = whole_and_killed(tmp_path, after, **settings)
    assert_same(fedpriv.resume(folder, **again or {}), whole)
    return whole


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_run_stopped_in_a_random_round_ends_as_an_unbroken_one(name, tmp_path, played):
    after = random.Random(name).randint(3, ROUNDS)
    broken_and_whole(tmp_path, small(**EVERY_ROUND, cohort=8, nodes=2, eval_every=3, **MECHANISMS[name]), after)
    assert played[ROUNDS:] == list(range(after - 1, ROUNDS + 1))


@pytest.mark.parametrize("name", ADVERSARIES)
def test_an_adversary_goes_on_with_all_that_it_had_seen(name, tmp_path, played):
    whole = broken_and_whole(tmp_path, small(**EVERY_ROUND | {"clients": 6} | ADVERSARIES[name]), after=5)
    assert played[ROUNDS:] == [4, 5, 6]
    assert whole.summary.attacks or name == "vigilant clients"


def test_a_fast_run_writes_no_checkpoint_and_is_played_again(tmp_path, played):
    settings = small(rounds=ROUNDS, privacy=CENTRAL, seed=None)
    folder = stopped(tmp_path / "broken", 3, **settings)
    assert [path.name for path in (folder / "checkpoint").iterdir()] == ["origin.npz"]
    before = (folder / "rounds.jsonl").read_bytes()
    assert_same(fedpriv.resume(folder), fedpriv.run(scenario=folder / "config.yaml", out=tmp_path / "whole"))
    assert played[3 : 3 + ROUNDS] == [1, 2, 3, 4, 5, 6]
    assert (folder / "rounds.jsonl").read_bytes().startswith(before)


def test_a_run_may_be_stopped_again_and_again(tmp_path):
    settings = small(**EVERY_ROUND, privacy=CENTRAL, algorithm=ALGORITHMS["fedsgd"])
    folder = stopped(tmp_path / "broken", 1, **settings)
    for _ in range(ROUNDS - 1):
        with pytest.raises(KeyboardInterrupt):
            fedpriv.resume(folder, progress=Stop(1))
    assert_same(fedpriv.resume(folder), fedpriv.run(**settings, out=tmp_path / "whole"))


def test_a_stop_during_the_audit_loses_nothing(tmp_path):
    settings = small(rounds=2, model="linear", privacy=CENTRAL, audit={"name": "canaries", "trials": 16})
    whole = fedpriv.run(**settings, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        fedpriv.run(**settings, progress=Stop(activity="audit"), out=tmp_path / "broken")
    assert_same(fedpriv.resume(tmp_path / "broken"), whole)


def test_a_scenario_keeps_its_finished_arms(tmp_path, played):
    settings = small(**EVERY_ROUND, arms={"plain": {"remark": "<b>"}, "noisy": {"privacy": CENTRAL}}, repeats=2)
    whole, folder = whole_and_killed(tmp_path, ROUNDS + 4, **settings)
    first = files_of(folder / "plain/0")
    played.clear()
    result = fedpriv.resume(folder)
    assert played == [3, 4, 5, 6, *range(1, 7), *range(1, 7)]
    assert files_of(folder / "plain/0") == first
    assert fedpriv.load(folder) == result
    assert_same(result, whole)


def test_one_arm_can_be_resumed_alone(tmp_path):
    settings = small(**EVERY_ROUND, arms={"plain": {}, "noisy": {"privacy": CENTRAL}})
    whole, folder = whole_and_killed(tmp_path, 4, **settings)
    fedpriv.resume(folder / "noisy/0")
    assert_same(fedpriv.resume(folder), whole)


def test_a_finished_run_stays_as_it_is(tmp_path):
    fedpriv.run(**small(**EVERY_ROUND), out=tmp_path)
    before, progress = files_of(tmp_path), Stop()
    assert fedpriv.resume(tmp_path, progress=progress) == fedpriv.load(tmp_path)
    assert progress.notes == [f"{tmp_path} is finished, and stays as it is."]
    assert files_of(tmp_path) == before
    assert not {"checkpoint", ".lock"} & {path.name for path in tmp_path.iterdir()}


def test_an_unfinished_run_states_no_epsilon_and_hides_its_secrets(tmp_path):
    folder = stopped(tmp_path / "a run", 4, **small(**EVERY_ROUND, privacy=CENTRAL))
    command = re.escape(f"fedpriv resume '{folder}'")
    with pytest.raises(UserError, match=f"have spent their privacy.*{command}"):
        fedpriv.load(folder)
    with pytest.raises(UserError, match=f"never overwritten.*{command}"):
        fedpriv.run(**small(), out=folder)
    assert stat.S_IMODE((folder / "checkpoint").stat().st_mode) == 0o700


@pytest.mark.parametrize("inner", ["", "run/0"])
def test_two_cannot_work_on_one_folder(tmp_path, inner):
    folder = stopped(tmp_path, 2, **small(repeats=2))
    with held(folder / inner), pytest.raises(UserError, match="being written by another run"):
        fedpriv.resume(folder)


# Whatever has changed.


def table(path, shift=0.0, part="x_train"):
    x, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    arrays = {"x_train": x[:48], "y_train": y[:48], "x_test": x[48:], "y_test": y[48:]}
    arrays[part][0, 0] += shift
    np.savez(path, **arrays)
    return fedpriv.Npz(path=str(path))


@pytest.mark.parametrize("part", ["x_train", "x_test"])
def test_the_data_may_move_but_not_change(tmp_path, part):
    settings = small(**EVERY_ROUND, data=table(tmp_path / "data.npz"), repeats=2)
    whole, folder = whole_and_killed(tmp_path, 4, **settings)
    moved = (tmp_path / "data.npz").rename(tmp_path / "moved.npz")
    table(tmp_path / "data.npz", 0.5, part)
    with pytest.raises(UserError, match="data: these are not the records"):
        fedpriv.resume(folder)
    assert_same(fedpriv.resume(folder, **{"data.path": moved}), whole)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rounds": 9}, "rounds: it was 6, and is now 9"),
        ({"privacy.clip": 2}, "privacy.clip: it was 1, and is now 2"),
        ({"privacy": fedpriv.Central(noise_multiplier=2)}, "privacy.noise_multiplier: it was 1"),
        ({"seed": 1}, "seed: it is another"),
        ({"repeats": 2}, "repeats: the run has 1"),
        ({"arms": {"new": {}}}, "arms: "),
        ({"out": "elsewhere"}, "out: "),
        ({"round": 6}, "Did you mean rounds"),
    ],
)
def test_other_settings_are_refused(unfinished, settings, message):
    before = files_of(unfinished)
    with pytest.raises(UserError, match=message):
        fedpriv.resume(unfinished, **settings)
    assert files_of(unfinished) == before


def test_an_edit_to_an_arm_that_has_not_begun_is_refused(tmp_path):
    folder = stopped(tmp_path, 1, **small(arms={"first": {}, "second": {"algorithm.lr": 0.25}}))
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace("0.25", "0.5"))
    with pytest.raises(UserError, match=r"algorithm\.lr: it was 0\.25, and is now 0\.5"):
        fedpriv.resume(folder)


@pytest.mark.parametrize("is_equal", [True, False])
def test_other_code_must_give_every_round_again(tmp_path, monkeypatch, played, is_equal):
    settings = small(**EVERY_ROUND, privacy=CENTRAL)
    whole, folder = whole_and_killed(tmp_path, 5, **settings)
    monkeypatch.setattr(state, "versions", lambda: {"fedpriv": "later"})
    played.clear()
    if is_equal:
        assert_same(fedpriv.resume(folder), whole)
        assert played == [1, 2, 3, 4, 5, 6]
        return
    before = (folder / "rounds.jsonl").read_bytes()
    monkeypatch.setattr(Coordinator, "_noise", lambda self, order: 0.0)
    with pytest.raises(UserError, match="Round 1 does not come out as it did"):
        fedpriv.resume(folder)
    assert (folder / "rounds.jsonl").read_bytes() == before
    assert not (folder / "model.safetensors").exists()


def test_a_run_goes_on_with_as_many_threads_as_it_began_with(tmp_path):
    before, progress, counts = torch.get_num_threads(), Stop(), []
    folder = stopped(tmp_path, 2, **small())
    progress.round = lambda line: counts.append(torch.get_num_threads())
    torch.set_num_threads(before + 1)
    try:
        fedpriv.resume(folder, progress=progress)
        assert (counts, torch.get_num_threads()) == ([before], before + 1)
    finally:
        torch.set_num_threads(before)


# Objects of the user's own.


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


# Damage.


@pytest.mark.parametrize("damage", ["torn line", "cut checkpoint", "flipped bit"])
def test_what_can_be_played_again_may_be_damaged(tmp_path, damage):
    whole, folder = whole_and_killed(tmp_path, 4, **small(**EVERY_ROUND))
    path = folder / ("rounds.jsonl" if damage == "torn line" else "checkpoint/state.npz")
    content = path.read_bytes()
    flipped = content[:300] + bytes([content[300] ^ 1]) + content[301:]
    path.write_bytes({"torn line": content + b'{"round": 5, "cli', "cut checkpoint": content[:-9]}.get(damage, flipped))
    assert_same(fedpriv.resume(folder), whole)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("rounds.jsonl", lambda text: text + text, "is damaged"),
        ("rounds.jsonl", lambda text: b"?" + text, "is damaged"),
        ("rounds.jsonl", lambda text: text.splitlines(keepends=True)[0], "has lost lines"),
        ("rounds.jsonl", lambda text: b"", "has lost lines"),
        ("checkpoint/origin.npz", lambda text: b"", "nothing shows what this run started from"),
        ("checkpoint/origin.npz", None, "nothing shows what this run started from"),
        ("config.yaml", lambda text: text.replace(b"\nseed: 0", b""), "seed: "),
        ("config.yaml", None, "is not a run"),
    ],
)
def test_a_folder_that_cannot_show_what_it_spent_is_refused(unfinished, name, change, message):
    path = unfinished / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(UserError, match=message):
        fedpriv.resume(unfinished)


# The start of a run.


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
