"""What each cell says: a number, a date, a name or nothing.

A column holds each distinct text once, so the work on it is done once too.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedpriv.data.holdout import Hashes, Rows, hash_texts, mix
from fedpriv.data.tables.choices import Conventions
from fedpriv.data.tables.layout import Grid
from fedpriv.data.tables.spelling import WITH_COMMA, WITH_POINT, fold, tidy
from fedpriv.errors import UserError

Mask = NDArray[np.bool_]

_TIME = r"(?:[ T][0-9]{1,2}:[0-9]{2}[0-9:.]*(?: ?[APap][Mm])?(?: ?(?:Z|UTC|[-+][0-9:]{2,5}))?)?$"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
_YEAR_FIRST = rf"^[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}{_TIME}"
_NAMED_MONTH = rf"^(?:[0-9]{{1,2}}[- ]{_MONTH}[- ]|{_MONTH} [0-9]{{1,2}},? )[0-9]{{4}}{_TIME}"
_YEAR_LAST = rf"^[0-9]{{1,2}}(?:[-/][0-9]{{1,2}}[-/](?:[0-9]{{2}}){{1,2}}|\.[0-9]{{1,2}}\.[0-9]{{4}}){_TIME}"
_DAY_ZERO = pd.Timestamp("1899-12-30", tz="UTC")  # a spreadsheet's, so that its serial numbers read the same


@dataclass(frozen=True, eq=False)
class Cells:
    """One column. `codes` has an entry for each row, which points into the other arrays."""

    name: str
    codes: NDArray[np.int32]
    texts: pa.Array
    absent: Mask
    numeric: Mask  # looks like a number or a date, in any convention
    number: NDArray[np.float64]  # its value in the file's convention, or NaN

    @cached_property
    def keys(self) -> NDArray[np.object_]:
        """Each text as a category: equal for two spellings of one value, and empty for a missing one."""
        entries = zip(self.texts.to_pylist(), self.number.tolist(), self.absent.tolist(), strict=True)
        return np.array(["" if absent else _key(text, number) for text, number, absent in entries], object)

    def text(self, row: int) -> str:
        return str(self.texts[int(self.codes[row])])

    def among(self, words: Sequence[str]) -> Mask:
        """Which texts are one of these lower-case words, in any case."""
        return _mask(pc.is_in(pc.ascii_lower(self.texts), pa.array(words, pa.large_string())))

    def take(self, rows: Rows) -> "Cells":
        return replace(self, codes=self.codes[rows])

    def followed_by(self, other: "Cells") -> "Cells":
        return Cells(
            self.name,
            np.concatenate([self.codes, other.codes + np.int32(len(self.texts))]),
            pa.concat_arrays([self.texts, other.texts]),
            np.concatenate([self.absent, other.absent]),
            np.concatenate([self.numeric, other.numeric]),
            np.concatenate([self.number, other.number]),
        )

    def hashes(self) -> Hashes:
        """Of what each row says here, however it is spelled. Zero where it says nothing."""
        bits, words = (self.number + 0.0).view(np.uint64), np.isnan(self.number)
        bits[words] = hash_texts(map(fold, self.texts.filter(words).to_pylist()))
        return np.where(self.absent, np.uint64(0), mix(bits ^ hash_texts([fold(self.name)])))[self.codes]


def read_cells(keys: Conventions, grid: Grid, names: Sequence[str], used: Collection[str]) -> list[Cells]:
    """Only the `used` columns can make the file ambiguous."""
    columns = [_distinct(name, column, keys.missing) for name, column in zip(names, grid.columns, strict=True)]
    marks = [(_matches(each.texts, WITH_POINT), _matches(each.texts, WITH_COMMA)) for each in columns]
    if grid.separator is None:
        if comma := keys.decimal == "comma":
            raise UserError(f"data.decimal is for text files. In {grid.where}, store the numbers as numbers.")
    else:
        comma = keys.decimal == "comma" if keys.decimal else _has_decimal_comma(grid, columns, marks, used)
    read = []
    codes = pd.to_numeric(np.array(keys.missing, object), errors="coerce")  # so that -999 matches -999.0
    for each, (with_point, with_comma) in zip(columns, marks, strict=True):
        number, numeric = _numbers(each.texts, with_comma if comma else with_point, comma), with_point | with_comma
        if not numeric.all():
            is_date, days = _days(keys, grid.where, each, each.name in used)
            number, numeric = np.where(is_date, days, number), numeric | is_date
        absent = each.absent | np.isin(number, codes)
        read.append(replace(each, absent=absent, number=np.where(absent, np.nan, number), numeric=numeric & ~absent))
    return read


def _days(keys: Conventions, where: str, column: Cells, is_used: bool) -> tuple[Mask, NDArray[np.float64]]:
    """Which texts look like dates, and their values."""
    clear, unclear = _matches(column.texts, f"{_YEAR_FIRST}|{_NAMED_MONTH}"), _matches(column.texts, _YEAR_LAST)
    days = np.full(len(clear), np.nan)
    if clear.any():
        days[clear] = _parsed(column.texts.filter(clear).to_pylist(), day_first=False)
    if unclear.any():
        texts = column.texts.filter(unclear)
        parts = pc.extract_regex(texts, "^(?P<first>[0-9]+).(?P<second>[0-9]+)")
        first, second = (parts.field(at).cast(pa.int64()).to_numpy() for at in range(2))
        fits = {"day_first": second <= 12, "month_first": (first <= 12) & ~_matches(texts, r"^[0-9]+\.")}
        orders = [keys.dates] if keys.dates else [order for order, fit in fits.items() if fit.all()]
        if len(orders) != 1 and (first != second).any() and is_used and 2 * unclear.sum() > len(unclear):
            raise UserError(
                f"{where}: column {column.name} has dates such as {texts[int((first != second).argmax())]}, and "
                "does not show whether the day or the month is first. Set data.dates=day_first or month_first."
            )
        order = orders[0] if orders else "day_first"
        days[unclear] = np.where(fits[order], _parsed(texts.to_pylist(), order == "day_first"), np.nan)
    return clear | unclear, days


def _key(text: str, number: float) -> str:
    # Past 2**53 two long codes would share a float.
    return repr(number + 0.0).removesuffix(".0") if abs(number) < 2**53 else fold(text)


def _distinct(name: str, column: pa.Array, missing: Sequence[str]) -> Cells:
    encoded = column.dictionary_encode()
    texts = encoded.dictionary
    untidy = _matches(texts, r"[^!-~ ]|^ | $|  ")
    if untidy.any():
        tidied = pa.array(map(tidy, texts.filter(untidy).to_pylist()), pa.large_string())
        texts = pc.replace_with_mask(texts, pa.array(untidy), tidied)
    absent = _mask(pc.is_in(texts, pa.array(["", *missing], pa.large_string())))
    return Cells(name, encoded.indices.to_numpy(), texts, absent, np.empty(0, bool), np.empty(0))


def _has_decimal_comma(grid: Grid, columns: list[Cells], marks: list[tuple[Mask, Mask]], used: Collection[str]) -> bool:
    """12,5 and 12.5 show the file's mark. 1,250 and 1.250 do not."""
    lead, doubtful = 0, []
    for column, (with_point, with_comma) in zip(columns, marks, strict=True):
        if 2 * (with_point | with_comma)[column.codes].sum() > (~column.absent)[column.codes].sum():
            lead += int(with_comma[column.codes].sum()) - int(with_point[column.codes].sum())
            # Beside any other separator, a point with nothing against it is a decimal point.
            both = with_point & with_comma & _matches(column.texts, "[.,]" if grid.separator == "semicolon" else ",")
            if column.name in used and both.any():
                doubtful.append((column, int(both[column.codes].argmax())))
    if lead == 0 and doubtful:
        column, row = doubtful[0]
        raise UserError(
            f"{grid.where}, line {grid.lines[row]}: {column.text(row)} in column {column.name} may have decimals or "
            "thousands, and the file does not show which. Set data.decimal=point or data.decimal=comma."
        )
    return lead > 0


def _numbers(texts: pa.Array, valid: Mask, comma: bool) -> NDArray[np.float64]:
    chosen, numbers = texts.filter(valid), np.full(len(texts), np.nan)
    bare = pc.replace_substring_regex(chosen, rf"^[^0-9.,]+|[^0-9.,]+$|[^-+0-9eE{',' if comma else '.'}]", "")
    size = (pc.replace_substring(bare, ",", ".") if comma else bare).cast(pa.float64()).to_numpy()
    numbers[valid] = np.where(_matches(chosen, r"^[^0-9]*[-(]|-$"), -size, size)
    return numbers


def _parsed(texts: list[str], day_first: bool) -> NDArray[np.float64]:
    moments = pd.to_datetime(texts, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
    return np.asarray((moments - _DAY_ZERO) / pd.Timedelta(days=1), np.float64)


def _matches(texts: pa.Array, pattern: str) -> Mask:
    return _mask(pc.match_substring_regex(texts, pattern))


def _mask(flags: Any) -> Mask:
    return np.asarray(flags.to_numpy(zero_copy_only=False), bool)
