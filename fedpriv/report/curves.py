"""Learning curves."""

import math
from collections.abc import Sequence

import pandas as pd

from fedpriv.report.arms import Arm, by_measure
from fedpriv.report.blocks import Chart, Section
from fedpriv.report.charts import COLORS, Axis, Series, chart
from fedpriv.report.cost import no_skill_level
from fedpriv.report.measures import Measure

_MOST_POINTS = 200


def section(arms: Sequence[Arm]) -> Section | None:
    charts = [each for measure, alike in by_measure(arms).items() for each in _charts(measure, alike)]
    intro = "The model on held-out records as training went on. A curve that still rises had not finished learning."
    return Section("Learning curves", intro, charts) if charts else None


def _charts(measure: Measure, arms: Sequence[Arm]) -> list[Chart]:
    curves = [curve for arm in arms if (curve := _curve(arm))]
    if not any(len(curve.x) > 1 for curve in curves):
        return []
    size = math.ceil(len(curves) / math.ceil(len(curves) / len(COLORS)))  # even panels, no color twice in one
    caption = "Lines are means over repeats, and bars run from the worst to the best." * any(c.spread for c in curves)
    if any(arm.rare_class is not None for arm in arms):
        caption += " This is plain accuracy, which favors the common class. It may fall as the balanced one rises."
    axes = Axis("round", "whole"), Axis(measure.name, measure.scale)
    levels = no_skill_level(arms)
    return [
        chart(f"{measure.title} by round", caption.strip(), *axes, curves[at : at + size], levels=levels, beside=curves)
        for at in range(0, len(curves), size)
    ]


def _curve(arm: Arm) -> Series | None:
    """Over the rounds that every repeat evaluated."""
    table = pd.concat([run.rounds.set_index("round")[arm.measure.key] for run in arm.runs], axis=1).dropna()
    if table.empty:
        return None
    table = table.iloc[:: -math.ceil(len(table) / _MOST_POINTS)].sort_index()  # from the end, to keep the last
    spread = (table.min(axis=1).tolist(), table.max(axis=1).tolist()) if len(arm.runs) > 1 else None
    return Series(arm.name, table.index.tolist(), table.mean(axis=1).tolist(), spread)
