"""Starts each simulator in its own environment, and has them play their rounds in turns."""

import os
import subprocess
import sys
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from peers.footprint import joint_bytes, peak_bytes
from peers.job import Job, Workload

from fedpriv.flower.relay import end_descendants

CORES = len(os.sched_getaffinity(0))
THREADS = sorted({CORES, *(2**power for power in range(CORES.bit_length()))})
TORCH = "torch==2.13.0"
PINS = {"pfl": "pfl==0.6.0", "flower": "flwr[simulation]==1.42.0", "opacus": "opacus==1.6.0"}

_TURNS = 3  # into which the scored rounds are cut


@dataclass(frozen=True)
class Entrant:
    name: str
    simulator: str = "fedpriv"
    variant: str = ""

    @property
    def uses_ray(self) -> bool:
        return self.simulator == "flower" or self.variant == "ray"


@dataclass(frozen=True)
class Outcome:
    name: str
    seconds: float
    threads: int
    accuracy: float
    peak: int


def interpreter(simulator: str, environments: Path) -> Path:
    """A peer's environment is made or brought up to its pins first. One that meets them needs no network."""
    if simulator == "fedpriv":
        return Path(sys.executable)
    python = environments / simulator / "bin" / "python"
    if not python.exists():
        print(f"Installing {PINS[simulator]} in {environments / simulator}", file=sys.stderr)
        venv.create(environments / simulator, with_pip=True, symlinks=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", TORCH, PINS[simulator]], check=True, stdout=sys.stderr)
    return python


def rounds_of(work: Workload) -> int:
    """One to warm up, the trial, and the scored ones."""
    return 1 + work.tries * len(THREADS) + work.scored


@dataclass
class Player:
    entrant: Entrant
    process: psutil.Popen
    connection: Connection
    log: Path
    peak: int = 0
    seconds: list[float] = field(default_factory=list)

    def play(self, threads: int) -> float:
        self.connection.send(threads)
        seconds = self.hear()
        self.peak = max(self.peak, peak_bytes(self.process.pid))
        return seconds

    def hear(self) -> Any:
        while not self.connection.poll(1):
            self._weigh_family()
        self._weigh_family()
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"{self.entrant.name} failed:\n{self.log.read_text()[-2000:]}") from None

    def best_threads(self, tries: int) -> int:
        self.play(CORES)
        trial = [(self.play(threads), threads) for _ in range(tries) for threads in THREADS]
        return min(trial)[1]

    def finish(self, threads: int) -> Outcome:
        self.connection.send(threads)
        peak, (accuracy, remark) = self.peak, self.hear()
        return Outcome(self.entrant.name + remark, median(self.seconds), threads, accuracy, peak)

    def _weigh_family(self) -> None:
        if self.entrant.uses_ray:
            self.peak = max(self.peak, joint_bytes(each.pid for each in (self.process, *self.process.children(True))))


@contextmanager
def seated(entrant: Entrant, python: Path, job: Job) -> Iterator[Player]:
    """Ready for round 1. Whatever it starts ends with the block."""
    (ours, theirs), log = Pipe(), job.folder / f"{entrant.simulator}-{entrant.variant}.log"
    paths = [str(Path(__file__).absolute().parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "RAY_ADDRESS": "local"}
    environment["RAY_TMPDIR"] = str(job.folder.parent)
    with theirs, log.open("wb") as output:
        command = [python, "-P", "-m", f"peers.{entrant.simulator}_rounds", str(theirs.fileno())]
        process = psutil.Popen(command, env=environment, pass_fds=[theirs.fileno()], stdout=output, stderr=output)
    with ours, process:
        try:
            ours.send(job)
            (player := Player(entrant, process, ours, log)).hear()
            yield player
        finally:
            process.suspend()
            end_descendants(process)
            process.kill()


def sitting(players: Sequence[Player], work: Workload) -> list[Outcome]:
    """One computes at a time, and they alternate, so that a drift in the machine's speed falls on all."""
    best = [player.best_threads(work.tries) for player in players]
    for turn in range(_TURNS):
        for player, threads in zip(players, best, strict=True):
            player.seconds += [player.play(threads) for _ in range(turn, work.scored, _TURNS)]
    return [player.finish(threads) for player, threads in zip(players, best, strict=True)]
