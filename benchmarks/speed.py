"""fedpriv beside pfl-research, Opacus and Flower in one sitting: speed, accuracy and peak memory, as a Markdown table.

    python benchmarks/speed.py --mnist FOLDER --cifar PATH --text SCRIPT [ROW ...]

Each peer is installed in an environment of its own. All get the same model, records, clip and noise. Each warms up,
tries each thread count, and then plays its scored rounds at the best. It needs Linux. Run nothing else meanwhile.
"""

import argparse
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from peers.job import Job, Workload
from peers.referee import CORES, Entrant, Outcome, interpreter, rounds_of, seated, sitting
from platformdirs import user_cache_path

import fedpriv
from fedpriv.data import Dataset

WORKLOADS = {
    "fedsgd-mlp": Workload("mnist", "mlp", clients=6000, records=10, cohort=200, batch=None),
    "fedavg-mlp": Workload("mnist", "mlp", clients=1000, records=60, cohort=50),
    "fedavg-cnn": Workload("mnist", "cnn", clients=1000, records=60, cohort=50),
    "fedavg-cifar": Workload("cifar", "cifar_cnn", clients=120, records=50, cohort=50, tries=1, scored=6),
    "dpsgd-mlp": Workload("mnist", "mlp", 10, 6000, cohort=10, batch=250, local_dp=True, scored=6),
    "dpsgd-cnn": Workload("mnist", "cnn", 10, 6000, cohort=10, batch=250, local_dp=True, tries=1, scored=3),
    "resnet": Workload("cifar", "resnet", clients=200, records=30, cohort=50, scored=6),
    "lstm": Workload("text", "lstm", clients=500, records=30, cohort=50, lr=1.0),
    "transformer": Workload("text", "transformer", clients=500, records=30, cohort=50, scored=6),
}
OURS, PFL, OPACUS = Entrant("fedpriv"), Entrant("pfl-research", "pfl"), Entrant("Opacus", "opacus")
UNEQUAL, FORWARD = Entrant("Dirichlet clients", variant="unequal"), Entrant("own `forward`", variant="forward")
SUMMED = Entrant("with a secure sum", variant="summed")
ON_RAY, FLOWER = Entrant("`runtime=flower`", variant="ray"), Entrant("Flower", "flower")


@dataclass(frozen=True)
class Row:
    workload: str
    ours: Entrant
    other: Entrant

    @property
    def name(self) -> str:
        return f"{self.workload}-{self.ours.variant}".rstrip("-")


ROWS = [
    *(Row(name, OURS, OPACUS if work.local_dp else PFL) for name, work in WORKLOADS.items()),
    *(Row(name, UNEQUAL, OURS) for name in ("fedsgd-mlp", "fedavg-mlp", "fedavg-cnn", "fedavg-cifar")),
    *(Row(name, FORWARD, OURS) for name in ("fedavg-mlp", "fedavg-cnn")),
    Row("fedavg-mlp", SUMMED, PFL),
    *(Row(name, ON_RAY, FLOWER) for name in ("fedsgd-mlp", "fedavg-mlp", "fedavg-cnn")),
]
HEADER = ["row", "what", "beside", "seconds a round", "speed-up", "accuracy", "peak MB", "threads"]


@cache
def load(data: str, path: Path) -> Dataset:
    cifar = fedpriv.Npz if path.suffix == ".npz" else fedpriv.Cifar10
    return {"mnist": fedpriv.Mnist, "cifar": cifar, "text": fedpriv.Text}[data](path=str(path)).load()


def shrunk(work: Workload, scale: float) -> Workload:
    """Central noise shrinks with the cohort, or the training would diverge."""
    clients, cohort = (max(1, round(scale * count)) for count in (work.clients, work.cohort))
    noise = work.noise if work.local_dp else work.noise * cohort / work.cohort
    return replace(work, clients=clients, cohort=cohort, noise=noise)


def lay_out(dataset: Dataset, work: Workload, folder: Path) -> None:
    """A random choice of as many records as the clients hold. CIFAR-10's networks are slow to test, so on fewer."""
    generator, tests = fedpriv.Key.from_seed(0).generator(), 2000 if work.data == "cifar" else None
    train = dataset.train.take(generator.choice(len(dataset.train), work.clients * work.records, replace=False))
    test = dataset.test.take(generator.permutation(len(dataset.test))[:tests])
    for part, records in (("train", train), ("test", test)):
        np.save(folder / f"x_{part}.npy", records.x.numpy())
        np.save(folder / f"y_{part}.npy", records.y.numpy())
    (folder / "space.pickle").write_bytes(pickle.dumps(dataset.space))


def sittings(rows: list[Row]) -> Iterator[list[Entrant]]:
    """An idle Ray still computes, so whoever uses one sits alone."""
    entrants = dict.fromkeys(entrant for row in rows for entrant in (row.ours, row.other))
    yield [entrant for entrant in entrants if not entrant.uses_ray]
    yield from ([entrant] for entrant in entrants if entrant.uses_ray)


def measure(rows: list[Row], work: Workload, dataset: Dataset, pythons: dict[str, Path]) -> dict[Entrant, Outcome]:
    outcomes = {}
    with TemporaryDirectory(dir="/tmp") as scratch:  # TMPDIR is often too long for the paths of Ray's sockets
        (folder := Path(scratch, "job")).mkdir()
        lay_out(dataset, work, folder)
        job = Job(work, "", rounds_of(work), CORES, dataset.space.classes, folder)
        for entrants in sittings(rows):
            with ExitStack() as stack:
                seats = (seated(each, pythons[each.simulator], replace(job, variant=each.variant)) for each in entrants)
                outcomes |= zip(entrants, sitting([stack.enter_context(seat) for seat in seats], work), strict=True)
    return outcomes


def cells(row: Row, ours: Outcome, other: Outcome) -> list[str]:
    def both(field: str, form: str, unit: float = 1) -> str:
        return " / ".join(format(getattr(each, field) / unit, form) for each in (ours, other))

    beside = {UNEQUAL: "equal clients", FORWARD: "the built-in twin"}.get(row.ours, other.name)
    speed = both("seconds", "#.3g"), f"{other.seconds / ours.seconds:.3g}x"
    rest = both("accuracy", ".1%"), both("peak", ",.0f", 1e6), both("threads", ".0f")
    return [f"`{row.name}`", ours.name, beside, *speed, *rest]


def read_options() -> argparse.Namespace:
    names = f"The rows: {', '.join(row.name for row in ROWS)}"
    parser = argparse.ArgumentParser(description=__doc__, epilog=names)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names or patterns such as '*-ray'; by default all")
    parser.add_argument("--mnist", type=Path, help="a folder with its four files")
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 as published, or as an npz")
    parser.add_argument("--text", type=Path, help="a script for data=text, such as Tiny Shakespeare")
    parser.add_argument("--peers", type=Path, default=user_cache_path("fedpriv") / "peers", help="their environments")
    parser.add_argument("--scale", type=float, default=1, help="a share of the clients and cohort, for a quick look")
    parser.add_argument("--scored", type=int, help="rounds, in place of each workload's own number")
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.rows if not any(fnmatch(row.name, pattern) for row in ROWS)]:
        parser.error(f"no row is called {unknown[0]}. {names}")
    options.rows = [row for row in ROWS if any(fnmatch(row.name, pattern) for pattern in options.rows or "*")]
    for row in options.rows:
        if getattr(options, data := WORKLOADS[row.workload].data) is None:
            parser.error(f"{row.name} needs --{data}. Give it, or name other rows.")
    return options


def main() -> None:
    options, failures = read_options(), 0
    simulators = {entrant.simulator for row in options.rows for entrant in (row.ours, row.other)}
    pythons = {simulator: interpreter(simulator, options.peers.absolute()) for simulator in simulators}
    print("|", " | ".join(HEADER), "|\n|" + " --- |" * len(HEADER), flush=True)
    for name, work in WORKLOADS.items():
        if not (rows := [row for row in options.rows if row.workload == name]):
            continue
        work = replace(shrunk(work, options.scale), scored=options.scored or work.scored)
        try:
            outcomes = measure(rows, work, load(work.data, getattr(options, work.data)), pythons)
        except ChildProcessError as error:  # the other workloads are still worth having
            print(f"{name}: {error}", file=sys.stderr)
            failures += 1
            continue
        for row in rows:
            print("|", " | ".join(cells(row, outcomes[row.ours], outcomes[row.other])), "|", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
