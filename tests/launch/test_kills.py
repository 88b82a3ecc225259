"""Kills, Ctrl-C and full disks, and `fedpriv resume` after them."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from stops import assert_same, files_of

import fedpriv
from fedpriv.cli import bar, main
from fedpriv.results import files

RUN = ["data=npz", "data.path=data.npz", "clients=6", "model=linear", "algorithm.optimizer=adam", "seed=0"]
RUN += ["privacy=central", "privacy.noise_multiplier=1", "eval_every=0"]
SHORT = [*RUN, "rounds=4", "checkpoint_seconds=0"]
WAITING = """
import sys, time
from fedpriv.cli import bar, main
bar.Bar.stage = lambda *_: time.sleep(100)  # so that it cannot finish first
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def beside_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = np.random.default_rng(0).normal(size=(36, 3)), np.arange(36) % 2
    np.savez("data.npz", x_train=x[:24], y_train=y[:24], x_test=x[24:], y_test=y[24:])


def assert_resumed(broken, whole="whole"):
    assert main(["resume", str(broken)]) == 0
    assert_same(fedpriv.load(broken), fedpriv.load(whole))


def test_a_killed_process_is_resumed(tmp_path, capsys):
    settings, rounds = [*RUN, "rounds=40", "checkpoint_seconds=0"], tmp_path / "broken/rounds.jsonl"
    child = subprocess.Popen([sys.executable, "-c", WAITING, "run", *settings, "out=broken"])
    try:
        lines = random.Random(0).randint(5, 30)
        while not rounds.exists() or rounds.read_bytes().count(b"\n") < lines:
            assert child.poll() is None
            time.sleep(0.01)
        child.send_signal(signal.SIGSTOP)
        assert main(["resume", "broken"]) == 2
        assert "being written by another run" in capsys.readouterr().err
    finally:
        child.kill()
        child.wait()
    assert main(["run", *settings, "out=whole"]) == 0
    assert_resumed("broken")
    assert "Going on from the checkpoint" in capsys.readouterr().err


def test_a_kill_in_the_middle_of_any_write_loses_nothing(tmp_path, monkeypatch):
    settings, moments, sync = [*SHORT, "server=readout", "record.rounds=1"], [], files.sync

    def copy_and_sync(path):
        if path.is_file():
            moments.append(shutil.copytree("whole", tmp_path / f"moment {len(moments)}"))
            for draft in moments[-1].rglob(".draft-*"):
                draft.write_bytes(draft.read_bytes()[:20])
        sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", copy_and_sync)
        assert main(["run", *settings, "out=whole"]) == 0
    assert len(moments) > 10
    assert main(["run", *settings, f"out={moments[0]}"]) == 0  # it had not even its settings, so it counts as empty
    for moment in moments[1:]:
        assert_resumed(moment)


@pytest.mark.parametrize("name", ["next.npz", "model.safetensors"])
def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, monkeypatch, capsys, name):
    def sync(path):
        if path.name.endswith(name) and (tmp_path / "broken/checkpoint/state.npz").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", sync)
        assert main(["run", *SHORT, "out=broken"]) == 1
    assert capsys.readouterr().err.endswith(f"{name} (No space left on device). Go on with: fedpriv resume broken\n")
    assert not list(tmp_path.rglob(".draft-*"))
    assert main(["run", *SHORT, "out=whole"]) == 0
    assert_resumed("broken")
    assert "Going on from the checkpoint" in capsys.readouterr().err


def test_a_sweep_goes_on_with_its_broken_job_and_then_the_others(tmp_path, monkeypatch, capsys):
    sweep, left = ["run", "-m", *SHORT, "algorithm.lr=0.1,0.2,0.3"], iter(range(7, 0, -1))
    with monkeypatch.context() as patch:
        patch.setattr(bar.Bar, "round", lambda *_: next(left) > 1 or signal.raise_signal(signal.SIGTERM))
        assert main([*sweep, "out=broken"]) == 130
    assert capsys.readouterr().err.endswith(f"Interrupted. Go on with: fedpriv resume {tmp_path / 'broken'}\n")
    first = files_of(tmp_path / "broken/0")
    assert main(["resume", "broken", "rounds=9"]) == 2
    assert main(["resume", "broken"]) == main([*sweep, "out=whole"]) == 0
    assert files_of(tmp_path / "broken/0") == first
    for job in range(3):
        assert_same(fedpriv.load(f"broken/{job}"), fedpriv.load(f"whole/{job}"))
