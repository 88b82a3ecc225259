"""Reading what a run or a scenario wrote. pandas is imported late, so that round 1 does not wait for it."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError
from safetensors.torch import load_file
from torch import Tensor

from fedpriv.errors import UserError
from fedpriv.results.breakdown import Breakdown, Part
from fedpriv.results.expectations import Check, check
from fedpriv.results.folder import ATTACKS, BREAKDOWN, CONFIG, MODEL, REPORT, ROUNDS, SUMMARY, TABLE, how_to_resume
from fedpriv.results.sheet import read_sheet
from fedpriv.results.summary import FORMAT_VERSION, RoundLine, Summary
from fedpriv.yamlfile import read_yaml

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """One finished run folder."""

    folder: Path
    arm: str = "run"
    repeat: int = 0

    @cached_property
    def summary(self) -> Summary:
        path = self.folder / SUMMARY
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} was written by a newer fedpriv. Upgrade to open it.")
            return TypeAdapter(Summary).validate_python(content)
        except OSError as error:
            raise UserError(f"{self.folder} is not a finished run: it has no {SUMMARY}. {self._advice()}") from error
        except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged. Restore it, or repeat the run from its {CONFIG}.") from error

    def _advice(self) -> str:
        """No epsilon is given, since a checkpoint's ledger is behind the rounds that were played."""
        if not (self.folder / CONFIG).exists():
            return "Give a run's folder."
        return f"The rounds that it played have spent their privacy. {how_to_resume(self.folder)}"

    @cached_property
    def config(self) -> dict[str, Any]:
        """It holds the seeds, from which the noise can be recomputed."""
        return read_yaml(self.folder / CONFIG)

    @cached_property
    def rounds(self) -> "pd.DataFrame":
        import pandas as pd

        lines = [json.loads(line) for line in (self.folder / ROUNDS).read_bytes().splitlines()]
        table = pd.DataFrame(lines, columns=[field.name for field in fields(RoundLine)], dtype=float)
        return table.astype({"round": int, "clients": int})

    @cached_property
    def breakdown(self) -> Breakdown:
        path = self.folder / BREAKDOWN
        return Breakdown.load(path) if path.exists() else Breakdown({})

    @cached_property
    def checks(self) -> list[Check]:
        """One for each of its expectations."""
        return check(self.config.get("expect", {}), self.row())

    def attack(self, name: str) -> dict[str, NDArray[Any]]:
        with np.load(self.folder / ATTACKS / f"{name}.npz") as arrays:
            return dict(arrays)

    def state_dict(self) -> dict[str, Tensor]:
        return load_file(self.folder / MODEL)

    def row(self) -> dict[str, Any]:
        summary, privacy = self.summary, self.summary.privacy
        return {
            "arm": self.arm,
            "repeat": self.repeat,
            "placement": privacy.placement,
            "unit": privacy.unit,
            "epsilon": privacy.epsilon,
            "accuracy": summary.accuracy,
            **({"r2": summary.r2, "rmse": summary.rmse} if summary.is_regression else {}),
            "nominal_epsilon": privacy.nominal_epsilon,
            **({"vouched_by": privacy.vouched_by} if privacy.vouched_by else {}),
            "delta": privacy.delta,
            "noise_multiplier": privacy.noise_multiplier,
            **{f"against.{adversary}": epsilon for adversary, epsilon in vars(privacy.against).items()},
            "rounds": summary.rounds,
            "round_seconds": summary.round_seconds,
            "bytes_up": summary.bytes_up,
            "bytes_down": summary.bytes_down,
            **(summary.audit.columns() if summary.audit else {}),
            **{f"{name}.{key}": value for name, metrics in summary.attacks.items() for key, value in metrics.items()},
        }


@dataclass(frozen=True)
class Result:
    """One run, or every arm and repeat of a scenario."""

    folder: Path
    runs: tuple[Run, ...]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each run, as in `results.csv`."""
        import pandas as pd

        return pd.DataFrame([run.row() for run in self.runs])

    @property
    def rounds(self) -> "pd.DataFrame":
        """A row for each round of each run."""
        return self._joined(lambda run: run.rounds)

    @property
    def unmet(self) -> list[Check]:
        """The expectations that a run did not meet."""
        return [each for run in self.runs for each in run.checks if not each.met]

    def by(self, part: Part) -> "pd.DataFrame":
        """A row for each class, group or client of each run. `personal` compares each client's three models."""
        if part not in get_args(Part):
            raise UserError(f"There is no table by {part!r}. Choose from: {', '.join(get_args(Part))}.")
        return self._joined(lambda run: run.breakdown.table(part))

    def _joined(self, table: Callable[[Run], "pd.DataFrame"]) -> "pd.DataFrame":
        import pandas as pd

        return pd.concat([table(run).assign(arm=run.arm, repeat=run.repeat) for run in self.runs], ignore_index=True)

    @property
    def summary(self) -> Summary:
        """Of the only run."""
        if len(self.runs) > 1:
            raise UserError(f"This result has {len(self.runs)} runs. Use its `table`, or the summary of one of `runs`.")
        return self.runs[0].summary

    @property
    def about(self) -> dict[str, str]:
        """The scenario's own words: any of `title`, `question` and `note`."""
        about: dict[str, str] = read_yaml(self.folder / CONFIG).get("about", {})
        return about

    @property
    def report(self) -> Path:
        return self.folder / REPORT


def load(folder: str | os.PathLike[str]) -> Result:
    """Open a finished run, scenario or comparison."""
    path = Path(folder)
    runs = _listed(path) if (path / TABLE).exists() else [Run(path)]
    for run in runs:
        _ = run.summary  # fail now, not at first use
    return Result(path, tuple(runs))


def _listed(folder: Path) -> list[Run]:
    """The runs that its table names. A comparison's lie elsewhere."""
    try:
        lines = read_sheet(folder / TABLE).to_dict("records")
        rows = [(line.get("folder"), line["arm"], int(line["repeat"])) for line in lines]
        if not rows:
            raise ValueError("it has no rows")
    except (KeyError, ValueError) as error:
        raise UserError(f"{folder / TABLE} is damaged. Restore it, or open each run's own folder.") from error
    return [Run(folder / (place or f"{arm}/{repeat}"), arm, repeat) for place, arm, repeat in rows]


def results_under(folder: Path) -> list[Result]:
    """A finished run or scenario, or each job of a sweep."""
    if (folder / CONFIG).exists():
        return [load(folder)]
    jobs = sorted((file.parent for file in folder.glob(f"*/{CONFIG}")), key=lambda job: (len(job.name), job.name))
    return [load(job) for job in jobs or [folder]]
