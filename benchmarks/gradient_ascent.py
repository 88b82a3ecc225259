"""The gradient-ascent client beside the passive one: 4 clients, an MLP of 256 units, 40 rounds of FedAvg.

    python benchmarks/gradient_ascent.py DATA.npz [--seeds 201 202 ...] [key=value ...]

Runs with the same seed share the partition, the initial model, the targets and their membership. The passive client
trains honestly, so its run also gives the accuracy of the model that nobody disturbs. An ascent spares the records that
the attacker knows, so it gets half of the test part, and the model is scored on the other half. The attack's defaults
were chosen with seed 0.
"""

import argparse
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

import fedpriv
from fedpriv.cli.overrides import parse
from fedpriv.data import Dataset, Records

SETTING = {"clients": 4, "rounds": 40, "model": "mlp", "algorithm": "fedavg", "eval_every": 0}


@dataclass(frozen=True, eq=False, kw_only=True)
class Divided(Dataset):
    """The attacker knows `known`, and no test record."""

    known: Records

    @cached_property
    def auxiliary(self) -> Records:
        return self.known


@dataclass(frozen=True)
class HalfKnown:
    path: str

    def load(self) -> Dataset:
        whole = fedpriv.Npz(path=self.path).load()
        known, unseen = map(Records, whole.auxiliary.x.chunk(2), whole.auxiliary.y.chunk(2))
        return Divided(whole.space, whole.train, unseen, known=known)


def measure(client: str, seed: int, settings: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        summary = fedpriv.run(**settings, client=client, seed=seed, out=folder).summary
    found = summary.attacks[client]
    return {"accuracy": found["accuracy"], "auc": found["auc"], "model": summary.accuracy, "seconds": summary.seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203, 204, 205])
    arguments = parser.parse_intermixed_args()
    settings = SETTING | {"data": HalfKnown(str(arguments.data))} | parse(arguments.settings)

    rows = []
    for seed in arguments.seeds:
        for client in ("passive_membership", "gradient_ascent"):
            scores = measure(client, seed, settings)
            print(seed, client, *(f"{name} {value:.4f}" for name, value in scores.items()), flush=True)
            rows.append({"client": client, **scores})
    print(pd.DataFrame(rows).groupby("client", sort=False).agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
