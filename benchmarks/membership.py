"""The membership attacks on the released model: their strength, their ceiling, and the speed of their shadows.

    python benchmarks/membership.py attacks [--meter CHECKOUT] [key=value ...]
    python benchmarks/membership.py ceiling [key=value ...]
    python benchmarks/membership.py speed [key=value ...]

Settings go to the scenario `membership`, for instance `data=npz data.path=location30.npz repeats=5`. CHECKOUT is a copy
of privacytrustlab/ml_privacy_meter, whose RMIA then gets the outputs of the same released and shadow models.
"""

import argparse
import copy
import logging
import runpy
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

import fedpriv
from fedpriv.attacks.membership.access import Confidences
from fedpriv.attacks.membership.base import Targets, Verdict
from fedpriv.attacks.membership.case import Trainer
from fedpriv.behaviors.observers import Membership
from fedpriv.cli.overrides import parse
from fedpriv.engine import Layout
from fedpriv.experiment.games.shadows import ShadowTrainer
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.scoring.membership import summarize

METRICS = ["auc", "accuracy", "advantage", "tpr_at_1pct_fpr"]
SHADOWS, SHUFFLES = 64, 400
Verdicts = Iterator[tuple[Any, Verdict]]


@dataclass
class Keeping:
    """A trainer that keeps its models. The first that it is asked for are the shared shadows."""

    trainer: Trainer
    records: int
    kept: list[tuple[list[nn.Module], Tensor]] = field(default_factory=list)

    def train(self, x: Tensor, y: Tensor, inside: Tensor, key: Key) -> Iterator[nn.Module]:
        self.kept.append((list(self.trainer.train(x, y, inside, key)), inside))
        return iter(self.kept[-1][0])


@dataclass(frozen=True, kw_only=True)
class BesideMeter(Membership):
    """Privacy Meter tunes its own slope, and its population is the auxiliary records that no shadow trained on."""

    checkout: str = ""

    def infer(
        self, model: nn.Module, targets: Targets, known: Targets, prior: Prior, trainer: Trainer, key: Key
    ) -> Verdicts:
        keeping = Keeping(trainer, trainer.records)
        yield from super().infer(model, targets, known, prior, keeping, key)
        shadows, inside = keeping.kept[0]
        assert inside.sum(0).eq(len(shadows) // 2).all(), "it expects each record in half of the shadows"
        models = [model, shadows[-1], *shadows]  # it attacks the first, and tunes on the second

        def confidences(x: Tensor, y: Tensor) -> Any:
            answers = (Confidences().ask(each, x).softmax(1) for each in models)
            return torch.cat([each.gather(1, y[:, None]) for each in answers], 1).numpy()

        unused = slice(inside.shape[1] - len(targets), None)
        member = torch.cat([torch.zeros_like(inside[:1]), inside[-1:], inside])[:, : len(targets)].T.numpy()
        given = confidences(targets.x, targets.y), confidences(prior.x[unused], prior.y[unused]), member
        meter = runpy.run_path(str(Path(self.checkout) / "attacks.py"))
        slope = meter["tune_offline_a"](0, *given, logging.getLogger())[0]
        score = torch.from_numpy(meter["run_rmia"](0, *given, len(shadows) // 2, slope))
        yield "privacy_meter", Verdict(score, score > score.median())


def findings(**settings: Any) -> pd.DataFrame:
    """A row for each run and attack."""
    with tempfile.TemporaryDirectory() as folder:
        runs = fedpriv.run(out=folder, **{"scenario": "membership", "seed": 0} | settings).runs
        return pd.DataFrame(
            {"arm": run.arm, "repeat": run.repeat, "attack": name, "model": run.summary.accuracy}
            | metrics
            | {"arrays": dict(run.attack(name))}
            for run in runs
            for name, metrics in run.summary.attacks.items()
        )


def show(found: pd.DataFrame) -> None:
    print(
        found.groupby(["arm", "attack"], sort=False)[["model", "train_test_gap", *METRICS]].mean().round(3).to_string()
    )


def attacks(settings: dict[str, Any], meter: str | None) -> None:
    observer = {"observer": BesideMeter(targets=1500, checkout=meter)} if meter else {}
    found = findings(**{"arms": ["overfit"], "repeats": 3} | observer | settings)
    show(found)
    for metric in ("auc", "tpr_at_1pct_fpr"):
        print(metric, found.pivot(index="attack", columns=["arm", "repeat"], values=metric).round(4), sep="\n")
    print(f"How often an interval covers chance, over {SHUFFLES} shuffles of membership:")
    print(pd.DataFrame({row.attack: coverage(**row.arrays) for row in found.drop_duplicates("attack").itertuples()}).T)


def coverage(member: Any, score: Any, guess: Any, **others: Any) -> dict[str, float]:
    rng = Key.from_seed(0).generator()
    found = pd.DataFrame(summarize(rng.permutation(member), score, guess) for _ in range(SHUFFLES))
    return {
        each: found[f"{each}_baseline"].between(found[f"{each}_low"], found[f"{each}_high"]).mean() for each in METRICS
    }


def ceiling(settings: dict[str, Any]) -> None:
    """Under each placement and unit, at an epsilon so small that the ceiling is within an attack's reach."""
    cells = [(place, unit) for place in ("local", "central", "distributed") for unit in ("user", "instance")]
    arms = {f"{place}-{unit}": {"privacy": {"name": place, "unit": unit, "epsilon": 0.3}} for place, unit in cells}
    short = {"algorithm": fedpriv.FedSgd(lr=1.0), "rounds": 5, "model.hidden": [16], "observer.shadows": 8}
    found = findings(**{"arms": arms} | short | settings)
    for metric in METRICS:
        found[f"{metric} over"] = found[f"{metric}_low"] > found[f"{metric}_ceiling"]
    print(found.groupby("arm")[["auc", "auc_ceiling", "accuracy", "accuracy_ceiling"]].max().round(3))
    print(f"Intervals above their ceiling: {found.filter(like=' over').sum().sum()} of {len(found) * len(METRICS)}")


def speed(settings: dict[str, Any]) -> None:
    """A round of FedAvg for each of 64 shadows, against the same steps in a plain loop."""
    usual = {"clients": 4, "rounds": 1, "algorithm": "fedavg", "data.validation": 0.5, "seed": 0}
    config = read_scenario(usual | settings).config("run", 0)
    setup, key = set_up(World(config, config.data.load())), Key.from_seed(0)
    stage, train = setup.stage, setup.stage.train
    trainer = ShadowTrainer(config, stage.plan, stage.model, len(train))
    inside = torch.ones(SHADOWS, len(train), dtype=torch.bool)
    layout = Layout.of(stage.model)
    list(trainer.train(train.x, train.y, inside[:2], key))  # warm up

    threads = torch.get_num_threads()
    fast, slow, errors = 0.0, dict.fromkeys((1, threads), 0.0), []
    models = trainer.train(train.x, train.y, inside, key)
    for number in range(SHADOWS):  # by turns, so that a busy moment slows both sides
        began = time.perf_counter()
        weights = layout.read(next(models))
        fast += time.perf_counter() - began
        node = trainer.federation(setup.node.engine, train, np.arange(len(train)), key.child("shadow", number)).node
        turns = [node.group(1, client).batches for client in range(stage.holdings.clients)]
        for count in slow:
            torch.set_num_threads(count)
            began = time.perf_counter()
            mean = plain_round(stage.model, train.x, train.y, turns, stage.plan.rule.lr)
            slow[count] += time.perf_counter() - began
        errors.append(float((mean - weights).norm() / (mean - layout.read(stage.model)).norm()))
    print(f"together, on {threads} threads: {fast:.2f} s")
    for count, seconds in slow.items():
        print(f"one by one, on {count}: {seconds:.2f} s, or {seconds / fast:.2f} times as long")
    # Rounding can flip a ReLU, after which two runs drift apart. With model.activation=tanh they cannot.
    print(f"relative difference of the updates: median {np.median(errors):.1e}, largest {max(errors):.1e}")


def plain_round(start: nn.Module, x: Tensor, y: Tensor, turns: list[Any], lr: float) -> Tensor:
    model, total = copy.deepcopy(start), 0.0
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for batches in turns:
        model.load_state_dict(start.state_dict())
        for rows in map(torch.from_numpy, batches):
            optimizer.zero_grad()
            functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        total = total + nn.utils.parameters_to_vector(model.parameters()).detach()
    return total / len(turns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["attacks", "ceiling", "speed"])
    parser.add_argument("--meter")
    parser.add_argument("settings", nargs="*")
    arguments = parser.parse_intermixed_args()
    settings = parse(arguments.settings)
    if arguments.part == "attacks":
        attacks(settings, arguments.meter)
    else:
        {"ceiling": ceiling, "speed": speed}[arguments.part](settings)


if __name__ == "__main__":
    main()
