"""From columns to features. Every choice here rests on the public rows or on a declaration, never on another row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.holdout import Rows
from fedpriv.data.own import natural_order, scale_of
from fedpriv.data.prepare import check_size, listed
from fedpriv.data.tables.cells import Cells
from fedpriv.data.tables.choices import Bounds, Declaration
from fedpriv.data.tables.spelling import fold, tidy
from fedpriv.data.tables.table import Table, says_no_number
from fedpriv.errors import UserError
from fedpriv.space import Column

MOST_CATEGORIES = 100
FARTHEST = 20.0  # spreads from the center, so that one wild value cannot overflow training
ABSENT = "(missing)"


@dataclass(frozen=True, eq=False)
class Number:
    name: str
    values: NDArray[np.float64]  # NaN where missing
    center: float
    spread: float

    width = 1

    def write(self, x: NDArray[np.float32], start: int) -> Column:
        x[:, start] = np.nan_to_num((self.values - self.center) / self.spread).clip(-FARTHEST, FARTHEST)
        return Column(self.name, range(start, start + 1), center=self.center, spread=self.spread)


@dataclass(frozen=True, eq=False)
class Category:
    name: str
    values: NDArray[np.int64]  # positions in `categories`, and one past them for any other
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories) + 1

    def write(self, x: NDArray[np.float32], start: int) -> Column:
        x[np.arange(len(x)), start + self.values] = 1
        return Column(self.name, range(start, start + self.width), self.categories)


Feature = Number | Category


def encode(where: str, features: Sequence[Feature]) -> tuple[NDArray[np.float32], tuple[Column, ...]]:
    rows, starts = len(features[0].values), np.cumsum([0, *(feature.width for feature in features)]).tolist()
    check_size(where, 4 * rows * starts[-1])
    x = np.zeros((rows, starts[-1]), np.float32)
    return x, tuple(feature.write(x, start) for feature, start in zip(features, starts, strict=False))


def features_of(table: Table, name: str, public: Rows, declared: Declaration | None, notes: list[str]) -> list[Feature]:
    """No feature for a column that is left out, and two for numbers of which some are missing."""
    cells = table.columns[name]
    if isinstance(declared, tuple):
        return [_category(cells, spelled(cells, public, declared, notes), declared, notes)]
    if isinstance(declared, dict):
        return [_number(name, table.numbers(name), scale_within(name, declared), notes)]
    if cells.absent[cells.codes[public]].all():
        notes.append(
            f"Column {name} is left out: it is empty in every test row. Declare it in data.columns to keep it."
        )
        return []
    if declared == "number" or (declared is None and holds_numbers(cells, public)):
        values = table.numbers(name)
        known = values[public][~np.isnan(values[public])]
        number = _number(name, values, scale_of(known) if len(known) else (0.0, 1.0), notes)
        flag = Number(f"{name} {ABSENT}", np.isnan(values).astype(np.float64), 0.0, 1.0)
        return [number, flag] if len(known) < len(public) else [number]
    names = spelled(cells, public, (), notes)
    counts = Counter(names[cells.codes[public]].tolist())
    if declared is None and len(counts) > max(20, (len(public) - counts[ABSENT]) / 2):
        notes.append(
            f"Column {name} is left out: its values hardly repeat, as with an identifier or free text "
            f"({len(counts):,} in {len(public):,} test rows). data.columns={{{name}:category}} keeps it."
        )
        return []
    common = sorted(counts, key=lambda each: (-counts[each], natural_order(each)))[:MOST_CATEGORIES]
    return [_category(cells, names, tuple(sorted(common, key=natural_order)), notes)]


def holds_numbers(cells: Cells, public: Rows) -> bool:
    codes = cells.codes[public]
    return bool(2 * cells.numeric[codes].sum() > (~says_no_number(cells))[codes].sum())


def scale_within(name: str, bounds: Bounds) -> tuple[float, float]:
    """The center and the spread that take the bounds to -2 and 2."""
    if len(bounds) < 2 or not 0 < bounds["max"] - bounds["min"] < np.inf:
        raise UserError(f"data.columns: {name} needs a min below a max, as in {{{name}:{{min:0,max:100}}}}.")
    return (bounds["min"] + bounds["max"]) / 2, (bounds["max"] - bounds["min"]) / 4


def spelled(cells: Cells, public: Rows, declared: Sequence[str], notes: list[str]) -> NDArray[np.object_]:
    """For each text, one name for all its spellings: the declared one, or else the public rows' most common."""
    texts = cells.texts.to_pylist()
    if len(set(map(fold, declared))) < len(set(declared)):  # "a" and "A" are declared to differ
        return np.array(texts, object)
    counts = np.bincount(cells.codes[public], minlength=len(texts))
    present = np.bincount(cells.codes, minlength=len(texts)) > 0
    name_of: dict[str, str] = {}
    merged: dict[str, None] = {}
    for at in sorted(np.flatnonzero(present).tolist(), key=lambda at: (-counts[at], texts[at])):
        key, text = cells.keys[at], texts[at].removesuffix(".0").removesuffix(".") or texts[at]
        if name_of.setdefault(key, text) != text and key:
            merged[f"{text!r} as {name_of[key]!r}"] = None
    if merged:
        notes.append(f"Column {cells.name}: read {listed(list(merged), 4)}.")
    name_of[""] = ABSENT
    names = [name_of.get(key, key) for key in cells.keys]
    return np.array(_as_declared(names, texts, cells.keys, declared), object)


def _as_declared(names: list[str], texts: list[str], keys: NDArray[Any], declared: Sequence[str]) -> list[str]:
    """A declared name may match a text or its value, and it may be a word that otherwise means "missing"."""
    wanted = {fold(tidy(name)): name for name in declared}
    return [wanted.get(fold(text), wanted.get(key, name)) for name, text, key in zip(names, texts, keys, strict=True)]


def _number(name: str, values: NDArray[np.float64], scale: tuple[float, float], notes: list[str]) -> Number:
    center, spread = scale
    if far := int((np.abs(values - center) > FARTHEST * spread).sum()):
        notes.append(
            f"Column {name}: {far:,} value(s) lie beyond {center:.6g} ± {FARTHEST * spread:.6g} and are clipped."
        )
    if absent := int(np.isnan(values).sum()):
        notes.append(f"Column {name}: {absent:,} missing value(s) count as {center:.6g}.")
    return Number(name, values, center, spread)


def _category(cells: Cells, names: NDArray[np.object_], categories: tuple[str, ...], notes: list[str]) -> Category:
    position = {name: at for at, name in enumerate(categories)}
    values = np.array([position.get(name, len(categories)) for name in names])[cells.codes]
    if len(others := cells.codes[values == len(categories)]):
        notes.append(
            f"Column {cells.name}: {len(others):,} row(s) hold none of its {len(categories)} public categories and "
            f'count as "other": {listed(sorted(set(names[others])), 4)}.'
        )
    return Category(cells.name, values, categories)
