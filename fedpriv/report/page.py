"""Putting the sections on one page that needs no script and fetches nothing."""

from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from fedpriv.report import (
    attribute,
    audit,
    curves,
    details,
    disclosure,
    expectations,
    fairness,
    gallery,
    guarantees,
    kinds,
    membership,
    overview,
    properties,
    prototypes,
    theft,
    tokens,
    tradeoffs,
    trust,
)
from fedpriv.report.arms import Arm, arms_of, grouped
from fedpriv.report.blocks import Note, Section, Topic, urgency
from fedpriv.report.exports import export
from fedpriv.report.markup import render
from fedpriv.results import Result
from fedpriv.results.files import write_text

# In the page's order. Each gives None where the runs hold nothing for it.
SECTIONS: tuple[Callable[[Sequence[Arm]], Section | None], ...] = (
    overview.section,
    expectations.section,
    tradeoffs.section,
    guarantees.section,
    trust.section,
    audit.section,
    theft.section,
    gallery.section,
    tokens.section,
    membership.section,
    properties.section,
    attribute.section,
    prototypes.section,
    kinds.unknown_section,
    fairness.section,
    curves.section,
    details.time_section,
    details.settings_section,
)


def write_report(result: Result, show_records: bool | None = None) -> None:
    """Write `result.report` for one run or for a scenario's arms and repeats, and its figures and tables beside it.

    Unless `show_records` says otherwise, the page shows training records only if every run's configuration lets it.
    """
    if show_records is None:
        show_records = all(run.config.get("show_records", True) for run in result.runs)
    arms = arms_of(result, show_records)
    sections = [section for build in SECTIONS if (section := build(arms))]
    findings = grouped(_by_urgency(note for each in sections for note in each.findings), lambda note: note.topic)
    banners = [*(note for section in sections for note in section.banners), *[disclosure.LEFT_OUT] * (not show_records)]
    page = render(
        "page.html",
        about=result.about,
        arm_count=len(arms),
        sections=[section for section in sections if section.blocks],
        findings={topic: findings[topic] for topic in get_args(Topic) if topic in findings},
        banners=_by_urgency(disclosure.merged(banners)),
    )
    export(sections, result.folder)
    write_text(result.report, page)  # last, since it marks the folder as finished


def _by_urgency(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: urgency(note.tone))
