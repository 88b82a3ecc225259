"""An arm's repeats, taken together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from fedpriv.privacy.guarantee import Against, Guarantee
from fedpriv.report.measures import ACCURACY, R2, Measure
from fedpriv.report.settings import Settings, differing, public_settings
from fedpriv.results import Result, Run, Summary


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    runs: tuple[Run, ...]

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

    @property
    def attacks(self) -> dict[str, Run]:
        """Each attack's name, with a repeat that holds it."""
        return {name: run for run in self.runs for name in run.summary.attacks}

    @cached_property
    def settings(self) -> Settings:
        return public_settings(self.runs[0].config)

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
        return f"{self.privacy.placement} DP, {self.privacy.unit} level" if self.is_private else "no privacy"


def arms_of(result: Result) -> list[Arm]:
    runs: dict[str, list[Run]] = {}
    for run in result.runs:
        runs.setdefault(run.arm, []).append(run)
    return [Arm(name, tuple(repeats)) for name, repeats in runs.items()]


def by_measure(arms: Iterable[Arm]) -> dict[Measure, list[Arm]]:
    """Those that can share an axis."""
    alike: dict[Measure, list[Arm]] = {}
    for arm in arms:
        alike.setdefault(arm.measure, []).append(arm)
    return alike


def quality_title(arms: Iterable[Arm]) -> str:
    return " or ".join(measure.name for measure in by_measure(arms))


def names(arms: Iterable[Arm]) -> list[str]:
    return list(dict.fromkeys(arm.name for arm in arms))


def reference(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """The unprotected arm on the same data that is most like this protected one."""
    if arm.is_unprotected:
        return None
    others = {other: other_differences(arm, other) for other in arms if other.is_unprotected}
    alike = [other for other, keys in others.items() if not any(_group(key) == "data" for key in keys)]
    # A learning rate is tuned for each arm, so it says least about which arms belong together.
    return min(alike, key=lambda other: sum(0.1 if key.endswith("lr") else 1 for key in others[other]), default=None)


def other_differences(arm: Arm, other: Arm) -> list[str]:
    """The settings, protection aside, in which two arms differ."""
    return [key for key in differing([arm.settings, other.settings]) if _group(key) not in ("privacy", "defense")]


def _group(key: str) -> str:
    return key.partition(".")[0]


def _worst(values: Iterable[float | None]) -> float | None:
    return max(values, key=lambda value: (value is None, value))
