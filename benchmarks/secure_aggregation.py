"""Secure aggregation's speed, and distributed DP's accuracy beside central DP at equal noise.

    python benchmarks/secure_aggregation.py protocol [--flower] [--dropouts 0.3]
    python benchmarks/secure_aggregation.py accuracy MNIST_FOLDER

Run nothing else while the first takes its times.
"""

import argparse
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import fedpriv
from fedpriv.data import Dataset
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.running.training import train
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World
from fedpriv.results import Summary
from fedpriv.secagg.graph import degree_and_threshold


def played(dataset: Dataset, **settings: Any) -> tuple[Summary, list[float]]:
    """Also each round's seconds."""
    config, seconds = read_scenario({"seed": 0, "eval_every": 0} | settings).config("run", 0), list[float]()
    _, summary = train(set_up(World(config, dataset)), lambda line: seconds.append(line.seconds))
    return summary, seconds


def protocol(options: argparse.Namespace) -> None:
    """100 clients and 100,180 parameters. Our times include training, and Flower's do not."""
    data, tolerance = fedpriv.Mnist5k().load(), fedpriv.Tolerance(dropouts=options.dropouts)
    neighbors, threshold = degree_and_threshold(100, tolerance)
    print(f"{neighbors} neighbors, threshold {threshold}")
    settings = {"clients": 100, "rounds": 3, "model.hidden": [126], "tolerance": tolerance}
    for nodes in (1, 100):
        summary, seconds = played(data, secure_aggregation="protocol", nodes=nodes, **settings)
        print(f"fedpriv, {nodes} nodes: {median(seconds):.2f} s", flush=True)
    if options.flower:
        from peers import flower_secagg

        theirs = flower_secagg.seconds(100, summary.federation.parameters, neighbors, threshold)
        print(f"Flower, 100 nodes: {theirs:.1f} s")


def accuracy(options: argparse.Namespace) -> None:
    """All arms share their cohorts, rate, clip and noise multiplier."""
    data, noise = fedpriv.Mnist(path=str(options.mnist)).load(), {"noise_multiplier": 4.0}
    settings = {"clients": 6000, "cohort": 300, "rounds": 100, "model": "linear", "algorithm.lr": 1.0}
    arms = {
        "central": fedpriv.Central(**noise, cohorts="public"),
        "16 bits, Skellam": fedpriv.Distributed(**noise, bits=16),
        "16 bits, discrete Gaussian": fedpriv.Distributed(**noise, bits=16, noise="discrete_gaussian"),
    }
    for name, privacy in arms.items():
        runs = [played(data, privacy=privacy, seed=seed, **settings)[0] for seed in range(options.repeats)]
        scores, wrapped = [100 * run.quality for run in runs], sum(run.events.get("wrapped", 0) for run in runs)
        error = stdev(scores) / len(scores) ** 0.5
        print(f"{name}: {fmean(scores):.2f}% ± {error:.2f}, epsilon {runs[0].privacy.epsilon:.3f}, {wrapped} wrapped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {part.__name__: part for part in (protocol, accuracy)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("mnist", type=Path, nargs="?")
    parser.add_argument("--flower", action="store_true", help="also time Flower's SecAgg+")
    parser.add_argument("--dropouts", type=float, default=0.0, help="the tolerance, which sets the neighbors")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if options.part == "accuracy" and not options.mnist:
        parser.error("accuracy needs MNIST_FOLDER")
    parts[options.part](options)


if __name__ == "__main__":
    main()
