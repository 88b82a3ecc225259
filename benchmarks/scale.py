"""Time and memory as the population, the cohort and the rounds grow, up to 5,000 of a million clients.

    python benchmarks/scale.py [key=value ...]

Each case is a fresh process that trains `mlp` by FedAvg under user-level central DP, on the same random records.
The arguments replace those settings. It needs Linux.
"""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
import torch
from peers.footprint import forget_peak, peak_bytes

import fedpriv
from fedpriv.cli.overrides import parse
from fedpriv.data import Dataset, Records
from fedpriv.experiment.progress import Progress
from fedpriv.results.summary import RoundLine
from fedpriv.space import Space

MILLION, RECORDS, FEATURES, CLASSES, TEST_RECORDS = 10**6, 4, 32, 10, 2000
DATA_BYTES = (MILLION * RECORDS + TEST_RECORDS) * (4 * FEATURES + 8)
EARLY, LATE = 5, 500  # the rounds after which memory is read
CASES = [  # clients, cohort and rounds
    (10_000, 100, 100),
    (MILLION, 100, LATE),
    (MILLION, 1000, 30),
    (10_000, 5000, 15),
    (MILLION, 5000, 15),
]
SETTINGS = {
    **{"partition.records": RECORDS, "model": "mlp", "algorithm": "fedavg", "algorithm.batch_size": 2},
    **{"privacy": "central", "privacy.noise_multiplier": 1.0, "eval_every": 0, "seed": 0},
}


@dataclass(frozen=True)
class RandomTable:
    """Made with no temporary copy, whose peak would hide the run's."""

    def load(self) -> Dataset:
        generator = fedpriv.Key.from_seed(0).generator()
        inputs = (generator.random((count, FEATURES), np.float32) for count in (MILLION * RECORDS, TEST_RECORDS))
        parts = (Records(x, x[:, :CLASSES].argmax(1)) for x in map(torch.from_numpy, inputs))
        return Dataset(Space((FEATURES,), CLASSES), *parts)


@dataclass
class Watch(Progress):
    ends: list[float] = field(default_factory=list)
    clients: list[int] = field(default_factory=list)
    peaks: dict[int, int] = field(default_factory=dict)  # by round, each since the one before

    def round(self, line: RoundLine) -> None:
        self.ends.append(time.perf_counter())
        self.clients.append(line.clients)
        if line.round in (1, EARLY, LATE):
            self.peaks[line.round] = peak_bytes()
            forget_peak()


def measure(clients: int, cohort: int, rounds: int, given: dict[str, Any]) -> list[str]:
    watch, began = Watch(), time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        sizes = {"clients": clients, "cohort": cohort, "rounds": rounds + 1}  # the last holds an evaluation
        fedpriv.run(data=RandomTable(), out=out, progress=watch, **SETTINGS | sizes | given)
    before, after = watch.ends[0] - began, time.perf_counter() - watch.ends[-1]
    seconds = np.diff(watch.ends)[:-1]
    peaks = watch.peaks.get(EARLY), watch.peaks.get(LATE), max(*watch.peaks.values(), peak_bytes())
    return [
        *(f"{clients:,}", f"{cohort:,}", f"{1e3 * median(seconds):.1f}"),
        *(f"{1e6 * median(seconds / watch.clients[1:-1]):.0f}", f"{before:.1f}", f"{after:.1f}"),
        *(f"{(peak - DATA_BYTES) / 1e6:.0f}" if peak else "" for peak in peaks),
    ]


def main() -> None:
    given = parse(sys.argv[1:])
    times = ["ms a round", "µs a client", "s to the end of round 1", "s after the last round"]
    memory = [f"MB in rounds 2 to {EARLY}", f"MB in rounds {EARLY + 1} to {LATE}", "MB, whole run"]
    header = ["clients", "cohort", *times, *memory]
    print("|", " | ".join(header), "|\n|" + " --- |" * len(header))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for case in CASES:
            print("|", " | ".join(fresh.submit(measure, *case, given).result()), "|", flush=True)
    print(f"\nMemory is the peak, less {DATA_BYTES / 1e6:.0f} MB of records.")


if __name__ == "__main__":
    main()
