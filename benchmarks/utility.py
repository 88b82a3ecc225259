"""Test accuracy of the recipes under instance-level central DP, beside the published figures.

    python benchmarks/utility.py [--mnist FOLDER] [--fashion FOLDER] [--cifar10 PATH] [key=value ...]

It runs the scenario `dp_utility_NAME` for each data set given. To tune, add data.validation=0.2.
"""

import argparse
import tempfile
from collections.abc import Iterator
from typing import Any

import fedpriv
from fedpriv.cli.overrides import parse
from fedpriv.experiment.scenario import read_scenario

NAMES = ("mnist", "fashion", "cifar10")


def rows(name: str, path: str, overrides: dict[str, Any]) -> Iterator[str]:
    settings = {"scenario": f"dp_utility_{name}", "data.path": path, "eval_every": 0, "seed": 0} | overrides
    remarks = read_scenario(settings).remarks
    with tempfile.TemporaryDirectory() as out:
        table = fedpriv.run(**settings, out=out).table
    for arm, runs in table.groupby("arm", sort=False):
        worst = runs[["epsilon", "noise_multiplier"]].astype(float).max()
        each = ", ".join(f"{accuracy:.2%}" for accuracy in runs.accuracy)
        seconds = (runs.round_seconds * runs.rounds).median()
        yield (
            f"| {name} | {arm} | {worst.epsilon:.3f} | {worst.noise_multiplier:.2f} | {runs.accuracy.mean():.2%} "
            f"| {each} | {seconds:.0f} | {remarks[arm]} |"
        ).replace(" nan ", " ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in NAMES:
        parser.add_argument(f"--{name}", metavar="PATH")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = vars(parser.parse_args())
    chosen = [name for name in NAMES if arguments[name]]
    if not chosen:
        parser.error("give the path of at least one data set")
    print("| data | arm | epsilon | noise | mean accuracy | each seed | seconds | published |\n" + "| --- " * 8 + "|")
    for name in chosen:
        for row in rows(name, arguments[name], parse(arguments["overrides"])):
            print(row, flush=True)


if __name__ == "__main__":
    main()
