"""Putting the sections on one page that needs no script and fetches nothing."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from fedpriv.report import (
    attribute,
    audit,
    curves,
    details,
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
from fedpriv.report.arms import Arm, arms_of
from fedpriv.report.blocks import Note, Section, Tone
from fedpriv.results import Result
from fedpriv.results.files import write_text

# In the page's order. Each gives None where the runs hold nothing for it.
SECTIONS: tuple[Callable[[Sequence[Arm]], Section | None], ...] = (
    overview.section,
    expectations.section,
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
    tradeoffs.section,
    curves.section,
    details.time_section,
    details.settings_section,
)


def write_report(result: Result) -> None:
    """Write `result.report`, for one run or for a scenario's arms and repeats."""
    arms = arms_of(result)
    sections = [section for build in SECTIONS if (section := build(arms))]
    page = _template().render(
        about=result.about,
        arm_count=len(arms),
        sections=sections,
        findings=_by_urgency(note for section in sections for note in section.findings),
        banners=_by_urgency(note for section in sections for note in section.banners),
    )
    write_text(result.report, page)


def _by_urgency(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: get_args(Tone).index(note.tone))


@cache
def _template() -> Template:
    loader = PackageLoader("fedpriv.report")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html")
