"""A table's cells as text, from delimited text, a workbook, Parquet or a data frame."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from fedpriv.data.prepare import check_size, listed
from fedpriv.data.tables.choices import Format
from fedpriv.data.tables.layout import Grid, Heading, Row, arrange, check_cells
from fedpriv.data.textfile import decode, read_bytes
from fedpriv.errors import UserError

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
_ZIP, _XLS, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
_PANDAS_ROW_NUMBERS = "__index_level_"
_PACKED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def of_file(keys: Format, key: str, path: Path, heading: Heading, drop: Collection[object]) -> Grid:
    """The content tells the kind of file, since names often lie."""
    content = read_bytes(key, path)
    if content.startswith(_PARQUET):
        return _parquet(path, content, drop)
    if content.startswith((_ZIP, _XLS)):
        return _workbook(keys, path, content, heading)
    if content.startswith(_PACKED):
        raise UserError(f"{key}: {path} is compressed. Unpack it first.")
    return _delimited(keys, path, content, heading)


def _delimited(keys: Format, path: Path, content: bytes, heading: Heading) -> Grid:
    text, encoding = decode(path, content, keys.encoding)
    separator = keys.separator or _sniff(text)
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


def _workbook(keys: Format, path: Path, content: bytes, heading: Heading) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if content.startswith(_ZIP):
            check_size(path, sum(member.file_size for member in ZipFile(io.BytesIO(content)).infolist()), 2**31)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = book.sheet_names
        if keys.sheet is not None and keys.sheet not in names:
            raise UserError(f"data.sheet: {path} has no sheet {keys.sheet!r}. Choose from: {listed(names)}.")
        wanted = names if keys.sheet is None else [keys.sheet]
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


def of_frame(where: str, frame: pd.DataFrame, drop: Collection[object]) -> Grid:
    """An index counts as columns if it has names."""
    check_cells(where, frame.size)
    named = [(at, name) for at, name in enumerate(frame.index.names) if name is not None and name not in frame.columns]
    levels = [(name, pd.Series(frame.index.get_level_values(at))) for at, name in named]
    return _typed(where, "a data frame", [(str(name), values) for name, values in (*frame.items(), *levels)], drop)


def of_arrow(where: str, kind: str, table: pa.Table, drop: Collection[object]) -> Grid:
    check_cells(where, table.num_rows * table.num_columns)
    columns = zip(table.column_names, table.columns, strict=True)
    return _typed(where, kind, [each for each in columns if not each[0].startswith(_PANDAS_ROW_NUMBERS)], drop)


def _typed(where: str, kind: str, columns: list[tuple[str, Any]], drop: Collection[object]) -> Grid:
    """Numbers become their shortest exact text, so that every source is read in one way."""
    if not columns or not len(columns[0][1]):
        raise UserError(f"{where} holds no rows. Give a table with a row for each record.")
    texts = []
    for name, values in columns:
        try:
            texts.append(_as_text(values))
        except (pa.ArrowException, UnicodeError) as error:
            if name not in drop:
                raise UserError(
                    f"{where}: column {name} cannot be read as a number, a text or a date in each row ({error}). "
                    "Convert it, or name it in data.drop."
                ) from error
            texts.append(pa.repeat(pa.scalar("", pa.large_string()), len(values)))
    return Grid(where, kind, [name for name, _ in columns], texts, np.arange(1, len(texts[0]) + 1), separator=None)


def _as_text(values: Any) -> pa.Array:
    if isinstance(values, pd.Series):
        values = pd.Series(values.to_numpy()) if isinstance(values.dtype, pd.SparseDtype) else values
        values = pa.array(values if values.dtype.kind in "iuf" else values.astype("string"), from_pandas=True)
    text = values.cast(pa.large_string()).fill_null("")
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _parquet(path: Path, content: bytes, drop: Collection[object]) -> Grid:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(content))
        check_cells(path, file.metadata.num_rows * file.metadata.num_columns)
        check_size(path, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet ({error}). Copy or write it again.") from error
    return of_arrow(str(path), "Parquet", table, drop)


def _sniff(text: io.TextIOWrapper) -> str:
    """The separator, by CleverCSV (van den Burg, Nazábal and Sutton, 2019)."""
    from clevercsv import Sniffer

    lines = list(islice(filter(str.strip, text), 60))
    sample = "".join(line[:2000].rstrip("\n") + "\n" for line in lines)
    dialect = Sniffer().sniff(sample, delimiters=list(_SEPARATORS.values())) if sample else None
    return next((name for name, mark in _SEPARATORS.items() if dialect and mark == dialect.delimiter), "space")
