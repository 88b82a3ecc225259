"""The top of the page: a row for each arm, what privacy cost, and whatever disturbed a run."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from fedpriv.report.arms import Arm, by_measure, names, other_differences, quality_title, reference
from fedpriv.report.blocks import Cell, Note, Section, Table
from fedpriv.report.guarantees import epsilon_cell
from fedpriv.report.kinds import headline_cell
from fedpriv.report.measures import ACCURACY, R2
from fedpriv.report.settings import assignments, differing
from fedpriv.report.theft import Theft
from fedpriv.report.words import count, figure, span

EVENTS = {
    "non_finite": "contributions were not finite, and counted as zero",
    "wrapped": "coordinates of the secure sum wrapped around; raise privacy.bits",
    "saturated": "values were too large for the secure sum, and were cut off; lower algorithm.lr or scale the data",
    "dropouts": "turns were missed by clients that dropped out",
    "dropped_sums": "secure sums were given up, since too many clients had dropped out; raise tolerance.dropouts",
    "garbled_sums": "secure sums came out as noise, since their masks were bound to different models",
    "refused": "turns were refused because the weights looked crafted",
}
_IN_COLUMNS = ("privacy", "privacy.unit", "privacy.epsilon", "defense")
_MOST_SETTINGS = 4  # under an arm's name


def section(arms: Sequence[Arm]) -> Section:
    attacked = any(arm.attacks for arm in arms)
    keys = [key for key in differing([arm.settings for arm in arms]) if key not in _IN_COLUMNS]
    header = [
        "Arm",
        "Protection",
        " or ".join(measure.title for measure in by_measure(arms)),
        "ε against the server",
        "ε against other clients",
        "ε against the public",
    ]
    rows = [
        [
            _name_cell(arm, keys),
            _protection_cell(arm),
            _quality_cell(arm, arms),
            *map(epsilon_cell, vars(arm.privacy.against).values()),
            *([headline_cell(arm)] if attacked else []),
        ]
        for arm in arms
    ]
    intro = (
        "Clients train one model together by sending updates to a server, and the public sees the model. "
        "Differential privacy (DP) adds noise so that a limit, epsilon (ε), can be proven on what each party learns. "
        "A smaller ε is stronger. An arm is one way of setting this up."
    )
    table = Table(header + ["What the attack got"] * attacked, rows, _caption(arms))
    return Section("The answer", intro, [table], [*_disturbances(arms), *_cost(arms)])


def _name_cell(arm: Arm, keys: Sequence[str]) -> Cell:
    shown = assignments(arm.settings, [key for key in keys if arm.settings.get(key) is not None])
    if len(shown) > _MOST_SETTINGS:
        shown = [*shown[: _MOST_SETTINGS - 1], f"and {len(shown) - _MOST_SETTINGS + 1} more, under Configuration"]
    remark = arm.runs[0].config.get("about", {}).get("remark")
    return Cell(arm.name, [*shown, remark] if remark else shown)


def _protection_cell(arm: Arm) -> Cell:
    details = ["secure aggregation"] * arm.summaries[0].federation.secure_aggregation
    details += ["ε is on its author's word"] * bool(arm.privacy.vouched_by)
    return Cell(arm.protection, details + ([f"defense: {arm.defense}"] if arm.defense else []))


def _quality_cell(arm: Arm, arms: Sequence[Arm]) -> Cell:
    details = [] if arm.rmse is None else [f"RMSE {figure(arm.rmse)}"]
    if len(arm.runs) > 1:
        details.append(f"{len(arm.runs)} repeats: {span(arm.qualities, arm.measure.text)}")
    if other := _comparable(arm, arms):
        details.append(_gap(arm, other))
    return Cell(arm.measure.text(arm.quality), details)


def _comparable(arm: Arm, arms: Sequence[Arm]) -> Arm | None:
    other = reference(arm, arms)
    return other if other and math.isfinite(other.quality - arm.quality) else None


def _gap(arm: Arm, other: Arm) -> str:
    loss = round(other.quality - arm.quality, 3)
    gap = f"{arm.measure.gap(abs(loss))} {'below' if loss > 0 else 'above'}" if loss else "level with"
    return f"{gap} “{other.name}”"


def _caption(arms: Sequence[Arm]) -> str:
    held_out = span((summary.federation.test_records for arm in arms for summary in arm.summaries), "{:,}".format)
    meanings = {
        ACCURACY: f"Accuracy is the share of {held_out} held-out records that the final model got right. ",
        R2: f"R² is the share of the variance in {held_out} held-out records' labels that the final model explains: "
        "1 is perfect, and 0 is no better than their mean. RMSE is the root of its mean squared error. ",
    }
    caption = "".join(meanings[measure] for measure in by_measure(arms))
    if Theft.among(arms):
        caption += "A blind guess is what the attacker gets without seeing any update. "
    if any(arm.attacks for arm in arms):
        caption += "“95%” marks an interval. An attack that fails proves nothing. "
    if any(len(arm.runs) > 1 for arm in arms):
        return caption + f"Over repeats, {quality_title(arms)} and attack scores are means, and ε is the worst."
    return caption + "Each figure comes from a single run, so a small difference may be chance."


def _cost(arms: Sequence[Arm]) -> Iterator[Note]:
    protected = [arm for arm in arms if not arm.is_unprotected]
    pairs = [(arm, other) for arm in protected if (other := _comparable(arm, arms))]
    pairs.sort(key=lambda pair: pair[1].quality - pair[0].quality)
    if pairs:
        ends = [
            f"“{arm.name}” reached {'an R² of ' * (arm.measure is R2)}{arm.measure.text(arm.quality)}, "
            f"{_gap(arm, other)} ({other.measure.text(other.quality)})"
            for arm, other in dict.fromkeys([pairs[0], pairs[-1]])
        ]
        text = f"{ends[0]}." if len(ends) == 1 else f"The smallest cost: {ends[0]}. The largest: {ends[1]}."
        if keys := dict.fromkeys(key for pair in pairs for key in other_differences(*pair)):
            text += f" Some of the arms compared also differ in {', '.join(keys)}."
        yield Note("What protection cost.", text)
    if alone := [arm for arm in protected if reference(arm, arms) is None]:
        text = "This page has no run without privacy on the same data to compare with."
        yield Note(f"The cost in {quality_title(alone)} is not known.", text, names(alone))


def _disturbances(arms: Sequence[Arm]) -> Iterator[Note]:
    found: dict[tuple[str, str], list[Arm]] = {}
    for arm in arms:
        for statement in _disturbances_of(arm):
            found.setdefault(statement, []).append(arm)
    for (lead, text), some in found.items():
        yield Note(lead, text, names(some), "caution")


def _disturbances_of(arm: Arm) -> Iterator[tuple[str, str]]:
    if stopped := [summary.rounds for summary in arm.summaries if summary.stopped_by_budget]:
        played = f"{span(stopped, str)} of {count(arm.settings['rounds'], 'round')}"
        yield "The privacy budget stopped training.", f"It ended after {played}, since the next could exceed ε."
    if not any(summary.rounds for summary in arm.summaries):
        text = f"The {arm.measure.name} is that of the untrained model, and no client sent anything."
        yield "No round was played.", text
    events = sum((Counter(summary.events) for summary in arm.summaries), Counter[str]())
    if events:
        listed = " ".join(f"{number:,} {EVENTS.get(event, event)}." for event, number in sorted(events.items()))
        yield "During training:" if len(arm.runs) == 1 else "During training, over all repeats:", listed
