"""`fedpriv list`: the shipped scenarios and the named choices. It imports no torch, so it answers at once."""

import shutil
from collections.abc import Iterator
from textwrap import fill

from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog

_KEYS = ("scenario", *catalog.GROUPS, "aggregator")
_WIDTHS = 60, 120  # of the text, whatever the terminal's


def listing(key: str | None = None) -> str:
    """The values of one key, or of all."""
    if key is not None and key not in _KEYS:
        raise UserError(f"list: {key!r} has no named choices. {catalog.suggest(key, list(_KEYS))}")
    width = min(max(shutil.get_terminal_size().columns, _WIDTHS[0]), _WIDTHS[1])
    blocks = [
        block
        for each in (_KEYS if key is None else [key])
        for block in (_scenarios(width) if each == "scenario" else [_choices(each, width)])
    ]
    if key is None:
        blocks.append("`fedpriv list KEY` shows one key, such as scenario or server.")
    return "\n\n".join(blocks)


def _scenarios(width: int) -> Iterator[str]:
    for name, path in catalog.files("scenario").items():
        about = catalog.about(path)
        parts = {"Asks": about["question"], "Needs": about["needs"], "Takes": f"{about['takes']} on two cores"}
        yield "\n".join([f"scenario={name}", *(_hanging(f"  {lead:7}", text, width) for lead, text in parts.items())])


def _choices(key: str, width: int) -> str:
    described = catalog.descriptions(key)
    longest = max(map(len, described))
    return "\n".join(_hanging(f"{key}={name:{longest}}  ", text, width) for name, text in described.items())


def _hanging(lead: str, text: str, width: int) -> str:
    return fill(text, width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)
