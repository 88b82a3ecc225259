"""An arm's repeats, taken together."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import TypeVar

import pandas as pd

from fedpriv.privacy.guarantee import Against, Guarantee
from fedpriv.report.measures import ACCURACY, BALANCED, R2, Measure
from fedpriv.report.settings import TUNED, Settings, differing, group_of, public_settings
from fedpriv.results import Result, Run, Summary
from fedpriv.results.breakdown import Part

Item = TypeVar("Item")
Label = TypeVar("Label", bound=Hashable)

_FEW_CLASSES = 10  # among more, the rarest have too few records to tell anything
_UNEVEN = 1.5  # times the mean size of a class


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    runs: tuple[Run, ...]
    shows_records: bool = True  # whether the page may show its records, or anything that points at one

    @property
    def summaries(self) -> list[Summary]:
        return [run.summary for run in self.runs]

    @property
    def measure(self) -> Measure:
        return R2 if self.summaries[0].is_regression else ACCURACY

    @property
    def qualities(self) -> list[float]:
        """By its `measure`, for each repeat."""
        return [summary.quality for summary in self.summaries]

    @property
    def quality(self) -> float:
        return fmean(self.qualities)

    @property
    def rmse(self) -> float | None:
        errors = [summary.rmse for summary in self.summaries if summary.rmse is not None]
        return fmean(errors) if len(errors) == len(self.runs) else None

    def by(self, part: Part) -> pd.DataFrame:
        """Its classes or groups, by name. Over repeats a score is the mean, and its interval spans all of theirs."""
        tables = [run.breakdown.table(part) for run in self.runs]
        if any(table.empty for table in tables):
            return pd.DataFrame()
        if len(tables) == 1:
            return tables[0].set_index("name")
        rows = pd.concat(tables).groupby("name", sort=False)
        return rows.agg({"records": "first", "score": "mean", "low": "min", "high": "max"})

    @cached_property
    def classes(self) -> pd.DataFrame:
        """Empty in regression, and where the run did not score them."""
        return self.by("class")

    @property
    def no_skill(self) -> float | None:
        """The quality of the best answer that ignores the record."""
        if self.measure is R2:
            return 0.0
        return None if self.classes.empty else float(self.classes.records.max() / self.classes.records.sum())

    @property
    def rare_class(self) -> str | None:
        """The rarest, where a common one can carry the accuracy alone, or where training weighs them all alike."""
        if self.classes.empty:
            return None
        records = self.classes.records
        is_uneven = len(records) <= _FEW_CLASSES and records.max() > _UNEVEN * records.mean()
        is_evened = self.settings.get("data.balance_classes") and records.max() > records.min()
        return str(records.idxmin()) if is_uneven or is_evened else None

    @property
    def lacks_skill(self) -> bool:
        """Unless it beats no skill in every repeat, and beyond the luck of the test set."""
        if self.no_skill is None:
            return False
        return not (min(self.qualities) > self.no_skill and self.quality > self.no_skill + self.margin(self.no_skill))

    def margin(self, quality: float) -> float:
        """How far the luck of the test set may move an accuracy, at 95%. A run folder does not tell it for R²."""
        return 0.0 if self.measure is R2 else 1.96 * math.sqrt(quality * (1 - quality) / self._effective_records)

    @property
    def _effective_records(self) -> float:
        return self.summaries[0].federation.test_records

    @property
    def attacks(self) -> dict[str, Run]:
        """Each attack's name, with a repeat that holds it."""
        return {name: run for run in self.runs for name in run.summary.attacks}

    @cached_property
    def settings(self) -> Settings:
        return public_settings(self.runs[0].config)

    @cached_property
    def data(self) -> Settings:
        return {key: value for key, value in self.settings.items() if group_of(key) == "data"}

    @cached_property
    def privacy(self) -> Guarantee:
        """With each epsilon, and delta, at its worst over the repeats."""
        each = [summary.privacy for summary in self.summaries]
        return replace(
            each[0],
            epsilon=_worst(one.epsilon for one in each),
            delta=_worst(one.delta for one in each),
            replace_one_epsilon=_worst(one.replace_one_epsilon for one in each),
            against=Against(*map(_worst, zip(*(vars(one.against).values() for one in each), strict=True))),
        )

    @property
    def is_private(self) -> bool:
        return self.privacy.placement != "none"

    @property
    def defense(self) -> str | None:
        name = self.settings.get("defense")
        return None if name in (None, "none") else str(name)

    @property
    def is_unprotected(self) -> bool:
        return not self.is_private and self.defense is None

    @property
    def protection(self) -> str:
        if self.is_private:
            return f"{self.privacy.placement} DP, {self.privacy.unit} level"
        return f"{self.defense.rpartition('.')[2]}, no DP" if self.defense else "no DP"


class Balanced(Arm):
    """The same arm, judged by the mean of its classes' accuracies."""

    @property
    def measure(self) -> Measure:
        return BALANCED

    @property
    def qualities(self) -> list[float]:
        return [float(run.breakdown.tables["class"]["score"].mean()) for run in self.runs]

    @property
    def no_skill(self) -> float:
        return 1 / len(self.classes)

    @property
    def plain(self) -> Arm:
        return Arm(self.name, self.runs)

    @property
    def _effective_records(self) -> float:
        return float(len(self.classes) ** 2 / (1 / self.classes.records).sum())


def fairly(arms: Iterable[Arm]) -> list[Arm]:
    """For comparing them. With a rare class, plain accuracy would favor a model that ignores it."""
    return [arm if arm.rare_class is None else Balanced(arm.name, arm.runs, arm.shows_records) for arm in arms]


def grouped(items: Iterable[Item], label: Callable[[Item], Label]) -> dict[Label, list[Item]]:
    """In the order of their first appearance."""
    groups: dict[Label, list[Item]] = {}
    for item in items:
        groups.setdefault(label(item), []).append(item)
    return groups


def arms_of(result: Result, show_records: bool = True) -> list[Arm]:
    return [Arm(name, tuple(runs), show_records) for name, runs in grouped(result.runs, lambda run: run.arm).items()]


def by_measure(arms: Iterable[Arm]) -> dict[Measure, list[Arm]]:
    """Those that can share an axis."""
    return grouped(arms, lambda arm: arm.measure)


def quality_title(arms: Iterable[Arm]) -> str:
    return " or ".join(measure.name for measure in by_measure(arms))


def names(arms: Iterable[Arm]) -> list[str]:
    return list(dict.fromkeys(arm.name for arm in arms))


def reference(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """The unprotected arm on the same data that is most like this protected one."""
    if arm.is_unprotected:
        return None
    others = {other: other_differences(arm, other) for other in arms if other.is_unprotected}
    alike = [other for other, keys in others.items() if not any(group_of(key) == "data" for key in keys)]
    # A learning rate is tuned for each arm, so it says least about which arms belong together.
    return min(alike, key=lambda other: sum(0.1 if key.endswith(TUNED) else 1 for key in others[other]), default=None)


def other_differences(arm: Arm, other: Arm) -> list[str]:
    """The settings, protection aside, in which two arms differ."""
    return [key for key in differing([arm.settings, other.settings]) if group_of(key) not in ("privacy", "defense")]


def _worst(values: Iterable[float | None]) -> float | None:
    return max(values, key=lambda value: (value is None, value))
