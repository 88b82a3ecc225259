"""Writing a run folder. Each file appears whole or not at all, and `summary.json` comes after all that it names."""

import hashlib
import json
import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from omegaconf import OmegaConf
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import save_file
from torch import nn

from fedpriv.data import Records
from fedpriv.errors import UserError
from fedpriv.features import Extracted
from fedpriv.results.breakdown import Breakdown
from fedpriv.results.files import is_leftover, replacing, sync, write_text, writing
from fedpriv.results.summary import RoundLine, Summary

CONFIG, SUMMARY, ROUNDS, MODEL = "config.yaml", "summary.json", "rounds.jsonl", "model.safetensors"
ATTACKS, UPDATES, TABLE, REPORT = "attacks", "updates.safetensors", "results.csv", "report.html"
DIGEST, REPLAY, BREAKDOWN = "data.sha256", "attack.yaml", "breakdown.npz"
JOBS, CHECKPOINT = "jobs.json", "checkpoint"  # of a sweep, and of an unfinished run
ORIGIN, STATE, NEXT_STATE = (f"{CHECKPOINT}/{name}.npz" for name in ("origin", "state", "next"))

_LINE = TypeAdapter(RoundLine)


def is_begun(path: Path) -> bool:
    return (path / CONFIG).exists() or (path / JOBS).exists()


def how_to_resume(path: Path) -> str:
    return f"Go on with: fedpriv resume {shlex.quote(str(path))}"


def new_folder(out: str | os.PathLike[str] | None, name: str, parent: Path = Path("runs")) -> Path:
    """The `out` key: that folder if it is unused, and by default one in `parent`. It is not made yet."""
    if out is not None:
        check_unused(path := Path(out).expanduser())
        return path
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name}"
    candidates = (parent / (f"{stem}-{number}" if number else stem) for number in count())
    return next(path for path in candidates if not path.exists())


def check_unused(path: Path) -> None:
    if path.exists() and not (path.is_dir() and all(map(is_leftover, path.iterdir()))):
        is_open = (path / CONFIG).exists() and not Folder(path).is_finished
        rest = f" Its run is unfinished. {how_to_resume(path)}" if is_open else ""
        raise UserError(f"out: {path} already exists, and is never overwritten. Choose another folder.{rest}")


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
        except OSError as error:
            raise UserError(f"out: cannot create {path} ({error.strerror}). Choose another folder.") from error
        write_text(path / CONFIG, OmegaConf.to_yaml(dict(config)))
        return Folder(path)

    @property
    def is_started(self) -> bool:
        """Whether it is bound to what it started from."""
        rounds = self.path / ROUNDS
        return (self.path / ORIGIN).exists() or (rounds.exists() and rounds.stat().st_size > 0)

    @property
    def has_summary(self) -> bool:
        return (self.path / SUMMARY).exists()

    @property
    def is_finished(self) -> bool:
        """Of a run or a scenario."""
        return (self.has_summary or (self.path / TABLE).exists()) and (self.path / REPORT).exists()

    def make_checkpoint_folder(self) -> None:
        """For its owner alone: it holds the seed, and may hold noise and clients' own models."""
        with writing(self.path / CHECKPOINT):
            (self.path / CHECKPOINT).mkdir(0o700, exist_ok=True)

    def drop_checkpoint(self) -> None:
        if (self.path / CHECKPOINT).exists():
            with writing(self.path / CHECKPOINT):
                shutil.rmtree(self.path / CHECKPOINT)

    def recover_rounds(self) -> list[RoundLine]:
        """The lines so far, of which there may be none. One that was cut short is removed."""
        path = self.path / ROUNDS
        with writing(path), path.open("a+b") as file:
            file.seek(0)
            whole = (content := file.read())[: content.rfind(b"\n") + 1]
            file.truncate(len(whole))
        damaged = UserError(f"{path} is damaged. Restore it, or start a new run with another seed.")
        try:
            lines = [_LINE.validate_json(line) for line in whole.splitlines()]
        except ValidationError as error:
            raise damaged from error
        if any(line.round != number for number, line in enumerate(lines, 1)):
            raise damaged
        return lines

    def add_round(self, line: RoundLine) -> None:
        with writing(path := self.path / ROUNDS), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(line), allow_nan=False) + "\n")

    def write_model(self, model: nn.Module) -> None:
        with writing(self.path / ROUNDS):  # or a power cut could leave a model without the rounds that it shows
            sync(self.path / ROUNDS)
        with replacing(self.path / MODEL) as draft:
            # Copies, because safetensors refuses tied tensors and every name must stay.
            save_file({name: value.clone().contiguous() for name, value in model.state_dict().items()}, draft)

    def write_digest(self, digest: str) -> None:
        write_text(self.path / DIGEST, digest)

    def write_breakdown(self, breakdown: Breakdown) -> None:
        with replacing(self.path / BREAKDOWN) as draft:
            breakdown.save(draft)

    def write_replay(self, attacker: Mapping[str, Any]) -> None:
        write_text(self.path / REPLAY, OmegaConf.to_yaml(dict(attacker)))

    def write_attack(self, name: str, arrays: Mapping[str, NDArray[Any]]) -> None:
        with replacing(self.path / ATTACKS / f"{name}.npz") as draft:
            draft.parent.mkdir(exist_ok=True)
            np.savez(draft, allow_pickle=False, **arrays)

    def finish(self, summary: Summary) -> None:
        write_text(self.path / SUMMARY, json.dumps(asdict(summary), indent=2, allow_nan=False) + "\n")
