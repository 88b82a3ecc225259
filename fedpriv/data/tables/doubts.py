"""Columns that the experimenter should look at. This reads private rows, so it only ever yields words."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.holdout import Rows
from fedpriv.data.tables.features import Feature, Number

_NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])(id|uid|key|user|index|no|nr|number|unnamed)($|[\W_]))|[a-z]I[dD]$")
_FEWEST, _MOST = 20, 20_000


def doubts(features: Sequence[Feature], y: NDArray[Any], train: Rows, test: Rows) -> Iterator[str]:
    """`y` holds each row's class as an integer, or its number as a float."""
    for feature in features:
        if isinstance(feature, Number) and _is_identifier(feature):
            repeats = len(np.unique(values := feature.values[:_MOST])) < len(values)
            advice = "If it tells whose row it is, name it in data.user; else leave" if repeats else "Leave"
            yield f"Column {feature.name} looks like an identifier. {advice} it out with data.drop."
        if len(test) >= _FEWEST / 2 and _tells(feature.values, y, train[:_MOST], test[:_MOST]):
            yield f"Column {feature.name} alone gives the label away. Unless it should, leave it out with data.drop."


def _is_identifier(number: Number) -> bool:
    """Whole numbers that repeat little and are named so, or that never repeat and are dense or in order."""
    values = number.values[:_MOST]
    if len(values) < _FEWEST or (values != np.floor(values)).any():
        return False
    distinct = len(np.unique(values))
    counts_rows = distinct == len(values) and (np.ptp(values) < 2 * distinct or (np.diff(values) > 0).all())
    return bool(counts_rows or (distinct > _FEWEST and _NAMED_AS_ID.search(number.name)))


def _tells(values: NDArray[Any], y: NDArray[Any], train: Rows, test: Rows) -> bool:
    """Whether the training row with the nearest value errs 50 times less than a row at random does."""
    order = train[np.argsort(values[train], kind="stable")]
    known = values[order]
    nearest = order[np.searchsorted((known[1:] + known[:-1]) / 2, values[test], side="left")]
    exact = np.searchsorted(known, values[test]).clip(max=len(known) - 1)
    guess = y[np.where(known[exact] == values[test], order[exact], nearest)]
    if y.dtype.kind == "f":
        error, chance = np.square(guess - y[test]).mean(), 2 * y[test].var()
    else:
        error, chance = (guess != y[test]).mean(), 1 - np.square(np.bincount(y[test]) / len(test)).sum()
    return bool(50 * error < chance)
