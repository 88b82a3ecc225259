"""The top of the page: a row for each arm, what to choose, and whatever disturbed a run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fedpriv.report import choice, cost, gist, kinds
from fedpriv.report.arms import Arm, by_measure, fairly, grouped, names, quality_title
from fedpriv.report.blocks import Block, Cell, Note, Section, Table
from fedpriv.report.guarantees import epsilon_cell
from fedpriv.report.measures import ACCURACY, BALANCED, R2
from fedpriv.report.settings import TUNED, assignments, differing, value_text
from fedpriv.report.theft import Theft
from fedpriv.report.words import count, span

EVENTS = {
    "non_finite": "contributions were not finite, and counted as zero",
    "wrapped": "coordinates of the secure sum wrapped around; raise privacy.bits",
    "saturated": "values were too large for the secure sum, and were cut off; lower algorithm.lr or scale the data",
    "dropouts": "turns were missed by clients that dropped out",
    "dropped_sums": "secure sums were given up, since too many clients had dropped out; raise tolerance.dropouts",
    "garbled_sums": "secure sums came out as noise, since their masks were bound to different models",
    "refused": "turns were refused because the weights looked crafted",
}
_IN_COLUMNS = ("privacy", "privacy.unit", "privacy.epsilon", "defense", "secure_aggregation")
_MOST_SETTINGS = 4  # under an arm's name


def section(arms: Sequence[Arm]) -> Section:
    arms = fairly(arms)
    attacked = any(arm.attacks for arm in arms)
    header = ["Arm", "Protection", " or ".join(measure.title for measure in by_measure(arms))]
    header += ["ε against the server", "ε against other clients", "ε against the public"]
    header += ["What the attack got"] * attacked
    rows = [
        [
            Cell(arm.name, _distinction(arm, arms)),
            _protection_cell(arm),
            cost.quality_cell(arm, arms),
            *map(epsilon_cell, vars(arm.privacy.against).values()),
            *([kinds.headline_cell(arm)] if attacked else []),
        ]
        for arm in arms
    ]
    rows += [[name, Cell(""), score, *[Cell("")] * (len(header) - 3)] for name, score in cost.no_skill_rows(arms)]
    findings = [*kinds.findings(arms), *cost.findings(arms), *_disturbances(arms)]
    blocks: list[Block] = [gist.note(arms), Table(header, rows, _caption(arms)), *choice.blocks(arms)]
    return Section("The answer", _intro(arms), blocks, findings)


def _intro(arms: Sequence[Arm]) -> str:
    sizes = [summary.federation for arm in arms for summary in arm.summaries]
    clients, records = (span((getattr(each, key) for each in sizes), "{:,}".format) for key in ("clients", "records"))
    holders = "One client holds" if clients == "1" else f"{clients} clients hold"
    return (
        f"{holders} {records} records ({'; '.join(dict.fromkeys(map(_task, arms)))}). Clients train one model together "
        "by sending updates to a server, and the public sees the model. Differential privacy (DP) adds noise, so that "
        "it can be proven that one user or record changes what a party sees only so much. That limit is epsilon (ε): "
        "smaller is stronger. An arm is one way of setting this up."
    )


def _task(arm: Arm) -> str:
    """The data's name, and what is predicted from it."""
    source = value_text(arm.data.get("data.path") or arm.data.get("data") or "own data").removeprefix("…/")
    label = arm.data.get("data.label")
    target = f", to predict column {value_text(label)}" if label is not None else ""
    return source + target + f", tested on {len(arm.classes):,} classes" * (len(arm.classes) > 1)


def _distinction(arm: Arm, arms: Sequence[Arm]) -> list[str]:
    """A rate or a clip goes with the protection that it was tuned for, so it shows only beside the same protection."""
    twins = [other for other in arms if _protection_cell(other) == _protection_cell(arm)]
    among_twins = differing([other.settings for other in twins])
    keys = [key for key in differing([other.settings for other in arms]) if key not in _IN_COLUMNS]
    keys = [key for key in keys if (key in among_twins or not key.endswith(TUNED))]
    shown = assignments(arm.settings, [key for key in keys if arm.settings.get(key) is not None])
    shown = [each for each in shown if each not in arm.name.split()]  # a comparison names arms by their settings
    if len(shown) > _MOST_SETTINGS:
        shown = [*shown[: _MOST_SETTINGS - 1], f"and {len(shown) - _MOST_SETTINGS + 1} more, under Configuration"]
    remark = arm.runs[0].config.get("about", {}).get("remark")
    return [*shown, remark] if remark else shown


def _protection_cell(arm: Arm) -> Cell:
    details = ["secure aggregation"] * arm.summaries[0].federation.secure_aggregation
    details += ["ε is on its author's word"] * bool(arm.privacy.vouched_by)
    return Cell(arm.protection, details + [f"defense: {arm.defense}"] * bool(arm.defense and arm.is_private))


def _caption(arms: Sequence[Arm]) -> str:
    held_out = span((summary.federation.test_records for arm in arms for summary in arm.summaries), "{:,}".format)
    meanings = {
        ACCURACY: f"Accuracy is the share of {held_out} held-out records that the final model got right. ",
        BALANCED: f"Plain accuracy is the share of {held_out} held-out records that the final model got right. The "
        "classes are uneven, so arms are compared by balanced accuracy, in which each class counts alike. ",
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


def _disturbances(arms: Sequence[Arm]) -> Iterator[Note]:
    found = [(statement, arm) for arm in arms for statement in _disturbances_of(arm)]
    for (lead, text), some in grouped(found, lambda pair: pair[0]).items():
        yield Note(lead, text, names(arm for _, arm in some), "caution", "What it cost")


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
