"""Accuracy against what is proven, and against what an attack got. A chart is drawn only if both axes vary."""

import math
from collections.abc import Iterator, Sequence

from fedpriv.report.arms import Arm, by_measure, quality_title, reference
from fedpriv.report.blocks import Chart, Section
from fedpriv.report.charts import Axis, Series, chart
from fedpriv.report.guarantees import shown
from fedpriv.report.measures import Measure
from fedpriv.report.theft import Theft

_GAINS = {
    "psnr": Axis("likeness above a blind guess (dB)"),
    "column_accuracy": Axis("values right above a blind guess", "share"),
}
_LEAST_EPSILON_RATIO, _LEAST_QUALITY_RANGE = 1.1, 0.02


def section(arms: Sequence[Arm]) -> Section | None:
    panels = by_measure(arm for arm in arms if math.isfinite(arm.quality)).items()
    charts = [each for panel in panels for draw in (_by_epsilon, _by_attack) for each in draw(*panel)]
    return Section(f"Privacy against {quality_title(arms)}", "", charts) if charts else None


def _by_epsilon(measure: Measure, arms: Sequence[Arm]) -> Iterator[Chart]:
    epsilons = {arm: shown(arm.privacy.epsilon) for arm in arms if arm.privacy.epsilon}
    if not epsilons or max(epsilons.values()) < _LEAST_EPSILON_RATIO * min(epsilons.values()):
        return
    families: dict[str, list[Arm]] = {}
    for arm in sorted(epsilons, key=epsilons.__getitem__):
        families.setdefault(arm.protection, []).append(arm)
    series = [
        Series(
            protection,
            [epsilons[arm] for arm in family],
            [arm.quality for arm in family],
            ([min(arm.qualities) for arm in family], [max(arm.qualities) for arm in family]),
            joined=len({epsilons[arm] for arm in family}) == len(family) > 1,
        )
        for protection, family in families.items()
    ]
    other, *more = {reference(arm, arms) for arm in epsilons}
    level = (f"{other.name} (no privacy)", other.quality) if other and not more else None
    caption = "Higher and further left is better. Each point is an arm."
    if any(len(arm.runs) > 1 for arm in epsilons):
        caption += " Bars run from the worst repeat to the best."
    if len(families) > 1:
        caption += " The same ε promises different things under different placements and units."
    axes = Axis("epsilon", "log"), Axis(measure.name, measure.scale)
    yield chart(f"{measure.title} against epsilon", caption, *axes, series, level=level)


def _by_attack(measure: Measure, arms: Sequence[Arm]) -> Iterator[Chart]:
    for metric, axis in _GAINS.items():
        found = [theft for theft in Theft.among(arms) if theft.has(metric)]
        qualities = [theft.arm.quality for theft in found]
        if not any(theft.wins for theft in found) or max(qualities) - min(qualities) < _LEAST_QUALITY_RANGE:
            continue
        series = [
            Series(
                theft.arm.name,
                [theft.arm.quality],
                [theft.mean(metric) - theft.mean(f"{metric}_baseline")],
                joined=False,
            )
            for theft in found
        ]
        caption = "Higher means that more leaked. A point near the dashed line shows only that this attack failed."
        axes = Axis(measure.name, measure.scale), axis
        yield chart(f"Attack success against {measure.name}", caption, *axes, series, level=("blind guess", 0))
