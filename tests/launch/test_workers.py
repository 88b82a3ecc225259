"""Runs that go side by side are those that would have gone one after another."""

import multiprocessing
import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from federations import Blobs, Spy, small
from stops import Stop, assert_same

import fedpriv
from fedpriv.cli import main
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.crew import Crew
from fedpriv.experiment.running.workers import WorkerError, can_fork, side_by_side, threads
from fedpriv.results.files import held

pytestmark = pytest.mark.skipif(not can_fork(), reason="no workers here")

NOISY = {"name": "central", "noise_multiplier": 1}
ARMS = {"one": {"privacy": NOISY}, "twin": {"privacy": NOISY}, "attacked": {"server": "readout"}}
NEVER_ENDING = """
import fedpriv, torch
fedpriv.run(model=lambda: torch.nn.Linear(8, 3), data=fedpriv.Npz(path="data.npz"), clients=2, rounds=10**6,
            repeats=2, workers=2, out="out")
"""


@pytest.fixture(autouse=True)
def leaving_no_child():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


def done_by_workers(*tasks):
    results = []
    side_by_side(tasks, 2, Progress(), results.append)
    return results


def test_workers_give_the_runs_of_one_process(tmp_path):
    settings = small(arms=ARMS, repeats=2, loss=lambda out, y: torch.nn.CrossEntropyLoss(reduction="none")(out, y))
    progress, labels, lines = Progress(), [], []
    progress.start, progress.round = lambda label, rounds: labels.append(label), lines.append
    result = fedpriv.run(**settings, workers=2, progress=progress, out=tmp_path / "side by side")
    assert_same(result, fedpriv.run(**settings, workers=1, out=tmp_path / "in turn"))
    assert sorted(labels) == sorted(f"{arm} {repeat}" for arm in ARMS for repeat in (0, 1))
    assert len({line.checksum for line in lines}) == len(lines) == 18  # the twins share no noise either


def test_runs_that_were_stopped_side_by_side_go_on_to_the_last_bit(tmp_path):
    settings = small(arms=ARMS, rounds=12, checkpoint_seconds=0, workers=2)
    with pytest.raises(KeyboardInterrupt) as stop:
        fedpriv.run(**settings, progress=Stop(8), out=tmp_path / "broken")
    assert stop.value.__notes__ == [f"Go on with: fedpriv resume {tmp_path / 'broken'}"]
    with held(tmp_path / "broken/twin/0"), pytest.raises(fedpriv.UserError, match="being written by another run"):
        fedpriv.resume(tmp_path / "broken")
    assert_same(fedpriv.resume(tmp_path / "broken"), fedpriv.run(**settings, out=tmp_path / "whole"))


def test_the_first_error_in_order_is_raised_and_the_runs_before_it_are_kept(tmp_path):
    arms = {"slow": {"rounds": 60}, "diverging": {"algorithm.lr": 1e38}, "last": {}}
    with pytest.raises(fedpriv.RunError, match=r"Lower algorithm\.lr"):
        fedpriv.run(**{key: each for key, each in small(arms=arms).items() if key != "rounds"}, workers=2, out=tmp_path)
    assert fedpriv.load(tmp_path / "slow/0").summary.rounds == 60


def test_a_worker_computes_on_several_threads_after_its_parent_has():
    def total(progress):
        with threads(2):
            return os.getpid(), torch.ones(10**6).exp().sum().item()

    signal.alarm(60)  # it would hang
    here, there = total(None), done_by_workers(total, total)
    signal.alarm(0)
    assert len({here[0], there[0][0], there[1][0]}) == 3
    assert here[1] == there[0][1] == there[1][1]


def test_what_a_worker_prints_raises_or_dies_of_reaches_its_parent(capsys):
    class LocalError(Exception):
        pass

    def fail(progress):
        raise LocalError("mine")

    with pytest.raises(RuntimeError, match=r"LocalError\('mine'\)") as failure:
        done_by_workers(lambda progress: print("from a worker"), fail)
    assert "in fail" in str(failure.value.__cause__)
    assert capsys.readouterr().out == "from a worker\n"
    with pytest.raises(WorkerError, match=r"status -9.*lower `workers`"):
        done_by_workers(lambda progress: signal.raise_signal(signal.SIGKILL), lambda progress: signal.pause())


@pytest.mark.parametrize(
    ("settings", "tasks", "cores", "expected"),
    [
        ({}, 7, 4, (4, 1)),
        ({}, 2, 8, (2, 4)),
        ({}, 1, 8, (1, 8)),
        ({}, 7, 1, (1, 1)),
        ({}, 99, 16, (8, 1)),  # the machine has 8
        ({"workers": 2}, 7, 8, (2, 4)),
        ({"model": lambda: None, "parties": {"thief": {"server": "readout"}}}, 7, 4, (4, 1)),
        ({"server": Spy()}, 7, 4, (1, 4)),
        ({"parties": {"mine": {"server": Spy()}}}, 7, 4, (1, 4)),
        ({"server": Spy(), "workers": 2}, 7, 4, (2, 2)),
        ({"runtime": "flower", "workers": 2}, 7, 4, (1, 4)),
        ({"device": "cuda", "workers": 2}, 7, 4, (1, 4)),
    ],
)
def test_the_cores_are_shared_out(settings, tasks, cores, expected, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    scenario = read_scenario(settings)
    assert Crew.of(tasks, scenario.workers, [*scenario.arms.values()]) == Crew(*expected)


@pytest.mark.parametrize(("settings", "here"), [({}, 6), ({"repeats": 4}, 0), ({"server": "readout"}, 0)])
def test_a_few_tiny_runs_are_not_worth_a_fork(settings, here, tmp_path, monkeypatch, played):
    monkeypatch.setattr(Crew, "of", lambda *_: Crew(2, 1))
    fedpriv.run(**small(repeats=2) | settings, out=tmp_path)
    assert len(played) == here


def test_runs_that_began_with_more_threads_get_fewer_workers():
    assert [Crew(4, 1).fitting([1, most]).workers for most in (1, 2, 4, 8)] == [4, 2, 1, 1]


@dataclass(frozen=True)
class Counted(Blobs):
    def load(self):
        with Path("loads").open("a") as file:
            file.write("x")
        return super().load()


class Plain:
    """No dataclass, so two of them are never equal."""

    def __init__(self, records: int = 120):
        self.load = replace(Counted(), records=records).load


@pytest.mark.parametrize("kind", [Counted, Plain])
def test_a_sweep_loads_its_data_once_and_one_failure_stops_no_other_job(kind, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "counting", sys.modules[__name__])
    sweep = ["run", "-m", f"data._target_=counting.{kind.__name__}", "clients=6", "rounds=2", "seed=0", "cohort=2,7,3"]
    for workers in (1, 2):
        assert main([*sweep, f"workers={workers}", f"out={workers}"]) == 2
        printed = capsys.readouterr()
        assert "error: Job 1: cohort: 7 a round" in printed.err
        assert printed.out.index("0/report.html") < printed.out.index("2/report.html")
        assert Path("loads").read_text() == "x" * workers
    assert_same(fedpriv.load("1/2"), fedpriv.load("2/2"))
    fedpriv.budget(data={"_target_": f"counting.{kind.__name__}"}, privacy=NOISY, arms={"one": {}, "two": {}})
    assert Path("loads").read_text() == "xxx"


def test_a_script_needs_no_guard_and_its_workers_die_with_it(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).normal(size=(60, 8)), y=np.arange(60) % 3)
    (tmp_path / "script.py").write_text(NEVER_ENDING)
    with psutil.Popen([sys.executable, "script.py"], cwd=tmp_path) as parent:
        try:
            while len(list(tmp_path.glob("out/run/*/rounds.jsonl"))) < 2:
                with pytest.raises(psutil.TimeoutExpired):
                    parent.wait(0.05)
            workers = parent.children()
        finally:
            parent.kill()
    assert len(workers) == 2
    assert_ended(workers)


def assert_ended(processes):
    for _ in range(200):
        alive = psutil.wait_procs(processes, 0.05)[1]
        if not (processes := [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]):
            return
    for each in processes:
        each.kill()
    pytest.fail("a worker outlived its parent")
