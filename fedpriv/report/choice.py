"""Which arm keeps whom from learning, at the least cost in accuracy. Only a proven epsilon counts."""

import math
from collections.abc import Iterator, Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report import cost
from fedpriv.report.arms import Arm, grouped, quality_title
from fedpriv.report.blocks import Block, Cell, Heading, Table
from fedpriv.report.guarantees import is_weak, levels_of
from fedpriv.report.kinds import attacks_on
from fedpriv.report.settings import TUNED, assignments, differing, group_of

_TRUST = {
    "central": Cell(
        "If you trust the server", ["to see updates and to add the noise; ε holds against clients and the public"]
    ),
    "distributed": Cell(
        "If you trust the other clients", ["to add their noise and not to collude; ε holds against the server too"]
    ),
    "local": Cell("If you trust nobody", ["ε holds against everyone"]),
}
_UNITS = {"instance": "To protect each record", "user": "To protect all of a user's records"}
_MOST_RIVALS = 3


def blocks(arms: Sequence[Arm]) -> Iterator[Block]:
    """A table for each data set on which there is something to choose between."""
    by_data = grouped(filter(_is_sound, arms), lambda arm: repr(arm.data))
    keys = differing([some[0].data for some in by_data.values()])
    for some in by_data.values():
        kinds = {(arm.privacy.unit, level) for arm, level in levels_of(some).items()}
        if len(kinds) < len(some) or len({arm.privacy.placement for arm in some}) > 1:
            units = [unit for unit in _UNITS if any(arm.privacy.unit == unit for arm in some)]
            header = ["Trust", "ε at most", *(_UNITS[unit] for unit in units)]
            aside = " ".join([f"the best {quality_title(some)} with a guarantee", *assignments(some[0].data, keys)])
            yield Heading("What to choose", aside)
            yield Table(header, list(_rows(some, units, arms)), _caption(some, arms))


def is_doubted(arm: Arm) -> bool:
    """Whether its epsilon rests on an author's word, or a measurement contradicts it."""
    is_rejected = any(summary.audit and summary.audit.rejected for summary in arm.summaries)
    return bool(arm.privacy.vouched_by) or is_rejected or any(attack.breaches() for attack in attacks_on(arm))


def _is_sound(arm: Arm) -> bool:
    privacy = arm.privacy
    if privacy.epsilon is None or is_weak(privacy.epsilon) or privacy.placement not in _TRUST:
        return False
    is_broken = any(summary.privacy.nominal_epsilon is not None for summary in arm.summaries)
    return math.isfinite(arm.quality) and not is_broken and not is_doubted(arm)


def _rows(some: Sequence[Arm], units: Sequence[str], arms: Sequence[Arm]) -> Iterator[list[Cell]]:
    levels, ranked = levels_of(some), sorted(some, key=lambda arm: -arm.quality)
    for placement in _TRUST:
        if not any(arm.privacy.placement == placement for arm in some):
            continue
        allowed = [arm for arm in ranked if arm.privacy.placement in (placement, "local")]  # which needs no trust
        before = None
        for level in sorted({levels[arm] for arm in allowed}):
            rankings = [[arm for arm in allowed if arm.privacy.unit == u and levels[arm] <= level] for u in units]
            if (best := [ranking[:1] for ranking in rankings]) != before:  # a weaker ε must buy something
                trust = _TRUST[placement] if before is None else Cell(_TRUST[placement].text)
                yield [trust, Cell(epsilon_text(level)), *(_pick(each, arms) for each in rankings)]
            before = best


def _pick(ranking: Sequence[Arm], arms: Sequence[Arm]) -> Cell:
    if not ranking:
        return Cell("no such arm")
    best, *others = ranking
    score = ", ".join([best.measure.text(best.quality), *cost.gap(best, arms)])
    if all(arm.lacks_skill for arm in ranking):
        return Cell(
            "none is of shown use", [f"the best, “{best.name}”, is not clearly above no skill", score], "caution"
        )
    details = [score]
    if close := [arm for arm in others if not _is_ahead(best, arm)]:
        listed = [f"“{arm.name}” ({arm.measure.text(arm.quality)})" for arm in close[:_MOST_RIVALS]]
        more = len(close) - len(listed)
        details.append(f"too close to call: {', '.join(listed)}" + f" and {more} more" * (more > 0))
    elif others:
        lead = f"{best.measure.gap(best.quality - others[0].quality)} ahead of “{others[0].name}”"
        is_repeated = min(len(best.runs), len(others[0].runs)) > 1
        details.append(lead + (", and ahead in every repeat" if is_repeated else ", in a single run"))
    return Cell(best.name, details)


def _is_ahead(arm: Arm, other: Arm) -> bool:
    """Beyond the spread over repeats, and beyond the luck of the test set."""
    margin = math.hypot(arm.margin(arm.quality), other.margin(other.quality))
    return min(arm.qualities) > max(other.qualities) and arm.quality - other.quality > margin


def _caption(some: Sequence[Arm], arms: Sequence[Arm]) -> str:
    keys = differing([arm.settings for arm in some])
    caption = "The order holds only for the settings that were run. "
    if not any(key.endswith(TUNED) for key in keys):
        caption += "These arms share one learning rate and clip, which seldom suit them all: tuning may change it. "
    if others := [key for key in keys if group_of(key) != "privacy" and not key.endswith(TUNED)]:
        caption += f"The arms also differ in {', '.join(others)}. "
    caption += "“Too close to call” is a gap within the spread over repeats, or within the luck of the test set. "
    if len({arm.privacy.relation for arm in some}) > 1:
        caption += "The placements hide slightly different things at the same ε: see “The guarantees”. "
    if any(arm.privacy.epsilon is not None and not _is_sound(arm) for arm in arms):
        caption += "An ε that is weak, unproven, broken or contradicted by this page does not count."
    return caption.strip()
