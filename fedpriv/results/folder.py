"""Writing a run folder. Nothing that exists is ever overwritten, and `summary.json` comes last."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch import nn

from fedpriv.data import Records
from fedpriv.errors import UserError
from fedpriv.features import Extracted
from fedpriv.results.breakdown import Breakdown
from fedpriv.results.summary import RoundLine, Summary

CONFIG, SUMMARY, ROUNDS, MODEL = "config.yaml", "summary.json", "rounds.jsonl", "model.safetensors"
ATTACKS, UPDATES, TABLE, REPORT = "attacks", "updates.safetensors", "results.csv", "report.html"
DIGEST, REPLAY, BREAKDOWN = "data.sha256", "attack.yaml", "breakdown.npz"


def check_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"out: {path} already exists, and is never overwritten. Choose another folder.")


def digest(train: Records) -> str:
    """Tells a later attack whether it has the same training set. It is as private as the seed: it confirms a guess."""
    state = hashlib.sha256(train.origin if isinstance(train, Extracted) else train.x.contiguous().numpy().data)
    state.update(train.y.contiguous().numpy().data)
    return state.hexdigest()


@dataclass(frozen=True)
class Folder:
    path: Path

    @staticmethod
    def create(path: Path, config: Mapping[str, Any]) -> "Folder":
        check_unused(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            with (path / CONFIG).open("x", encoding="utf-8") as file:  # "x", should another run have come between
                file.write(OmegaConf.to_yaml(dict(config)))
        except OSError as error:
            raise UserError(f"out: cannot create {path} ({error.strerror}). Choose another folder.") from error
        return Folder(path)

    def add_round(self, line: RoundLine) -> None:
        with (self.path / ROUNDS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(line), allow_nan=False) + "\n")

    def write_model(self, model: nn.Module) -> None:
        # Copies, because safetensors refuses tied tensors and every name must stay.
        save_file({name: value.clone().contiguous() for name, value in model.state_dict().items()}, self.path / MODEL)

    def write_digest(self, train: Records) -> None:
        (self.path / DIGEST).write_text(digest(train), "ascii")

    def write_breakdown(self, breakdown: Breakdown) -> None:
        breakdown.save(self.path / BREAKDOWN)

    def write_replay(self, attacker: Mapping[str, Any]) -> None:
        OmegaConf.save(dict(attacker), self.path / REPLAY)

    def write_attack(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        (self.path / ATTACKS).mkdir(exist_ok=True)
        np.savez(self.path / ATTACKS / f"{name}.npz", allow_pickle=False, **arrays)

    def finish(self, summary: Summary) -> None:
        (self.path / SUMMARY).write_text(json.dumps(asdict(summary), indent=2, allow_nan=False) + "\n", "utf-8")
