import shutil

import numpy as np
import pytest

import fedpriv
from fedpriv import UserError
from fedpriv.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run that read its updates live and recorded them too, beside its data."""
    folder, generator = tmp_path_factory.mktemp("replay"), np.random.default_rng(0)
    for name in ("data", "other"):
        x, y = generator.integers(256, size=(50, 8, 8), dtype=np.uint8), np.arange(50) % 5
        np.savez(folder / name, x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    fedpriv.run(
        data=fedpriv.Npz(path=str(folder / "data.npz")),
        clients=20,
        rounds=3,
        privacy=fedpriv.Central(),
        server=fedpriv.Readout(victims=(4, 6), rounds=(1, 3)),
        record=fedpriv.Record(clients=(4, 6), rounds=(1, 3)),
        seed=0,
        out=folder / "run",
    )
    return folder


def test_a_replay_finds_what_the_live_attack_found(folder, tmp_path):
    (live,), (later,) = (
        fedpriv.load(folder / "run").runs,
        fedpriv.attack(folder / "run", server="readout", out=tmp_path).runs,
    )
    assert later.summary.attacks == live.summary.attacks
    assert later.summary.privacy == live.summary.privacy
    assert later.summary.attacks["readout"]["exact_recall"] == 1
    assert np.array_equal(later.attack("readout")["recovered"], live.attack("readout")["recovered"])


def test_the_command_attacks_one_round_and_client_and_changes_no_file(folder):
    before = {path: path.read_bytes() for path in (folder / "run").rglob("*.*")}
    assert main(["attack", str(folder / "run"), "server.rounds=3", "server.victims=[6]"]) == 0
    (replay,) = (folder / "run/replays").iterdir()
    pictures = fedpriv.load(replay).runs[0].attack("inversion")
    assert (set(pictures["round"]), set(pictures["client"])) == ({3}, {6})
    assert pictures["recovered"] == pytest.approx(pictures["original"], abs=0.5 / 255)
    assert all(path.read_bytes() == content for path, content in before.items())


def test_the_data_may_move_but_not_change(folder, tmp_path):
    moved = shutil.copy(folder / "data.npz", tmp_path)
    result = fedpriv.attack(folder / "run", server="readout", out=tmp_path / "out", **{"data.path": moved})
    assert result.summary.attacks["readout"]["records"] == 8
    with pytest.raises(UserError, match="not the records that the run trained on"):
        fedpriv.attack(folder / "run", **{"data.path": folder / "other.npz"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"server.rounds": [2]}, "round 2 was not recorded. Choose from 1, 3"),
        ({"server.victims": [5]}, "client 5 was not recorded. Choose from 4, 6"),
        ({"server.victims": 3}, "but 2 clients were recorded"),
        ({"server": "imprint"}, "must be there during training"),
        ({"server": "honest"}, "cannot use recorded updates"),
        ({"rounds": 5}, "a finished run cannot change"),
    ],
)
def test_an_attack_that_cannot_apply_says_why(folder, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        fedpriv.attack(folder / "run", out=tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("damage", "message"), [("missing", "recorded no updates"), ("cut short", "damaged")])
def test_a_run_without_a_whole_recording_says_so(folder, tmp_path, damage, message):
    recording = shutil.copytree(folder / "run", tmp_path / "run") / "updates.safetensors"
    recording.unlink() if damage == "missing" else recording.write_bytes(recording.read_bytes()[:-100])
    with pytest.raises(UserError, match=message):
        fedpriv.attack(tmp_path / "run")
