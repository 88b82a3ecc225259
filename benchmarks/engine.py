"""The engine alone, on random records: equal clients, and as many records in clients of unequal sizes.

    python benchmarks/engine.py [--device cuda] [NAME ...]

The sizes are those that `partition=dirichlet` gives for ten classes. `speed.py` times whole rounds, beside the peers.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
import torch

from fedpriv import models
from fedpriv.engine import Group, Layout, Rule, engine_for
from fedpriv.rng import Key
from fedpriv.space import Space

KEY, RECORDS, SECONDS, ALPHAS = Key.from_seed(0), 3000, 3, (0.5, 0.1, 0.03)
MNIST, CIFAR, TEXT = Space((1, 28, 28), 10), Space((3, 32, 32), 10), Space((40,), 65, vocabulary=65)


@dataclass(frozen=True)
class Workload:
    model: models.ModelChoice
    space: Space
    groups: int
    records: int  # of a group, on average
    batch: int = 10


WORKLOADS = {
    "fedsgd-mlp": Workload(models.Mlp(), MNIST, 200, 10, batch=RECORDS),
    "fedavg-mlp": Workload(models.Mlp(), MNIST, 50, 60),
    "fedavg-cnn": Workload(models.Cnn(), MNIST, 50, 60),
    "fedavg-cifar": Workload(models.CifarCnn(), CIFAR, 12, 50),
    "resnet": Workload(models.ResNet(), CIFAR, 12, 30),
    "lstm": Workload(models.Lstm(), TEXT, 25, 30),
}


def cohort(work: Workload, alpha: float | None, key: Key) -> list[Group]:
    generator, sizes = key.generator(), np.full(work.groups, work.records)
    if alpha is not None:
        sizes = 1 + generator.multinomial(sizes.sum() - len(sizes), generator.dirichlet([10 * alpha] * len(sizes)))
    return [
        Group(np.split(generator.integers(RECORDS, size=size), range(work.batch, size, work.batch)), key.child("", n))
        for n, size in enumerate(sizes)
    ]


def measure(work: Workload, device: str) -> np.ndarray:
    """The median seconds for equal clients, and for each of `ALPHAS`. They take turns, each time with new sizes."""
    model, shape = work.model.build(work.space).to(device), (RECORDS, *work.space.shape)
    x = torch.randint(work.space.vocabulary, shape) if work.space.vocabulary else torch.randn(shape)
    x, y = x.to(device), torch.randint(work.space.classes, (RECORDS,)).to(device)
    engine, weights = engine_for(model, x[:2]), Layout.of(model).read(model)

    def seconds(groups: list[Group]) -> float:
        started, total = time.perf_counter(), torch.zeros_like(weights)
        for chunk in engine.train(weights, x, y, groups, Rule(0.01)):
            total += chunk.weighted_sum(1 / chunk.norms())
        total.cpu()  # an accelerator may still be at work
        return time.perf_counter() - started

    def turn(number: int) -> list[float]:
        return [seconds(cohort(work, alpha, KEY.child("turn", number))) for alpha in (None, *ALPHAS)]

    turns = max(3, round(SECONDS / sum(turn(0))))
    return np.median([turn(1 + number) for number in range(turns)], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(WORKLOADS))
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    print("| work | clients x records | equal, ms |", *(f"alpha {alpha} |" for alpha in ALPHAS))
    print("| --- " * (3 + len(ALPHAS)) + "|")
    for name in options.names:
        work = WORKLOADS[name]
        with KEY.as_torch_default():
            equal, *unequal = measure(work, options.device)
        ratios = (f"{each / equal:.2f}x |" for each in unequal)
        print(f"| `{name}` | {work.groups} x {work.records} | {1000 * equal:.0f} |", *ratios, flush=True)
