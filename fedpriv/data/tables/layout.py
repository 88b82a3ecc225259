"""Finding the table among a file's rows: past a title, under a header or none, and above a total."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from statistics import median

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedpriv.data.prepare import listed
from fedpriv.data.tables.spelling import MISSING, NO_NUMBER, fold, is_number, tidy
from fedpriv.errors import UserError

Row = tuple[int, list[str]]  # its line in the file, and its cells

CELL_LIMIT = 10**8
_HEAD = 60
_CELLS_AT_ONCE = 10_000
_SUMMARY = re.compile(r"(grand )?totals?|sum|summe|gesamt", re.IGNORECASE)


@dataclass(frozen=True)
class Heading:
    """What the user said of the header."""

    label: str | int | None
    header: bool | None
    names: tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Grid:
    where: str
    kind: str
    names: list[str] | None  # None where there is no header
    columns: list[pa.Array]  # of text
    lines: NDArray[np.int64]
    separator: str | None  # None for a source that stores numbers as numbers
    notes: tuple[str, ...] = ()


def arrange(where: str, kind: str, rows: Iterator[Row], heading: Heading, separator: str | None) -> Grid:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    head = list(islice(rows, _HEAD))
    if not head:
        raise UserError(f"{where} holds no rows. Name a file that holds a table.")
    width = max(Counter(len(cells) for _, cells in head).items(), key=lambda each: each[::-1])[0]
    if width < 2:
        raise UserError(
            f"{where}, read as {kind}, has one column, and a table needs a label and a feature. Check the file, "
            "data.separator and data.encoding."
        )
    start, has_header = _start([cells for _, cells in head], width, heading)
    body = head[start + has_header :]
    if not body:
        raise UserError(f"{where} has no rows under line {head[start][0]}. Give a table with a row for each record.")
    used = max((_length(cells) for _, cells in head[start:] if len(cells) == width), default=width)
    names = [tidy(cell) for cell in _fitted(where, head[start], used, width)] if has_header else None
    columns, lines, footer = _columns(where, chain(body, rows), used, width)
    if heading.names is not None:
        names = list(heading.names)
        if not used <= len(names) <= width:
            raise UserError(f"data.names: {len(names)} names for the {used} columns of {where}. Give one for each.")
        names += [""] * (width - len(names))
    left_out = [line for line, _ in head[:start]] + footer
    notes = [f"{where}: line {listed(left_out)} left out, as a title, a total or a remark."] if left_out else []
    return Grid(where, kind, names, columns, lines, separator, tuple(notes))


def check_cells(where: object, cells: int) -> None:
    if cells > CELL_LIMIT:
        raise UserError(f"{where} has more than {CELL_LIMIT:,} cells, which is the limit. Use fewer rows or columns.")


def _start(head: list[list[str]], width: int, heading: Heading) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    if isinstance(heading.label, str) and not heading.label.isdecimal() and heading.header is not False:
        label = fold(heading.label)
        naming = [at for at, cells in enumerate(head) if filled[at] > 1 and label in map(fold, cells)]
        if naming:
            return max(naming, key=lambda at: (len(head[at]) == width, filled[at], -at)), True
    usual = median(filled)
    start = next((at for at, count in enumerate(filled) if 2 * count > usual and not _is_remark(head[at], width)), 0)
    if heading.header is not None:
        return start, heading.header
    return start, heading.names is None and _looks_like_names(head[start], head[start + 1 :])


def _is_remark(cells: list[str], width: int) -> bool:
    return len(cells) != width and cells[0].startswith("#")


def _looks_like_names(first: list[str], below: list[list[str]]) -> bool:
    """Words above the columns of numbers; or pandas' 0, 1, 2; or, with no numbers to go by, words that never recur."""
    cells = [tidy(cell) for cell in first[: _length(first)]]
    numbered = [cell.removesuffix(".0") for cell in cells if cell]
    if len(numbered) > 2 and numbered == [str(at) for at in range(len(numbered))]:
        return True
    columns = [[tidy(row[at]) for row in below if at < len(row)] for at in range(len(cells))]
    pairs = list(zip(cells, columns, strict=True))
    above_numbers = [cell for cell, column in pairs if 2 * sum(map(is_number, column)) > len(column)]
    if above_numbers:
        said = [cell for cell in above_numbers if cell not in ("", *MISSING) and cell.lower() not in NO_NUMBER]
        return 2 * sum(map(is_number, said)) < len(said)
    return not any(cell in column for cell, column in pairs)


def _columns(
    where: str, rows: Iterator[Row], used: int, width: int
) -> tuple[list[pa.Array], NDArray[np.int64], list[int]]:
    """The columns, each row's line, and the lines left out at the end. Python holds few of the cells at a time."""
    pieces: list[pa.Array] = []
    lines: list[NDArray[np.int64]] = []
    footer: list[int] = []
    count, step = 0, max(_HEAD, _CELLS_AT_ONCE // width)
    batch = list(islice(rows, step))
    while batch:
        following = list(islice(rows, step))
        if len(following) < step:
            batch, following = batch + following, []
            while len(batch) > 1 and _is_footer(batch[-1][1], batch[-_HEAD:-1], width):
                footer.insert(0, batch.pop()[0])
        check_cells(where, (count := count + len(batch)) * width)
        cells = [row[1] if len(row[1]) == width else _fitted(where, row, used, width) for row in batch]
        pieces.append(pa.array(list(chain.from_iterable(cells)), pa.large_string()))
        lines.append(np.array([line for line, _ in batch]))
        batch = following
    by_row = pa.concat_arrays(pieces)
    pieces.clear()
    return [by_row.take(np.arange(at, len(by_row), width)) for at in range(width)], np.concatenate(lines), footer


def _is_footer(cells: list[str], above: list[Row], width: int) -> bool:
    """A line with no separator, or one that opens with a word such as "Total" which its column does not hold."""
    at, word = next((at, cell) for at, cell in enumerate(cells) if cell.strip())
    is_summary = _SUMMARY.fullmatch(word.strip(" :")) and not any(row[at : at + 1] == [word] for _, row in above)
    return len(cells) == 1 < width or bool(is_summary)


def _fitted(where: str, row: Row, used: int, width: int) -> list[str]:
    """Only empty cells at the end may be missing or too many."""
    line, cells = row
    if len(cells) < used or _length(cells) > width:
        raise UserError(
            f"{where}, line {line}: {len(cells)} value(s), where most lines have {width}: {listed(cells, 4)[:80]}. "
            "Complete or remove the line, put a value that holds the separator in quotes, or set data.separator."
        )
    return (cells + [""] * width)[:width]


def _length(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)
