"""From a table's cells to records, whatever file or frame they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.holdout import Hashes, Rows
from fedpriv.data.prepare import Stored, listed
from fedpriv.data.records import Dataset
from fedpriv.data.tables.cells import Cells, read_cells
from fedpriv.data.tables.choices import Declaration, Tabular
from fedpriv.data.tables.doubts import doubts
from fedpriv.data.tables.features import ABSENT, encode, features_of, holds_numbers, scale_within, spelled
from fedpriv.data.tables.layout import Grid
from fedpriv.data.tables.roles import are_classes, groups_of, labeled_rows, sites_of, users_of
from fedpriv.data.tables.spelling import fold
from fedpriv.data.tables.table import UNNAMED, Table, choices_of, find, names_of
from fedpriv.errors import UserError
from fedpriv.space import Column, Space


@dataclass(frozen=True)
class _Roles:
    label: str
    user: str | None
    group: str | None
    site: str | None
    inputs: list[str]
    declared: dict[str, Declaration]


def dataset_of(keys: Tabular, grids: Sequence[Grid]) -> Dataset:
    """From the training table, and maybe a test table."""
    roles = _roles(keys, grids[0])
    notes = [note for grid in grids for note in (_how_read(grid), *grid.notes)]
    table, content = _joined(keys, grids, roles)
    kept = labeled_rows(table, roles.label, keys.listed_classes, notes)
    table, content, where = table.take(kept), content[kept], grids[0].where

    # Rows are split before anything is known of the columns, since only the test rows may tell.
    everything = np.arange(len(kept))
    rows = Stored(everything, everything, None if roles.user is None else users_of(table, roles.user))
    first, second = (rows.take(np.flatnonzero(table.file == at)) for at in range(2))
    train, test = keys.sides(where, first, second if len(grids) > 1 else None, lambda: content[first.x])
    public = test.x

    features = [
        each for name in roles.inputs for each in features_of(table, name, public, roles.declared.get(name), notes)
    ]
    if not features:
        raise UserError(f"{where} has no column left to learn from. {' '.join(notes)}")
    x, columns = encode(where, features)
    y = _labels(keys, table, roles, public, notes)
    site = None if roles.site is None else sites_of(table, roles.site, public)
    group = site if roles.group is None else groups_of(table, roles.group, public)
    notes[len(grids) : len(grids)] = _kinds(roles.label, columns)
    notes += doubts(features, y if y.dtype.kind == "f" else np.unique(y, return_inverse=True)[1], train.x, public)

    space = Space(x.shape[1:], 0, columns=columns)
    encoded = Stored(x, y, rows.user, group, site)
    train, test = (replace(encoded.take(part.x), identity=part.identity) for part in (train, test))
    if y.dtype.kind != "f":
        return keys.classified(f"{where}: column {roles.label}", space, train, test, notes)
    bounds = roles.declared.get(roles.label)
    scale = scale_within(roles.label, bounds) if isinstance(bounds, dict) else None
    return keys.measured(space, train, test, notes, scale)


def _roles(keys: Tabular, grid: Grid) -> _Roles:
    names = names_of(grid)
    if keys.label is None:
        raise UserError(f"data.label: say which column of {grid.where} to predict. {choices_of(names, grid)}")
    filled = [name for name, column in zip(names, grid.columns, strict=True) if not _is_padding(name, column)]
    from_end = isinstance(keys.label, int) and keys.label < 0
    label = find("data.label", keys.label, filled if from_end else names, grid)
    user = None if keys.user is None else find("data.user", keys.user, names, grid)
    group = None if keys.group is None else find("data.group", keys.group, names, grid)
    site = None if keys.site is None else find("data.site", keys.site, names, grid)
    dropped = {find("data.drop", each, names, grid) for each in keys.dropped}
    declared = {find("data.columns", name, names, grid): each for name, each in keys.columns.items()}
    for key, is_taken in {"user": label == user, "site": label == site, "drop": label in dropped}.items():
        if is_taken:
            raise UserError(f"data.label: column {label} is also in data.{key}.")
    if site is not None and site == user:
        raise UserError(f"data.user: column {user} is the site. Name the column of people, or leave data.user out.")
    if isinstance(declared.get(label), tuple):
        raise UserError(f"data.columns: {label} is the label. List its classes in data.classes.")
    apart = {label, user, site, *dropped}
    inputs = [name for name in names if name not in apart and (name in filled or name in declared)]
    return _Roles(label, user, group, site, inputs, declared)


def _joined(keys: Tabular, grids: Sequence[Grid], roles: _Roles) -> tuple[Table, Hashes]:
    """The columns in use, and a hash of each row. Dropped columns count in it, so `drop` moves no row."""
    named = [*roles.inputs, roles.label, roles.user, roles.group, roles.site]
    used = [name for name in dict.fromkeys(named) if name]
    parsed = {*roles.inputs, roles.label}
    columns: dict[str, Cells] = {}
    hashes = []
    for grid in grids:
        names = names_of(grid) if grid is grids[0] else _as_in(grids[0], grid, used)
        read = dict(zip(names, read_cells(keys, grid, names, parsed), strict=True))
        hashes.append(sum((cells.hashes() for cells in read.values()), np.zeros(len(grid.lines), np.uint64)))
        columns = {name: columns[name].followed_by(read[name]) if columns else read[name] for name in used}
    places = tuple(f"{grid.where}, {'line' if grid.separator else 'row'}" for grid in grids)
    file = np.repeat(np.arange(len(grids)), [len(grid.lines) for grid in grids])
    return Table(columns, places, file, np.concatenate([grid.lines for grid in grids])), np.concatenate(hashes)


def _labels(keys: Tabular, table: Table, roles: _Roles, public: Rows, notes: list[str]) -> NDArray[Any]:
    """Each row's number to predict, or the name of its class."""
    cells, declared = table.columns[roles.label], roles.declared.get(roles.label)
    if keys.task != "auto":
        is_regression = keys.task == "regression"
    elif declared is not None or keys.classes is not None:
        is_regression = declared not in (None, "category")
    elif is_regression := holds_numbers(cells, public):
        is_regression = not are_classes(table.numbers(roles.label)[public])
        task, other = ("regression", "classification") if is_regression else ("classification", "regression")
        notes.append(f"The label holds numbers, and is taken for {task}. data.task={other} changes that.")
    if not is_regression:
        return spelled(cells, public, keys.listed_classes, notes).astype(str)[cells.codes]
    values = table.numbers(roles.label)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise UserError(f"{table.place(row)}: the label {cells.text(row)!r} is no number. List it in data.missing.")
    return values


def _is_padding(name: str, column: Any) -> bool:
    """Nameless and empty, as a separator at the end of each line makes."""
    is_nameless = name.removeprefix(UNNAMED).isdecimal()
    return is_nameless and not any(text.strip() for text in column.unique()[:10].to_pylist())


def _as_in(train: Grid, test: Grid, used: Sequence[str]) -> list[str]:
    """The test table's column names, spelled as the training table's are."""
    known, names = names_of(train), names_of(test)
    if test.names is None or train.names is None:
        names = known if len(known) == len(names) else []
    else:
        spelling = {fold(name): name for name in known}
        names = [name if name in known else spelling.get(fold(name), name) for name in names]
    if lacking := [name for name in used if name not in names]:
        raise UserError(
            f"data.test: {test.where} has {len(test.columns)} columns, and lacks {listed(lacking)}. Give it the "
            f"columns of {train.where}."
        )
    return names


def _how_read(grid: Grid) -> str:
    header = ", with no header" if grid.names is None else ""
    return f"{grid.where}: {len(grid.lines):,} rows and {len(grid.columns):,} columns, read as {grid.kind}{header}."


def _kinds(label: str, columns: Sequence[Column]) -> list[str]:
    numbers = [column.name for column in columns if not column.categories and not column.name.endswith(ABSENT)]
    categories = [f"{column.name} ({len(column.categories)})" for column in columns if column.categories]
    kinds = {"Label": [label], "Numbers": numbers, "Categories": categories}
    return [" ".join(f"{kind}: {listed(names)}." for kind, names in kinds.items() if names)]
