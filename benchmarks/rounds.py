"""Seconds a round under user-level central DP, through `fedpriv run` and in pfl-research and Flower.

    python benchmarks/rounds.py MNIST_FOLDER --pfl PFL_PYTHON --flower FLOWER_PYTHON

Each peer needs an environment of its own: `pip install torch pfl`, and `pip install torch 'flwr[simulation]'`.
All three train the same model on the same records, with the same clip and noise. Run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median

import torch

import fedpriv
from fedpriv.data import Dataset
from fedpriv.rng import Key

WARM_UP = 2


@dataclass(frozen=True)
class Workload:
    model: str
    clients: int
    cohort: int
    algorithm: str = "fedavg"
    batch: int = 10
    rounds: int = 12
    lr: float = 0.1
    clip: float = 1.0  # of the change in the weights
    noise: float = 1.0


WORKLOADS = {
    "fedsgd-mlp": Workload("mlp", clients=6000, cohort=200, algorithm="fedsgd"),
    "fedavg-mlp": Workload("mlp", clients=1000, cohort=50),
    "fedavg-cnn": Workload("cnn", clients=1000, cohort=50),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    accuracy: float


def time_fedpriv(work: Workload, mnist: Path, out: Path, seed: int, nodes: int | None = None) -> Timing:
    """With `nodes`, on Flower's Simulation Runtime."""
    settings = {
        **({} if nodes is None else {"runtime": "flower", "nodes": nodes}),
        **{"data": "mnist", "data.path": mnist, "model": work.model, "out": out, "seed": seed, "eval_every": 0},
        **{"clients": work.clients, "cohort": work.cohort, "rounds": work.rounds},
        **{"algorithm": work.algorithm, "algorithm.lr": work.lr, "algorithm.batch_size": work.batch},
        **{"privacy": "central", "privacy.noise_multiplier": work.noise},
        # FedSGD clips the gradient itself, where the peers clip the learning rate times it.
        "privacy.clip": work.clip / work.lr if work.algorithm == "fedsgd" else work.clip,
    }
    command = [sys.executable, "-m", "fedpriv", "run", *(f"{key}={value}" for key, value in settings.items())]
    subprocess.run(command, check=True, capture_output=True)
    result = fedpriv.load(out)
    return Timing(median(result.rounds.seconds[WARM_UP:]), result.summary.accuracy)


def time_peer(peer: str, python: str, work: Workload, data: Dataset, folder: Path, seed: int) -> Timing:
    """The peer's script finds its job in `folder`, and leaves there the trained weights and when each round ended."""
    with Key.from_seed(seed).as_torch_default():
        model = {"mlp": fedpriv.Mlp(), "cnn": fedpriv.Cnn()}[work.model].build(data.space)
    folder.mkdir()
    order = Key.from_seed(seed).generator().permutation(len(data.train))
    for name, values in (("x", data.train.x), ("y", data.train.y)):
        torch.save(values[order].unflatten(0, (work.clients, -1)), folder / f"{name}.pt")
    torch.save(model, folder / "model.pt")
    (folder / "work.json").write_text(json.dumps(asdict(work)))
    subprocess.run([python, Path(__file__).parent / "peers" / f"{peer}_rounds.py", folder], check=True)
    outcome = torch.load(folder / "outcome.pt")
    model.load_state_dict(outcome["weights"])
    with torch.no_grad():
        accuracy = float((model(data.test.x).argmax(1) == data.test.y).float().mean())
    return Timing(median(torch.tensor(outcome["ends"], dtype=torch.float64).diff()[WARM_UP - 1 :].tolist()), accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", type=Path)
    parser.add_argument("--pfl", metavar="PYTHON")
    parser.add_argument("--flower", metavar="PYTHON")
    parser.add_argument("--nodes", type=int, nargs="+", default=[], help="also time runtime=flower with so many")
    parser.add_argument("--repeats", type=int, default=3, help="Flower, being slow, runs once")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options = parser.parse_args()
    data = fedpriv.Mnist(path=str(options.mnist)).load()

    print("| workload | simulator | seconds a round | over fedpriv | accuracy |\n| --- | --- | --- | --- | --- |")
    for name in options.only:
        work, timings = WORKLOADS[name], dict[str, list[Timing]]()
        for seed in range(options.repeats):  # in turns, so that a drift in the machine's speed falls on all
            with tempfile.TemporaryDirectory() as scratch:
                timings.setdefault("fedpriv", []).append(time_fedpriv(work, options.mnist, Path(scratch, "run"), seed))
                for nodes in options.nodes:
                    timing = time_fedpriv(work, options.mnist, Path(scratch, f"run-{nodes}"), seed, nodes)
                    timings.setdefault(f"fedpriv, runtime=flower nodes={nodes}", []).append(timing)
                for peer, python in (("pfl", options.pfl), ("flower", options.flower if seed == 0 else None)):
                    if python:
                        timings.setdefault(peer, []).append(
                            time_peer(peer, python, work, data, Path(scratch, peer), seed)
                        )
        seconds = {simulator: median(each.seconds for each in runs) for simulator, runs in timings.items()}
        for simulator, runs in timings.items():
            ratio, accuracy = seconds[simulator] / seconds["fedpriv"], fmean(each.accuracy for each in runs)
            print(f"| `{name}` | {simulator} | {seconds[simulator]:.4f} | {ratio:.1f}x | {accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    main()
