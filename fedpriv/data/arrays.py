"""Checking a user's arrays, from an npz file or a torch data set."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.prepare import Stored
from fedpriv.errors import UserError

_MISSING = ("", "nan", "<NA>")  # what a missing value becomes as text


def inputs(where: str, x: NDArray[Any]) -> NDArray[Any]:
    """Images as uint8 in NHWC, or a table as a float32 matrix."""
    if x.ndim == 0 or x.size == 0:
        raise UserError(f"{where} has shape {x.shape}, so it holds no records. Save one row for each record.")
    if x.dtype == np.uint8 and x.ndim in (3, 4):
        if x.ndim == 4 and x.shape[1] <= 4 < x.shape[3]:
            raise UserError(
                f"{where} has shape {x.shape}, with the channels first. Save images as NHWC: x.transpose(0, 2, 3, 1)."
            )
        return x if x.ndim == 4 else x[..., None]
    return _finite(where, x.reshape(len(x), -1), np.float32)


def names(where: str, values: NDArray[Any], records: int) -> NDArray[Any]:
    """A class, a user or a group for each record, as whole numbers or as text."""
    values = _vector(where, values, records)
    if values.dtype.kind in "SU":
        text = np.strings.decode(values, "utf-8", "backslashreplace") if values.dtype.kind == "S" else values
        values = np.strings.strip(text)
        wrong = np.isin(values, _MISSING)
        values = as_numbers_if_so(values)
    elif values.dtype.kind in "biuf":
        wrong = ~np.isfinite(values) | (values != np.floor(values))
    else:
        raise UserError(f"{where} holds {values.dtype} values. Save whole numbers or strings.")
    if wrong.any():
        row = wrong.argmax()
        raise UserError(
            f"{where} holds {values[row].item()!r} in row {row} (from 0). It must name a category, by a whole number "
            "or a string. Drop the rows where it is missing, or set data.task=regression for a measured label."
        )
    return values


def as_numbers_if_so(texts: NDArray[np.str_]) -> NDArray[Any]:
    """So that user "10" comes after user "9". Texts stay texts unless nothing is lost: "007" is not "7"."""
    if (np.strings.isdecimal(texts) & (np.strings.str_len(texts) < 19)).all():
        whole = texts.astype(np.int64)
        if (whole.astype(str) == texts).all():
            return whole
    return texts


def numbers(where: str, values: NDArray[Any], records: int) -> NDArray[np.float64]:
    """A number to predict for each record."""
    return _finite(where, _vector(where, values, records)[:, None], np.float64)[:, 0]


def check_alike(where: object, train: Stored, test: Stored) -> None:
    if train.x.shape[1:] != test.x.shape[1:] or train.x.dtype != test.x.dtype:
        first, second = (
            f"uint8 images of shape {x.shape[1:]}" if x.dtype == np.uint8 else f"a table of {x[0].size} columns"
            for x in (train.x, test.x)
        )
        raise UserError(f"{where}: the training part holds {first}, and the test part {second}. Make them alike.")
    if (train.y.dtype.kind == "U") != (test.y.dtype.kind == "U"):
        raise UserError(
            f"{where}: the training part has labels such as {train.y[0].item()!r}, and the test part such as "
            f"{test.y[0].item()!r}. Write the labels in the same way in both."
        )


def _vector(where: str, values: NDArray[Any], records: int) -> NDArray[Any]:
    if values.ndim == 2 and 1 in values.shape:
        values = values.ravel()
    if values.ndim != 1:
        raise UserError(
            f"{where} has shape {values.shape}. Save one value for each record; of one-hot rows, .argmax(axis=1)."
        )
    if len(values) != records:
        raise UserError(f"{where} has {len(values):,} values for {records:,} records. Save one for each record.")
    return values


def _finite(where: str, rows: NDArray[Any], dtype: type[np.floating]) -> NDArray[Any]:
    if rows.dtype.kind not in "biuf":
        raise UserError(f"{where} holds {rows.dtype} values, not real numbers. Save them as numbers.")
    with np.errstate(over="ignore"):
        table = np.ascontiguousarray(rows, dtype)
    finite = np.isfinite(table)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise UserError(
            f"{where} holds {rows[row, column]} in row {row}, column {column} (from 0), which is missing or too "
            f"large; {(~finite).sum():,} such value(s) in all. Fill them in, or drop those rows."
        )
    return table
