"""A table's cells as text, from delimited text, a workbook, Parquet or a data frame."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from fedpriv.data.prepare import check_size, listed
from fedpriv.data.tables.layout import Grid, Heading, Row, arrange, check_cells
from fedpriv.data.textfile import decode, read_bytes
from fedpriv.errors import UserError

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_ZIP, _XLS, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_PACKED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


@dataclass(frozen=True, kw_only=True)
class Format:
    """How a file is written. What is left out is detected."""

    encoding: str | None = None
    separator: Literal["comma", "semicolon", "tab", "pipe", "space"] | None = None
    sheet: str | None = None  # of a workbook; by default the largest

    def _grid(self, key: str, path: Path, heading: Heading) -> Grid:
        """The content tells the kind of file, since names often lie."""
        content = read_bytes(key, path)
        if content.startswith(_PARQUET):
            return _parquet(path, content)
        if content.startswith((_ZIP, _XLS)):
            return self._workbook(path, content, heading)
        if content.startswith(_PACKED):
            raise UserError(f"{key}: {path} is compressed. Unpack it first.")
        return self._delimited(path, content, heading)

    def _delimited(self, path: Path, content: bytes, heading: Heading) -> Grid:
        text, encoding = decode(path, content, self.encoding)
        separator = self.separator or _sniff(text)
        check_cells(path, content.count(_SEPARATORS[separator].encode()))  # a quick estimate, before any is parsed
        text.seek(0)
        reader = csv.reader(text, delimiter=_SEPARATORS[separator], skipinitialspace=True, strict=True)

        def rows() -> Iterator[Row]:
            line = 1
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + 1
            except csv.Error as error:
                raise UserError(
                    f"{path}, line {line}: a quotation mark is out of place ({error}). Put the whole value in quotes "
                    f"and double those inside it, or set data.separator if that is not a {separator}."
                ) from error

        return arrange(str(path), f"{encoding} text separated by {separator}s", rows(), heading, separator)

    def _workbook(self, path: Path, content: bytes, heading: Heading) -> Grid:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            if content.startswith(_ZIP):
                check_size(path, sum(member.file_size for member in ZipFile(io.BytesIO(content)).infolist()), 2**31)
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            names = book.sheet_names
            if self.sheet is not None and self.sheet not in names:
                raise UserError(f"data.sheet: {path} has no sheet {self.sheet!r}. Choose from: {listed(names)}.")
            wanted = names if self.sheet is None else [self.sheet]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
            sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width, default=None)
        except (CalamineError, BadZipFile) as error:
            raise UserError(
                f"{path} cannot be read as a workbook ({error}). If it is a zip archive, unpack it. If it is damaged "
                "or has a password, save it again."
            ) from error
        if sheet is None or not sheet.height:
            raise UserError(f"{path} holds no rows. Name a file, or with data.sheet a sheet, that holds a table.")
        check_cells(path, sheet.height * sheet.width)
        rows = ([str(cell) for cell in cells] for cells in sheet.to_python(skip_empty_area=False))
        others = f" (of {listed(names)}; see data.sheet)" if len(names) > 1 else ""
        return arrange(str(path), f"the sheet {sheet.name}{others}", enumerate(rows, 1), heading, None)


def of_frame(where: str, frame: pd.DataFrame) -> Grid:
    """An index counts as columns if it has names."""
    check_cells(where, frame.size)
    index = frame.index.to_frame(index=False)
    levels = [(name, index.iloc[:, at]) for at, name in enumerate(frame.index.names) if name is not None]
    items = [*frame.items(), *((name, values) for name, values in levels if name not in frame.columns)]
    columns = [
        pa.array(values if values.dtype.kind in "iuf" else values.astype("string"), from_pandas=True)
        for _, values in items
    ]
    return _of_arrays(where, "a data frame", [str(name) for name, _ in items], columns)


def of_arrow(where: str, kind: str, table: pa.Table) -> Grid:
    check_cells(where, table.num_rows * table.num_columns)
    names = [name for name in table.column_names if not name.startswith("__index_level_")]  # pandas' row numbers
    return _of_arrays(where, kind, names, [table[name] for name in names])


def _of_arrays(where: str, kind: str, names: list[str], columns: list[pa.Array]) -> Grid:
    if not columns or not len(columns[0]):
        raise UserError(f"{where} holds no rows. Give a table with a row for each record.")
    texts = []
    for name, column in zip(names, columns, strict=True):
        try:
            text = column.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise UserError(
                f"{where}: column {name} holds {column.type}, and a cell must be one number, text or date. Leave the "
                "column out, or spread it over several."
            ) from error
        texts.append(text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text)
    return Grid(where, kind, names, texts, np.arange(1, len(texts[0]) + 1), separator=None)


def _parquet(path: Path, content: bytes) -> Grid:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(content))
        check_cells(path, file.metadata.num_rows * file.metadata.num_columns)
        check_size(path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet ({error}). Copy or write it again.") from error
    return of_arrow(str(path), "Parquet", table)


def _sniff(text: io.TextIOWrapper) -> str:
    """The separator, by CleverCSV (van den Burg, Nazábal and Sutton, 2019)."""
    from clevercsv import Sniffer

    lines = list(islice(filter(str.strip, text), 60))
    sample = "".join(line[:2000].rstrip("\n") + "\n" for line in lines)
    dialect = Sniffer().sniff(sample, delimiters=list(_SEPARATORS.values())) if sample else None
    return next((name for name, mark in _SEPARATORS.items() if dialect and mark == dialect.delimiter), "space")
