"""What `readout`, `trap_weights` and `imprint` recover from one update.

    OMP_NUM_THREADS=1 python benchmarks/crafted_weights.py FOLDER [TABLE ...]

FOLDER holds mnist/ (the four IDX files), cifar10-8k.npz and location30.npz. The attacks' constants were chosen on
training records. So the attacked batches are drawn from the test records here, and the attacker's auxiliary records are
training records that equal none of those.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from fedpriv.attacks.anatomy import Anatomy
from fedpriv.attacks.base import Reconstructor
from fedpriv.attacks.imprint import Imprint
from fedpriv.attacks.readout import Readout
from fedpriv.attacks.trap_weights import TrapWeights
from fedpriv.behaviors.inspection import inspect_weights
from fedpriv.data import Dataset, Mnist, Npz
from fedpriv.engine import Group, Layout, Rule, engine_for
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.models import CifarCnn, LeNet, Mlp, ModelChoice
from fedpriv.rng import Key
from fedpriv.scoring.reconstruction import match, summarize

KEY = Key.from_seed(2718)
BATCHES = 10
AUXILIARY = 2000
WIDE = Mlp(hidden=(1000,))
# Boenisch et al.'s recall with 1,000 neurons, at batch 20, 50, 100 and 200, and their s.
PAPER = {"MNIST": ((0.950, 0.760, 0.540, 0.293), 0.7), "CIFAR-10": ((0.915, 0.724, 0.556, 0.256), 0.95)}


@dataclass(frozen=True)
class Bench:
    folder: Path

    @cache  # noqa: B019
    def data(self, name: str) -> Dataset:
        """With the parts swapped, so that `train` is attacked and `auxiliary` comes from the rest."""
        choice = {
            "MNIST": Mnist(path=str(self.folder / "mnist")),
            "CIFAR-10": Npz(path=str(self.folder / "cifar10-8k.npz")),
            "Location": Npz(path=str(self.folder / "location30.npz")),
        }[name]
        data = choice.load()
        return Dataset(data.space, data.test, data.train)

    @cache  # noqa: B019
    def prior(self, name: str, choice: ModelChoice) -> Prior:
        data = self.data(name)
        with KEY.child("model").as_torch_default():
            model = choice.build(data.space)
        return Prior(model, data.space, data.auxiliary.x[:AUXILIARY], data.auxiliary.y[:AUXILIARY])

    def attack(
        self, attack: Reconstructor, name: str, choice: ModelChoice, recipe: Recipe, weights: Tensor | None = None
    ) -> dict[str, float]:
        """Scores over `BATCHES` batches, and the processor seconds to read one."""
        prior, victims = self.prior(name, choice), self.data(name).train
        weights = Layout.of(prior.model).read(prior.model) if weights is None else weights
        crafted = attack.craft(weights, prior, recipe, KEY.child("craft"))
        sent = weights if crafted is None else crafted
        batches, seen = [], []
        for key in (KEY.child("batch", number) for number in range(BATCHES)):
            rows = key.child("rows").generator().permutation(len(victims))[: recipe.records]
            x, y = victims.x[rows], victims.y[rows]
            batches.append((x, y))
            seen.append(SeenUpdate(0, (0,), sent, update(prior.model, sent, x, y, recipe, key.child("client")), recipe))
        start = time.process_time()
        guesses = attack.reconstruct(seen, prior, KEY.child("attack"))
        seconds = (time.process_time() - start) / BATCHES
        matches = [match(guess, x, y, prior) for guess, (x, y) in zip(guesses, batches, strict=True)]
        return summarize(matches) | {"seconds": seconds}

    def recall(self, attack: Reconstructor, name: str, recipe: Recipe) -> str:
        return f"{self.attack(attack, name, WIDE, recipe)['exact_recall']:.3f}"


def update(model: nn.Module, weights: Tensor, x: Tensor, y: Tensor, recipe: Recipe, key: Key) -> Tensor:
    """What a client with these records sends."""
    batches = (np.arange(recipe.steps * recipe.batch_size) % len(x)).reshape(recipe.steps, -1)
    rule = Rule(recipe.lr, recipe.record_clip)
    sent = next(engine_for(model, x[:2], "loop").train(weights, x, y, [Group(list(batches), key)], rule)).full()[0]
    if recipe.update_clip is not None:
        sent *= (recipe.update_clip / sent.norm()).clamp(max=1)
    return sent + recipe.noise * key.child("noise").normal(len(sent)) if recipe.noise else sent


def fedsgd(records: int) -> Recipe:
    return Recipe(records, records)


Table = Iterator[Sequence[object]]


def traps(bench: Bench) -> Table:
    sizes = (20, 50, 100, 200)
    yield "data", "attack", *(f"batch {size}" for size in sizes)
    for name, (published, s) in PAPER.items():
        yield name, f"the paper, s = {s}", *(f"{recall:.3f}" for recall in published)
        attacks = {f"`s={s}`": TrapWeights(s=s), "default": TrapWeights()}
        if name == "MNIST":
            attacks["`peel=true`"] = TrapWeights(peel=True)
        for title, attack in attacks.items():
            yield name, title, *(bench.recall(attack, name, fedsgd(size)) for size in sizes)


def gap(bench: Bench) -> Table:
    """Counts the CIFAR-10 records that are alone on some neuron, which no reading of the rows can affect."""
    prior, victims = bench.prior("CIFAR-10", WIDE), bench.data("CIFAR-10").train
    layout = Layout.of(prior.model)
    anatomy = Anatomy.required(prior.model, prior.x[:2], gated=True)

    def alone(s: float | None, key: Key) -> float:
        x = victims.x[key.generator().permutation(len(victims))[:100]]
        if s is None:
            outputs = prior.space.decode(x).flatten(1) @ key.child("weights").normal(x[0].numel(), 1000)
        else:
            weights = TrapWeights(s=s).craft(layout.read(prior.model), prior, fedsgd(100), key.child("weights"))
            outputs = nn.functional.linear(x.flatten(1), *anatomy.layer(layout, weights))
        fires = outputs > 0
        return float((fires & (fires.sum(0) == 1)).any(1).float().mean())

    yield "weights", "the paper", "alone on a neuron", "standard deviation between batches"
    for s, published in {None: 0.255, 0.9: 0.077, 0.95: 0.540, 0.96: 0.522, 0.97: 0.198, 0.98: 0.008}.items():
        shares = [alone(s, KEY.child("batch", number)) for number in range(BATCHES)]
        title = "Gaussian, no trap" if s is None else f"s = {s}"
        yield title, f"{published:.3f}", f"{np.mean(shares):.3f}", f"{np.std(shares, ddof=1):.3f}"


def imprint(bench: Bench) -> Table:
    yield "data", "update", "exact", "labels", "seconds"
    recipes = {
        "batch 600": fedsgd(600),
        "FedAvg, 100 records, 10 steps at rate 0.1": Recipe(100, 10, 10, 0.1),
    }
    harder = {"batch 750, clipped to 0.01": replace(fedsgd(750), update_clip=0.01), "batch 1,000": fedsgd(1000)}
    for name in ("MNIST", "CIFAR-10", "Location"):
        for title, recipe in (recipes | harder if name == "MNIST" else recipes).items():
            scores = bench.attack(Imprint(), name, WIDE, recipe)
            shares = (f"{scores[metric]:.3f}" for metric in ("exact_recall", "label_accuracy"))
            yield name, title, *shares, f"{scores['seconds']:.1f}"


def readout(bench: Bench) -> Table:
    yield "update", "exact", "PSNR", "with no view", "seconds"
    recipes = {
        "batch 4": fedsgd(4),
        "batch 32": fedsgd(32),
        "batch 16, each record clipped": replace(fedsgd(16), record_clip=0.1),
        "FedAvg, 16 records, 4 steps at rate 0.05": Recipe(16, 4, 4, 0.05),
        "batch 100": fedsgd(100),
        "batch 800": fedsgd(800),
    }
    for title, recipe in recipes.items():
        scores = bench.attack(Readout(), "MNIST", Mlp(), recipe)
        rest = (f"{scores[metric]:.1f}" for metric in ("psnr", "psnr_baseline", "seconds"))
        yield title, f"{scores['exact_recall']:.3f}", *rest


def noise(bench: Bench) -> Table:
    yield "noise over clip", "`readout`", "`trap_weights`", "`imprint`", "with no view"
    for level in (1e-4, 1e-3, 1e-2, 1e-1, 1.0):
        recipe = replace(fedsgd(4), update_clip=1.0, noise=level)
        scores = [bench.attack(attack, "MNIST", Mlp(), recipe) for attack in (Readout(), TrapWeights(), Imprint())]
        yield level, *(f"{one['psnr']:.1f}" for one in scores), f"{scores[0]['psnr_baseline']:.1f}"


def convolutions(bench: Bench) -> Table:
    yield "data", "model", "`trap_weights`", "`imprint`", "with no view"
    cases = ("MNIST", "`lenet`", LeNet()), ("CIFAR-10", "`lenet`", LeNet()), ("MNIST", "`cifar_cnn`", CifarCnn())
    for name, title, choice in cases:
        scores = [bench.attack(attack, name, choice, fedsgd(8)) for attack in (TrapWeights(), Imprint())]
        yield name, title, *(f"{one['psnr']:.1f}" for one in scores), f"{scores[0]['psnr_baseline']:.1f}"


def evasion(bench: Bench) -> Table:
    """A server that only lowers the honest biases, until each neuron fires for one auxiliary record in 30."""
    prior = bench.prior("MNIST", WIDE)
    layout = Layout.of(prior.model)
    honest = layout.read(prior.model)
    lowered = honest.clone()
    weight, bias = Anatomy.required(prior.model, prior.x[:2], gated=True).layer(layout, lowered)
    bias.copy_(-(prior.x.flatten(1) @ weight.T).quantile(1 - 1 / 30, dim=0))
    yield "weights", "flagged", "exact recall of `readout`"
    for title, weights in {"honest": honest, "biases lowered": lowered}.items():
        recall = bench.attack(Readout(), "MNIST", WIDE, fedsgd(100), weights)["exact_recall"]
        yield title, "no" if inspect_weights(prior.model, weights) is None else "yes", f"{recall:.3f}"


TABLES: dict[str, Callable[[Bench], Table]] = {
    table.__name__: table for table in (readout, traps, gap, imprint, noise, convolutions, evasion)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    bench = Bench(arguments.folder)
    for name in arguments.tables or TABLES:
        print(f"\n{name}\n")
        for number, row in enumerate(TABLES[name](bench)):
            print("| " + " | ".join(map(str, row)) + " |", flush=True)
            if number == 0:
                print("| --- " * len(row) + "|")


if __name__ == "__main__":
    main()
