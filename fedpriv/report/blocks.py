"""What a section is made of. Every string is plain text: only the templates write markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

Tone = Literal["alarm", "caution", "plain"]  # by urgency; none says "safe", on purpose
Topic = Literal["Who can learn what", "What is proven", "What was measured", "What it cost"]


def urgency(tone: Tone) -> int:
    """Sorts the most urgent first."""
    return get_args(Tone).index(tone)


@dataclass(frozen=True)
class Note:
    """A statement, led by its gist. It is about the named `arms`, or about the whole page."""

    kind: ClassVar[str] = "note"

    lead: str
    text: str
    arms: Sequence[str] = ()
    tone: Tone = "plain"
    topic: Topic = "What was measured"  # where it stands at the top of the page, if it is a finding


@dataclass(frozen=True)
class Cell:
    text: str
    details: Sequence[str] = ()  # smaller lines below
    tone: Tone = "plain"


@dataclass(frozen=True)
class Table:
    """A row's first cell names it. On a narrow screen `cards` stack, and what `scrolls` moves sideways."""

    kind: ClassVar[str] = "table"

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    layout: Literal["cards", "scrolls", "listing"] = "cards"


@dataclass(frozen=True)
class LegendEntry:
    label: str
    color: str
    glyph: str


@dataclass(frozen=True)
class Chart:
    kind: ClassVar[str] = "chart"

    title: str
    caption: str
    legend: Sequence[LegendEntry]
    svg: str  # the plot alone, as matplotlib wrote it
    size: tuple[int, int]  # in CSS pixels


@dataclass(frozen=True)
class Strip:
    """A row of pictures."""

    name: Cell
    pngs: Sequence[bytes]
    verdict: Cell = Cell("")
    labels: Sequence[str] = ()  # one under each picture
    ends_group: bool = False


@dataclass(frozen=True)
class Pictures:
    """The pictures in a column belong together."""

    kind: ClassVar[str] = "pictures"

    title: str
    caption: str
    strips: Sequence[Strip]


@dataclass(frozen=True)
class Heading:
    kind: ClassVar[str] = "heading"

    text: str
    aside: str = ""


Block = Note | Table | Chart | Pictures | Heading


@dataclass(frozen=True)
class Section:
    title: str
    intro: str
    blocks: Sequence[Block]
    findings: Sequence[Note] = ()  # they go to the top of the page
    banners: Sequence[Note] = ()  # and these above all else
