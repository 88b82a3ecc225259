"""What the scenario expected, beside what it got."""

import math
from collections.abc import Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report.arms import Arm
from fedpriv.report.blocks import Cell, Note, Section, Table
from fedpriv.results.expectations import BOUNDS, EPSILONS, Check

HEADER = ("Arm", "Expected", "Got", "Verdict")


def rows(arms: Sequence[Arm]) -> list[tuple[str, str, str, str]]:
    """For each expectation of each arm, the repeat that came nearest to missing it, or missed it by most."""
    found = []
    for arm in arms:
        for repeats in zip(*(run.checks for run in arm.runs), strict=True):
            worst, missed = max(repeats, key=_excess), sum(not each.met for each in repeats)
            verdict = (
                "met" if not missed else "NOT MET" + f" in {missed} of {len(repeats)} repeats" * (len(repeats) > 1)
            )
            expected = f"{worst.metric} {worst.bound.replace('_', ' ')} {worst.limit:.10g}"
            found.append((arm.name, expected, _got(worst), verdict))
    return found


def conclusion(found: Sequence[tuple[str, str, str, str]]) -> str:
    missed = sum(verdict != "met" for *_, verdict in found)
    return f"Expectations not met: {missed} of {len(found)}." if missed else f"Expectations met: all {len(found)}."


def section(arms: Sequence[Arm]) -> Section | None:
    if not (found := rows(arms)):
        return None
    cells = [
        [*map(Cell, rest), Cell(verdict, tone="plain" if verdict == "met" else "alarm")] for *rest, verdict in found
    ]
    caption = "Every repeat must meet an expectation, and the worst is shown. An attack that fails proves nothing."
    intro, table = "Bounds that were set before the run.", Table(HEADER, cells, caption)
    if not (missed := [row for row in found if row[-1] != "met"]):
        return Section("Expectations", intro, [table], [Note(conclusion(found), "They are listed below.")])
    text = " ".join(f"“{arm}” expected {expected}, and got {got}." for arm, expected, got, _ in missed)
    return Section("Expectations", intro, [table], banners=[Note(conclusion(found), text, tone="alarm")])


def _excess(check: Check) -> float:
    if check.value is None:
        return math.inf
    return (check.value - check.limit) * (1 if check.bound in ("below", "at_most") else -1)


def _got(check: Check) -> str:
    if check.value is None:
        return f"nothing ({check.remark})"
    if check.value == math.inf:
        return "no guarantee"
    texts = [epsilon_text(check.value) if check.metric in EPSILONS else f"{check.value:.6g}", repr(check.value)]
    # Rounding must not make a figure contradict its verdict.
    text = next(each for each in texts if BOUNDS[check.bound](float(each), check.limit) == check.met)
    return f"{text} ({check.remark})" if check.remark else text
