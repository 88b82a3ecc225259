"""The closing tables."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

from fedpriv.cli import audit
from fedpriv.privacy.guarantee import Guarantee, epsilon_text
from fedpriv.report import expectations, fairness
from fedpriv.report.arms import Arm, arms_of, fairly, quality_title
from fedpriv.report.kinds import attacks_on
from fedpriv.report.measures import R2
from fedpriv.report.overview import EVENTS
from fedpriv.report.words import figure
from fedpriv.results import Result, Summary


def show(result: Result) -> None:
    """Print the tables with which the command line ends, and where the report is."""
    arms = arms_of(result)
    table = _table("arm", quality_title(fairly(arms)), "ε server", "ε clients", "ε public")
    for arm in fairly(arms):
        against = map(epsilon_text, vars(arm.privacy.against).values())
        table.add_row(arm.name, _quality(arm), *against)
    notes = [f"{arm.name}: {note}" for arm in arms for note in _notes(arm.summaries, arm.privacy, len(arms) == 1)]
    notes += [f"{note.lead} {note.text}" for note in fairness.findings(arms)]
    _print(table, "", *_attacks(arms), *_audits(arms), *notes, *_expectations(arms), f"Report: {result.report}")


def _quality(arm: Arm) -> str:
    text = R2.text if arm.measure is R2 else "{:.1%}".format
    spread = f" ± {text(float(np.std(arm.qualities, ddof=1)))}" if len(arm.runs) > 1 else ""
    return text(arm.quality) + spread + ("" if arm.rmse is None else f" (RMSE {figure(arm.rmse)})")


def _attacks(arms: Sequence[Arm]) -> list[Table | str]:
    """In a table of their own, where a line for each fits a terminal."""
    table = _table("arm", "attack", "verdict", "what it got")
    for arm in arms:
        for index, attack in enumerate(attacks_on(arm)):
            table.add_row("" if index else arm.name, attack.name, attack.outcome()[0], attack.brief())
    return [table, ""] if table.rows else []


def _audits(arms: Sequence[Arm]) -> list[Table | str]:
    table = _table(*audit.HEADER)
    for row in audit.rows(arms):
        table.add_row(*row)
    return [table, "", *audit.notes(arms)] if table.rows else []


def _expectations(arms: Sequence[Arm]) -> list[Table | str]:
    table, rows = _table(*map(str.lower, expectations.HEADER)), expectations.rows(arms)
    for row in rows:
        table.add_row(*row)
    return ["", table, "", expectations.conclusion(rows)] if rows else []


def _table(*header: str) -> Table:
    return Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)


def _notes(summaries: list[Summary], privacy: Guarantee, in_full: bool) -> Iterator[str]:
    if in_full and privacy.placement != "none":
        noise = "" if privacy.noise_multiplier is None else f", noise multiplier {privacy.noise_multiplier:.4g}"
        yield f"{privacy.placement} DP at {privacy.unit} level ({privacy.relation}), delta {privacy.delta:.3g}{noise}."
    if privacy.vouched_by:
        yield f"ε rests on the word of the author of {privacy.vouched_by}. `fedpriv audit` tests it."
    if nominal := max(summary.privacy.nominal_epsilon or 0 for summary in summaries):
        yield f"the nominal ε of {epsilon_text(nominal)} does not hold, since the run's own parties broke its trust."
    if summaries[0].stopped_by_budget:
        yield f"stopped after round {summaries[0].rounds}, since the next could exceed privacy.epsilon."
    for event in sorted({event for summary in summaries for event in summary.events}):
        yield f"{sum(summary.events.get(event, 0) for summary in summaries)} {EVENTS.get(event, event)}."


def _print(*parts: object) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # a log or a pipe has no edge to wrap at
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, str))
