"""A table's columns by name, with the place in the file that each row came from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.holdout import Rows
from fedpriv.data.prepare import listed
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.choices import ColumnName
from fedpriv.data.tables.layout import Grid
from fedpriv.data.tables.spelling import NO_NUMBER, fold, tidy
from fedpriv.errors import UserError

UNNAMED = "unnamed "


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of one file, or those of the training file and then of the test file."""

    columns: dict[str, Cells]
    places: tuple[str, ...]  # each file, up to the line's number
    file: NDArray[np.int64]
    line: NDArray[np.int64]

    def place(self, row: int) -> str:
        return f"{self.places[self.file[row]]} {self.line[row]}"

    def take(self, rows: Rows) -> "Table":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        return Table(columns, self.places, self.file[rows], self.line[rows])

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column's values, with NaN for a missing one. Anything else that is no number is refused."""
        cells = self.columns[name]
        wrong = (~(np.abs(cells.number) < 1e30) & ~says_no_number(cells))[cells.codes]
        if wrong.any():
            row = int(wrong.argmax())
            raise UserError(
                f"{self.place(row)}: column {name} holds numbers or dates, and {cells.text(row)[:60]!r} cannot be read "
                f"as one ({wrong.sum():,} such value(s)). Correct it, check data.decimal and data.dates, list it in "
                f"data.missing, or declare data.columns={{{name}:category}}."
            )
        return cells.number[cells.codes]


def says_no_number(cells: Cells) -> NDArray[np.bool_]:
    return cells.absent | cells.among(NO_NUMBER)


def names_of(grid: Grid) -> list[str]:
    """With no header, a column's name is its number."""
    given = grid.names or map(str, range(len(grid.columns)))
    names = [tidy(name) or f"{UNNAMED}{at}" for at, name in enumerate(given)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(
            f"{grid.where}: several columns are named {listed(twice)}. Rename them, or if the file has no header, set "
            "data.header=false."
        )
    return names


def find(key: str, wanted: ColumnName, names: Sequence[str], grid: Grid) -> str:
    """The column that a key names, in any letter case, or else by its number."""
    text = tidy(str(wanted))
    if text in names:
        return text
    if len(alike := [name for name in names if fold(name) == fold(text)]) == 1:
        return alike[0]
    if text.removeprefix("-").isdecimal() and -len(names) <= int(text) < len(names):
        return names[int(text)]
    close = get_close_matches(text, names, 1, cutoff=0.75)
    hint = f"Did you mean {close[0]}?" if close else choices_of(names, grid)
    raise UserError(f"{key}: {grid.where} has no column {wanted}. {hint}")


def choices_of(names: Sequence[str], grid: Grid) -> str:
    if grid.names is None:
        return (
            f"It seems to have no header, so give a number from 0 to {len(names) - 1}, or name the columns with "
            "data.names. If it has one, set data.header=true."
        )
    return f"Its columns are: {listed(names, 30)}."
