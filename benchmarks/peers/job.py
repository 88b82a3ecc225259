"""What `benchmarks/speed.py` asks of a simulator, and how the simulator's script takes its turns.

Each script runs in a process and an environment of its own, so this needs only torch and NumPy.
"""

import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from peers.networks import NETWORKS
from torch import Tensor, nn


@dataclass(frozen=True)
class Workload:
    """Each client of a cohort of fixed size makes one pass over its records."""

    data: str
    model: str
    clients: int
    records: int  # of each client
    cohort: int
    batch: int | None = 10  # None is FedSGD
    local_dp: bool = False  # DP-SGD on each client, in place of user-level central DP
    lr: float = 0.1
    clip: float = 1.0  # of a client's change in the weights, or under local DP of a record's gradient
    noise: float = 1.0
    tries: int = 2  # rounds at each thread count
    scored: int = 9  # rounds at the best


@dataclass(frozen=True)
class Job:
    work: Workload
    variant: str
    rounds: int
    cores: int
    classes: int
    folder: Path  # with the records

    def model(self) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return NETWORKS[self.work.model](self.classes)

    def records(self, part: str) -> tuple[Tensor, Tensor]:
        x, y = (torch.from_numpy(np.load(self.folder / f"{name}_{part}.npy")) for name in "xy")
        return x, y

    def rows(self, client: int) -> slice:
        return slice(client * self.work.records, (client + 1) * self.work.records)

    def accuracy(self, model: nn.Module) -> float:
        x, y = self.records("test")
        with torch.no_grad():
            guesses = torch.cat([model.eval()(batch).argmax(1) for batch in x.split(250)])
        return float((guesses == y).float().mean())


class Turns:
    """A script calls `wait` before round 1 and after every round, and then `finish`."""

    def __init__(self) -> None:
        self._referee = Connection(int(sys.argv[1]))
        self.job: Job = self._referee.recv()
        self._began = time.perf_counter()

    def wait(self, seconds: float | None = None) -> None:
        """Report the round that has ended, and sleep until the next is due."""
        self._referee.send(seconds or time.perf_counter() - self._began)
        torch.set_num_threads(self._referee.recv())
        self._began = time.perf_counter()

    def finish(self, accuracy: float, remark: str = "") -> None:
        self._referee.send((accuracy, remark))
