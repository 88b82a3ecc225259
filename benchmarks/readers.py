"""How long data takes to load.

    python benchmarks/readers.py [IMAGE_FOLDER]

Without a folder it times made-up tables of several sizes, to show how time and memory grow.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedpriv.data import Csv, DataChoice, ImageFolder

SIZES = ((50_000, 20), (100_000, 20), (400_000, 20), (10_000, 800))


def write_table(path: Path, rows: int, columns: int) -> None:
    """Half of the columns hold measurements, and half hold ten categories."""
    rng, words = np.random.default_rng(0), np.array([f"kind {number}" for number in range(10)])
    made = [rng.choice(words, rows) if at % 2 else rng.normal(size=rows).round(4) for at in range(columns)]
    csv.write_csv(pa.table(made, [f"c{at}" for at in range(columns)]), path)


def measure(name: str, choice: DataChoice) -> None:
    started = time.perf_counter()
    summary = choice.load().notes[0]
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{name}: {seconds:.1f} s, peak so far {peak:.2f} GiB. {summary}", flush=True)


def main() -> None:
    if len(sys.argv) > 1:
        measure(sys.argv[1], ImageFolder(path=sys.argv[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for rows, columns in SIZES:
            write_table(path := Path(folder) / "table.csv", rows, columns)
            measure(f"{rows:,} x {columns}", Csv(path=str(path), label="c1"))


if __name__ == "__main__":
    main()
