"""The page's figures as SVG and its tables as CSV, in two folders beside it."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import pandas as pd

from fedpriv.report.blocks import Chart, Heading, Pictures, Section, Table
from fedpriv.report.markup import render
from fedpriv.results.files import write_text, writing
from fedpriv.results.sheet import write_sheet

FIGURES, TABLES = "figures", "tables"
_LONGEST_NAME = 60


def export(sections: Sequence[Section], folder: Path) -> None:
    for earlier in (*folder.glob(f"{FIGURES}/*.svg"), *folder.glob(f"{TABLES}/*.csv")):
        with writing(earlier):
            earlier.unlink()  # it may show records that this page leaves out
    for title, block in _titled(sections):
        if isinstance(block, Table):
            # Without a byte order mark, Excel garbles ε.
            write_sheet(_new_file(folder / TABLES, title, ".csv"), _frame(block), "utf-8-sig")
        else:
            write_text(_new_file(folder / FIGURES, title, ".svg"), render(f"{block.kind}.svg", block=block))


def _titled(sections: Sequence[Section]) -> Iterator[tuple[str, Table | Chart | Pictures]]:
    """A table goes by the heading above it."""
    for section in sections:
        heading = section.title
        for block in section.blocks:
            if isinstance(block, Heading):
                heading = block.text
            elif isinstance(block, Table):
                yield heading, block
            elif isinstance(block, Chart | Pictures):
                yield block.title, block


def _new_file(folder: Path, title: str, suffix: str) -> Path:
    """A title may hold a user's text, so only its plain letters and digits are kept."""
    with writing(folder):
        folder.mkdir(exist_ok=True)
    words = re.findall(r"[a-z0-9]+", title.lower().replace("²", "2").replace("ε", "epsilon"))
    stem = "-".join(words)[:_LONGEST_NAME].rstrip("-")
    paths = (folder / (stem + f"-{number}" * (number > 1) + suffix) for number in count(1))
    return next(path for path in paths if not path.exists())


def _frame(table: Table) -> pd.DataFrame:
    """A cell's small print gets a column of its own, so that a figure stands alone."""
    columns: list[tuple[str, list[str]]] = []
    for name, *cells in zip(table.header, *table.rows, strict=True):
        columns.append((name, [cell.text for cell in cells]))
        if any(cell.details for cell in cells):
            columns.append((f"{name}: details", ["; ".join(cell.details) for cell in cells]))
    names, values = zip(*columns, strict=True)
    return pd.DataFrame(list(zip(*values, strict=True)), columns=list(names))
