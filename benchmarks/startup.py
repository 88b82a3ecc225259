"""How soon the command answers, and what workers save a scenario or a sweep. Each figure is of a new process.

python benchmarks/startup.py [--only PATTERN] [--times 3]
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SMALL = "run model=linear rounds=5 cohort=20"
PRIVATE = f"{SMALL} privacy.epsilon=2 privacy"
COMMANDS = (
    "--help",
    "list",
    SMALL,
    *(f"{PRIVATE}={placement}" for placement in ("central", "local", "distributed")),
    f"{PRIVATE}=distributed privacy.unit=instance algorithm.batch_size=10",
)
SWEEPS = (
    f"{SMALL} repeats=2",
    "run -m privacy=central privacy.epsilon=1,2,4,8 seed=1,2 cohort=20",
    "run scenario=dp_placement",
    "run scenario=placement_under_attack",
)


def timed(command: str) -> tuple[float | None, float]:
    """The seconds until the first line of a single run's `rounds.jsonl`, and until the exit."""
    with tempfile.TemporaryDirectory() as folder:
        rounds, first = Path(folder, "rounds.jsonl"), None
        arguments = [sys.executable, "-m", "fedpriv", *command.split(), *[f"out={folder}"] * command.startswith("run")]
        began = time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            while first is None and process.poll() is None:
                time.sleep(0.01)
                if rounds.exists() and rounds.stat().st_size:
                    first = time.perf_counter() - began
            if process.wait():
                sys.exit(f"fedpriv {command} failed:\n{process.communicate()[1]}")
        return first, time.perf_counter() - began


def medians(command: str, times: int) -> list[str]:
    columns = zip(*(timed(command) for _ in range(times)), strict=True)
    return ["" if None in column else f"{statistics.median(column):.2f} s" for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the commands that match this regular expression")
    parser.add_argument("--times", type=int, default=3, help="the median of so many")
    options = parser.parse_args()
    print("| fedpriv | round 1 is written | exit |\n| --- | --- | --- |")
    for command in (*COMMANDS, *(sweep + cap for sweep in SWEEPS for cap in (" workers=1", ""))):
        if re.search(options.only, command):
            print(f"| `{command}` | {' | '.join(medians(command, options.times))} |", flush=True)


if __name__ == "__main__":
    main()
