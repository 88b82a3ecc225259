"""The columns that are more than features: the label, the user, the site and the group."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.arrays import as_numbers_if_so
from fedpriv.data.holdout import Rows
from fedpriv.data.tables.features import ABSENT, holds_numbers, spelled
from fedpriv.data.tables.table import Table
from fedpriv.errors import UserError

_MOST_GROUPS = 20


def labeled_rows(table: Table, label: str, classes: Sequence[str], notes: list[str]) -> Rows:
    cells = table.columns[label]
    lacks = (cells.absent & ~cells.among([name.lower() for name in classes]))[cells.codes]
    for at, place in enumerate(table.places):
        if lacks[table.file == at].all():
            raise UserError(f"data.label: column {label} has no values in {place.rpartition(',')[0]}. Choose another.")
    if lacks.any():
        row = int(lacks.argmax())
        notes.append(
            f"{lacks.sum():,} row(s) with no label are left out, from {table.place(row)} ({cells.text(row)!r})."
        )
    return np.flatnonzero(~lacks)


def users_of(table: Table, name: str) -> NDArray[Any]:
    """As written, since identifiers may differ in case or in leading zeros alone."""
    cells = table.columns[name]
    if (lacks := cells.absent[cells.codes]).any():
        raise UserError(
            f"{table.place(int(lacks.argmax()))}: column {name} names no user ({lacks.sum():,} such row(s)), so "
            "nobody knows whose privacy is at stake. Fill it in, remove those rows, or change data.missing."
        )
    texts = np.array([text.removesuffix(".0") for text in cells.texts.to_pylist()])
    return as_numbers_if_so(texts[cells.codes])


def sites_of(table: Table, name: str, public: Rows) -> NDArray[np.str_]:
    """Spellings that differ only in case or spaces are one site."""
    cells = table.columns[name]
    if (lacks := cells.absent[cells.codes]).any():
        raise UserError(
            f"{table.place(int(lacks.argmax()))}: column {name} names no site ({lacks.sum():,} such row(s)). "
            "Fill it in, remove those rows, or change data.missing."
        )
    return spelled(cells, public, (), []).astype(str)[cells.codes]


def groups_of(table: Table, name: str, public: Rows) -> NDArray[np.str_]:
    """Numbers with many values are cut at the public quartiles."""
    cells = table.columns[name]
    if not holds_numbers(cells, public) or len(set(cells.keys[cells.codes[public]])) <= _MOST_GROUPS:
        return spelled(cells, public, (), []).astype(str)[cells.codes]
    values = table.numbers(name)
    edges = np.unique(np.nanquantile(values[public], [0.25, 0.5, 0.75], method="lower"))
    bands = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    names = np.array([f"under {edges[0]:g}", *bands, f"{edges[-1]:g} or more", ABSENT])
    return names[np.where(np.isnan(values), -1, np.digitize(values, edges))]


def are_classes(labels: NDArray[np.float64]) -> bool:
    """Whole numbers in a narrow range, or that repeat and are few or count from 0 or 1."""
    distinct = np.unique(labels[~np.isnan(labels)])
    span, repeats = distinct[-1] - distinct[0], 2 * len(distinct) <= len(labels)
    counted = distinct[0] in (0, 1) and len(distinct) > 0.9 * span
    return bool(
        (distinct == np.floor(distinct)).all() and (span < 20 or (repeats and (len(distinct) <= 10 or counted)))
    )
