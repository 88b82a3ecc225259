"""Telling the reader whether the page gives records away."""

from collections.abc import Sequence

from fedpriv.report.blocks import Note

_ADVICE = (
    "Share it, and the files beside it, only with those who may see the data. "
    "For a page without records, run “fedpriv compare FOLDER show_records=false”."
)
LEFT_OUT = Note(
    "This page leaves out training records, but the run folders still hold them.",
    "Share only this page and the figures and tables beside it. They show no record, class mean or row number, and "
    "none of the notes that quote the data. They do name classes and groups, and their scores come from private "
    "data without noise.",
)


def warning(lead: str) -> Note:
    """The banner of a section that shows records, or points at them."""
    return Note(lead, _ADVICE, tone="caution")


def merged(banners: Sequence[Note]) -> list[Note]:
    """With the advice given once."""
    leads = [note.lead for note in banners if note.text == _ADVICE]
    return [*(note for note in banners if note.text != _ADVICE), *[warning(" ".join(leads))] * bool(leads)]
