"""How good each model is: beside the same run without protection, and beside a model with no skill."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from fedpriv.report.arms import Arm, grouped, names, other_differences, quality_title, reference
from fedpriv.report.blocks import Cell, Note
from fedpriv.report.charts import Levels
from fedpriv.report.measures import R2
from fedpriv.report.words import count, figure, percent, span

_Cost = partial(Note, topic="What it cost")
_FEW_CLASSES = 10  # among more, the rarest has too few records to tell anything
_HARDLY_EVER = 0.05


def quality_cell(arm: Arm, arms: Sequence[Arm]) -> Cell:
    details = [] if arm.rmse is None else [f"RMSE {figure(arm.rmse)}"]
    if len(arm.runs) > 1:
        details.append(f"{len(arm.runs)} repeats: {span(arm.qualities, arm.measure.text)}")
    details += [*gap(arm, arms), *balance(arm), *["not clearly above no skill"] * arm.lacks_skill]
    return Cell(arm.measure.text(arm.quality), details, "caution" if arm.lacks_skill else "plain")


def gap(arm: Arm, arms: Sequence[Arm]) -> list[str]:
    """To the same run without protection, if there is one."""
    if not (other := _comparable(arm, arms)):
        return []
    loss = round(other.quality - arm.quality, 3)
    size = f"{arm.measure.gap(abs(loss))} {'below' if loss > 0 else 'above'}" if loss else "level with"
    return [f"{size} “{other.name}”"]


def balance(arm: Arm) -> list[str]:
    """What accuracy hides where one class is far more common than the rest."""
    if arm.balanced is None:
        return []
    rarest = [f"class “{name}”: {percent(arm.classes.score[name])}" for name in _rarest(arm)]
    return [f"balanced: {percent(arm.balanced)}", *rarest]


def no_skill_level(arms: Sequence[Arm]) -> Levels:
    """For a chart of arms that share it."""
    level, *others = {arm.no_skill for arm in arms}
    return {} if level is None or others else {"no skill": level}


def no_skill_guess(arm: Arm) -> str:
    return "the mean label" if arm.measure is R2 else "the commonest class"


def findings(arms: Sequence[Arm]) -> Iterator[Note]:
    yield from _price(arms)
    for (measure, level), some in grouped(arms, lambda arm: (arm.measure, arm.no_skill)).items():
        if level is None:
            continue
        text = f"A model that always answers {no_skill_guess(some[0])} scores {measure.phrase(level)}."
        if lacking := [arm for arm in some if arm.lacks_skill]:
            text += " Training did not clearly beat that, so the model may be of no use, however private."
            yield _Cost("No better than a model with no skill.", text, names(lacking), "caution")
        else:
            yield _Cost("What no skill would score.", text, names(some) if len(some) < len(arms) else ())
    for name, some in grouped(filter(_rarest, arms), lambda arm: _rarest(arm)[0]).items():
        if blind := [arm for arm in some if arm.classes.score[name] < _HARDLY_EVER]:
            found = span((arm.classes.score[name] for arm in blind), percent)
            text = f"It found {found} of that class's {count(blind[0].classes.records[name], 'test record')}."
            lead = f"The model hardly ever finds class “{name}”."
            yield _Cost(lead, f"{text} Accuracy hides that, since the class is rare.", names(blind), "alarm")


def _rarest(arm: Arm) -> list[str]:
    """Where it deserves a figure of its own."""
    return [arm.classes.records.idxmin()] if arm.balanced is not None and len(arm.classes) <= _FEW_CLASSES else []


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
    for name in _rarest(arm):
        if name in other.classes.index:
            own, others = (percent(each.classes.score[name]) for each in (arm, other))
            text += f", and found {own} of the rare class “{name}” instead of {others}"
    return text
