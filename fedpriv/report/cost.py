"""How good each model is: beside the same run without protection, and beside a model with no skill."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from fedpriv.report.arms import Arm, Balanced, grouped, names, other_differences, quality_title, reference
from fedpriv.report.blocks import Cell, Note
from fedpriv.report.charts import Levels
from fedpriv.report.measures import R2
from fedpriv.report.words import count, figure, percent, span

_Cost = partial(Note, topic="What it cost")
_HARDLY_EVER = 0.05


def quality_cell(arm: Arm, arms: Sequence[Arm]) -> Cell:
    details = [] if arm.rmse is None else [f"RMSE {figure(arm.rmse)}"]
    if len(arm.runs) > 1:
        details.append(f"{len(arm.runs)} repeats: {span(arm.qualities, arm.measure.text)}")
    details += [*gap(arm, arms), *_plainly(arm), *["not clearly above no skill"] * arm.lacks_skill]
    return Cell(arm.measure.text(arm.quality), details, "caution" if arm.lacks_skill else "plain")


def gap(arm: Arm, arms: Sequence[Arm]) -> list[str]:
    """To the same run without protection, if there is one."""
    if not (other := _comparable(arm, arms)):
        return []
    loss = round(other.quality - arm.quality, 3)
    size = f"{arm.measure.gap(abs(loss))} {'below' if loss > 0 else 'above'}" if loss else "level with"
    return [f"{size} “{other.name}”"]


def _plainly(arm: Arm) -> list[str]:
    if not isinstance(arm, Balanced):
        return []
    return [f"plain accuracy: {percent(arm.plain.quality)}", f"class “{arm.rare_class}”: {percent(_found(arm))}"]


def _found(arm: Arm) -> float:
    """The share of the rare class."""
    return float(arm.classes.score.iloc[int(arm.classes.records.argmin())])


def no_skill_rows(arms: Sequence[Arm]) -> Iterator[tuple[Cell, Cell]]:
    """A name and a score, for each data set."""
    for level, some in _by_no_skill(arms):
        first = some[0]
        whose = [f"on the data of “{first.name}”"] * (len(some) < len(arms))
        plain = [f"plain accuracy: {percent(first.plain.no_skill or 0)}"] if isinstance(first, Balanced) else []
        yield Cell("(no skill)", [f"always {_constant(first)}", *whose]), Cell(first.measure.text(level), plain)


def no_skill_level(arms: Sequence[Arm]) -> Levels:
    """For a chart of arms that share it."""
    level, *others = {arm.no_skill for arm in arms}
    return {} if level is None or others else {"no skill": level}


def _by_no_skill(arms: Sequence[Arm]) -> list[tuple[float, list[Arm]]]:
    alike = grouped(arms, lambda arm: (arm.measure, arm.no_skill))
    return [(level, some) for (_, level), some in alike.items() if level is not None]


def _constant(arm: Arm) -> str:
    return "the mean label" if arm.measure is R2 else "the commonest class"


def findings(arms: Sequence[Arm]) -> Iterator[Note]:
    yield from _price(arms)
    for level, some in _by_no_skill(arms):
        text = f"A model that always answers {_constant(some[0])} scores {some[0].measure.phrase(level)}."
        if lacking := [arm for arm in some if arm.lacks_skill]:
            text += " Training did not clearly beat that, so the model may be of no use, however private."
            yield _Cost("No better than a model with no skill.", text, names(lacking), "caution")
        else:
            yield _Cost("What no skill would score.", text, names(some) if len(some) < len(arms) else ())
    blind = (arm for arm in arms if arm.rare_class is not None and _found(arm) < _HARDLY_EVER)
    for name, some in grouped(blind, lambda arm: arm.rare_class).items():
        records = count(some[0].classes.records.min(), "test record")
        text = f"It found {span(map(_found, some), percent)} of that class's {records}. Plain accuracy hides that."
        yield _Cost(f"The model hardly ever finds class “{name}”.", text, names(some), "alarm")


def _comparable(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    other = reference(arm, arms)
    return other if other and math.isfinite(other.quality - arm.quality) else None


def _price(arms: Sequence[Arm]) -> Iterator[Note]:
    protected = [arm for arm in arms if not arm.is_unprotected]
    pairs = [(arm, other) for arm in protected if (other := _comparable(arm, arms))]
    pairs.sort(key=lambda pair: pair[1].quality - pair[0].quality)
    if pairs:
        ends = [_comparison(arm, other) for arm, other in dict.fromkeys([pairs[0], pairs[-1]])]
        text = f"{ends[0]}." if len(ends) == 1 else f"The smallest cost: {ends[0]}. The largest: {ends[1]}."
        if keys := dict.fromkeys(key for pair in pairs for key in other_differences(*pair)):
            text += f" Some of the arms compared also differ in {', '.join(keys)}."
        yield _Cost("What protection cost.", text)
    if alone := [arm for arm in protected if reference(arm, arms) is None]:
        text = "This page has no run without protection on the same data to compare with."
        yield _Cost(f"The cost in {quality_title(alone)} is not known.", text, names(alone))


def _comparison(arm: Arm, other: Arm) -> str:
    text = f"“{arm.name}” reached {arm.measure.phrase(arm.quality)}, {gap(arm, [other])[0]}"
    text += f" ({other.measure.text(other.quality)})"
    if arm.rare_class is not None and arm.rare_class == other.rare_class:
        text += f", and found {percent(_found(arm))} of class “{arm.rare_class}” instead of {percent(_found(other))}"
    return text
