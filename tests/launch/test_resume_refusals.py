"""A run whose settings, data, code or files have changed goes on as it was, or is refused."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from federations import small
from stops import CENTRAL, EVERY_ROUND, ROUNDS, Stop, assert_same, files_of, stopped, whole_and_killed

import fedpriv
from fedpriv import UserError
from fedpriv.experiment.running import state
from fedpriv.experiment.running.origin import Origin
from fedpriv.federation.coordinator import Coordinator


@pytest.fixture(scope="module")
def _unfinished(tmp_path_factory):
    return stopped(tmp_path_factory.mktemp("unfinished"), 5, **small(**EVERY_ROUND, privacy=CENTRAL))


@pytest.fixture
def unfinished(_unfinished, tmp_path):
    return shutil.copytree(_unfinished, tmp_path / "run")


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


def test_a_run_stays_on_its_device(unfinished):
    path = unfinished / "checkpoint/origin.npz"
    origin = Origin.read(path)
    replace(origin, device="cuda").write(path)
    with pytest.raises(UserError, match="began on cuda, and cpu rounds differently"):
        fedpriv.resume(unfinished, device="cpu")
    origin.write(path)
    assert fedpriv.resume(unfinished, device="cpu").summary.rounds == ROUNDS
