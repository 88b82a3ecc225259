"""The keys of a table, and `data=csv`. Pandas and Arrow are slow to import, so only `load` does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fedpriv.data.own import OwnData
from fedpriv.data.records import Dataset
from fedpriv.data.tables.spelling import MISSING

ColumnName = int | str  # a number counts from 0
Bounds = dict[Literal["min", "max"], float]
Declaration = Literal["number", "category"] | Bounds | tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """How values are written. What is left out is detected, and a file that could be read both ways is refused."""

    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day_first", "month_first"] | None = None
    missing: tuple[str, ...] = MISSING  # besides an empty cell


@dataclass(frozen=True, kw_only=True)
class Format:
    """How a file is written. What is left out is detected."""

    encoding: str | None = None
    separator: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    sheet: str | None = None  # of a workbook; by default the largest


@dataclass(frozen=True, kw_only=True)
class Tabular(OwnData, Conventions):
    """The keys of any table. A column goes by its name, or by its number from 0."""

    label: ColumnName | None = None  # needed; without it the message lists the columns
    user: ColumnName | None = None
    group: ColumnName | None = None  # by which accuracy is broken down; it stays a feature unless dropped
    site: ColumnName | None = None  # who holds the row, for partition=sites; also the group, if none is given
    drop: ColumnName | tuple[ColumnName, ...] = ()
    task: Literal["auto", "classification", "regression"] = "auto"
    columns: dict[ColumnName, Declaration] = field(default_factory=dict, hash=False)  # declared public

    @property
    def dropped(self) -> Sequence[ColumnName]:
        return (self.drop,) if isinstance(self.drop, int | str) else self.drop


@dataclass(frozen=True, kw_only=True)
class Csv(Tabular, Format):
    """A table in delimited text, a workbook (xlsx, xls or ods) or Parquet."""

    path: str
    test: str | None = None  # a second file, with the test rows
    header: bool | None = None
    names: tuple[str, ...] | None = None  # for a file with no header

    def load(self) -> Dataset:
        from fedpriv.data.tables.files import of_file
        from fedpriv.data.tables.layout import Heading
        from fedpriv.data.tables.reading import dataset_of

        heading, files = Heading(self.label, self.header, self.names), {"data.path": self.path, "data.test": self.test}
        paths = {key: Path(file).expanduser() for key, file in files.items() if file is not None}
        return dataset_of(self, [of_file(self, key, path, heading, self.dropped) for key, path in paths.items()])
