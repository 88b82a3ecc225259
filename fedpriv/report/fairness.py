"""Who pays: the model by class and by group, and whom protection costs more than the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fedpriv.report import clients
from fedpriv.report.arms import Arm, grouped, names, other_differences, reference
from fedpriv.report.blocks import Block, Cell, Chart, Heading, Note, Section, Table
from fedpriv.report.charts import COLORS, Axis, Dots, row_chart
from fedpriv.report.measures import part_measure
from fedpriv.report.settings import group_of
from fedpriv.report.words import count
from fedpriv.results.breakdown import Part

_PARTS: tuple[Part, ...] = ("class", "group")
_MOST_COLUMNS = 10


def section(arms: Sequence[Arm]) -> Section | None:
    blocks = [*(block for part in _PARTS for block in _blocks(part, arms)), *clients.blocks(arms)]
    intro = (
        "An average can hide those whom the model serves badly. Under each figure is its 95% interval: with few "
        "records it is wide, and the figure says little. These figures come from private records without noise. "
        "They are for the experimenter, and ε does not cover them."
    )
    return Section("Who pays", intro, blocks, list(findings(arms))) if blocks else None


@dataclass(frozen=True)
class _Parts:
    """One arm's classes, or its groups."""

    arm: Arm
    part: Part
    other: "_Parts | None" = None  # the same without protection

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.arm.classes if self.part == "class" else self.arm.by(self.part)

    @cached_property
    def burdened(self) -> pd.Series:
        """By how much more than the whole test set each part clearly lost to protection, the most first."""
        if self.other is None:
            return pd.Series(dtype=float)
        own, other = self.table, self.other.table
        least = own.low - other.high if self.arm.summaries[0].is_regression else other.low - own.high
        excess = least - max(self.overall_loss, 0)
        return excess[excess > 0].sort_values(ascending=False)

    @property
    def overall_loss(self) -> float:
        assert self.other is not None
        arm, other = self.arm, self.other.arm
        return other.quality - arm.quality if arm.rmse is None or other.rmse is None else arm.rmse - other.rmse

    @property
    def worst_first(self) -> pd.Index:
        """By the interval's kinder end, so that a tiny part does not lead by chance."""
        kinder = -self.table.low if self.arm.summaries[0].is_regression else self.table.high
        return kinder.sort_values(kind="stable").index


def _parts(part: Part, arms: Sequence[Arm]) -> list[_Parts]:
    having = [arm for arm in arms if all(part in run.breakdown.tables for run in arm.runs)]
    others = {arm: _Parts(other, part) for arm in having if (other := _counterpart(arm, having))}
    return [_Parts(arm, part, others.get(arm)) for arm in having]


def _counterpart(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    """Another partition or adversary can harm one class too, and protection would get the blame."""
    other = reference(arm, arms)
    keys = other_differences(arm, other) if other else []
    return None if any(group_of(key) in ("partition", "server", "client") for key in keys) else other


def findings(arms: Sequence[Arm]) -> Iterator[Note]:
    for part in _PARTS:
        uneven = [each for each in _parts(part, arms) if len(each.burdened)]
        if not uneven:
            continue
        most = max(uneven, key=lambda each: each.burdened.iloc[0])
        assert most.other is not None
        name, measure = most.burdened.index[0], part_measure(most.arm.summaries[0])
        before, after = (measure.text(each.table.score[name]) for each in (most.other, most))
        text = (
            f"The {measure.name} of {part} {name}, on {count(most.table.records[name], 'test record')}, went from "
            f"{before} in “{most.other.arm.name}” to {after} in “{most.arm.name}”. Over all records it "
            f"{'worsened' if most.overall_loss > 0 else 'improved'} by {measure.gap(abs(most.overall_loss))}."
        )
        lead = f"Protection cost one {part} more than the rest."
        yield Note(lead, text, names(each.arm for each in uneven), "caution", "What it cost")


def _blocks(part: Part, arms: Sequence[Arm]) -> Iterator[Block]:
    # Arms on other data need other columns.
    alike = grouped(_parts(part, arms), lambda each: (each.arm.measure, tuple(each.table.records.items())))
    for some in alike.values():
        shown = _shown(some)
        yield Heading(f"By {part}", part_measure(some[0].arm.summaries[0]).name)
        yield _table(part, some, shown)
        if part == "group":
            yield from (_chart(some[at : at + len(COLORS)], shown) for at in range(0, len(some), len(COLORS)))


def _shown(some: Sequence[_Parts]) -> pd.Index:
    """Those that fare worst in any arm, in their own order."""
    ranked = [name for each in some for name in each.burdened.index[:1]]
    ranked += [name for rank in zip(*(each.worst_first[:_MOST_COLUMNS] for each in some), strict=True) for name in rank]
    every = some[0].table.index
    return every[every.isin(list(dict.fromkeys(ranked))[:_MOST_COLUMNS])]


def _chart(some: Sequence[_Parts], shown: pd.Index) -> Chart:
    measure, tables = part_measure(some[0].arm.summaries[0]), [each.table.loc[shown] for each in some]
    dots = [
        Dots(each.arm.name, table.score.tolist(), (table.low.tolist(), table.high.tolist()))
        for each, table in zip(some, tables, strict=True)
    ]
    rows = [f"{name} ({count(records, 'record')})" for name, records in tables[0].records.items()]
    caption = f"{'Higher' if measure.scale == 'share' else 'Lower'} is better. Bars are 95% intervals."
    return row_chart(f"{measure.title} by group", caption, Axis(measure.name, measure.scale), rows, dots)


def _table(part: Part, some: Sequence[_Parts], shown: pd.Index) -> Table:
    records = some[0].table.records
    rows = [[Cell("test records"), *(Cell(f"{records[name]:,}") for name in shown)]]
    for each in some:
        measure = part_measure(each.arm.summaries[0])
        cells = [
            Cell(measure.text(score), [measure.range(low, high)], "caution" if name in each.burdened else "plain")
            for name, score, low, high in each.table.loc[shown, ["score", "low", "high"]].itertuples()
        ]
        rows.append([Cell(each.arm.name), *cells])
    caption = f"The {len(shown)} of {len(records):,} that fare worst. " * (len(shown) < len(records))
    if any(len(each.burdened) for each in some):
        caption += f"A marked {part} clearly lost more to protection than the test set as a whole."
    return Table([part.capitalize(), *map(str, shown)], rows, caption, "scrolls")
