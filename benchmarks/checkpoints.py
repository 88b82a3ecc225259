"""What being resumable costs a run: python benchmarks/checkpoints.py"""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import fedpriv
from fedpriv.experiment import training
from fedpriv.experiment.journal import Journal
from fedpriv.experiment.origin import Origin
from fedpriv.results import files

SETTINGS = {"clients": 1000, "cohort": 100, "rounds": 50, "privacy": "central", "privacy.noise_multiplier": 1}
SPENT: defaultdict[str, list[float]] = defaultdict(list)


def timed(owner: object, name: str, label: str) -> None:
    function = getattr(owner, name)

    def call(*arguments: Any) -> Any:
        began = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            SPENT[label].append(time.perf_counter() - began)

    setattr(owner, name, call)


def main() -> None:
    timed(training, "_checksum", "checksum")
    timed(Origin, "of", "origin")
    timed(files, "sync", "sync")
    timed(Journal, "_save", "checkpoint")
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        for number, extra in enumerate([{"rounds": 1}, {}, {"checkpoint_seconds": 0}]):  # the first warms up
            SPENT.clear()
            began = time.perf_counter()
            summary = fedpriv.run(**SETTINGS | extra, seed=0, out=Path(scratch) / str(number)).summary
            if number:
                print(f"{extra or 'defaults'}: {time.perf_counter() - began:.2f} s in all,", end=" ")
                print(f"{summary.federation.parameters:,} parameters, {summary.round_seconds * 1e3:.1f} ms a round")
                for label, times in SPENT.items():
                    print(f"  {label}: {len(times)} x {statistics.median(times) * 1e3:.2f} ms, {sum(times):.3f} s")


if __name__ == "__main__":
    main()
