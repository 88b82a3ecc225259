"""Scores for parts of a set of records, with 95% intervals. No step loops over the parts, which may be millions.

A record's mark is 1 if its class is right and else 0, or in regression its squared error. Records count as independent.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from fedpriv.scoring.intervals import TAIL, Floats

Columns = dict[str, NDArray[Any]]


def by_name(marks: Floats, names: NDArray[Any], regression: bool) -> Columns:
    """The accuracy, or the RMSE, of the records with each name."""
    distinct, part, records = np.unique(names, return_inverse=True, return_counts=True)
    mean = np.bincount(part, marks) / records
    scores = _root(mean, records, marks) if regression else _share(mean, records)
    return {"name": distinct.astype(str) if distinct.dtype == object else distinct, "records": records} | scores


def by_mix(marks: Floats, labels: NDArray[np.int64], counts: sparse.csr_array) -> Columns:
    """For each row of `counts`, the accuracy on records whose classes are in those proportions.

    Classes without a mark are left out, and so is a row that has no other. `records` is Kish's effective number.
    The classes' intervals are combined as by Zou and Donner: their weighted arms add in squares.
    """
    classes = by_name(marks, labels, regression=False)
    counts = counts[:, classes["name"]]
    (rows,) = counts.sum(axis=1).nonzero()
    counts = counts[rows]
    total, squares = counts.sum(axis=1), counts.power(2)
    score = counts @ classes["score"] / total
    below, above = (np.sqrt(squares @ (classes[end] - classes["score"]) ** 2) / total for end in ("low", "high"))
    records = (total**2 / (squares @ (1 / classes["records"]))).round().astype(np.int64)
    return {"name": rows, "records": records, "score": score, "low": score - below, "high": score + above}


def _share(share: Floats, trials: NDArray[Any]) -> Columns:
    """Wilson's interval with a continuity correction. It is near Clopper and Pearson's, and has a closed form."""
    z = -special.ndtri(TAIL)

    def end(side: int) -> Floats:
        shifted = np.clip(share + side * 0.5 / trials, 0, 1)
        reach = z * np.sqrt(shifted * (1 - shifted) / trials + (z / trials) ** 2 / 4)
        found: Floats = (shifted + z**2 / (2 * trials) + side * reach) / (1 + z**2 / trials)
        return np.clip(found, 0, 1)

    return {"score": share, "low": np.minimum(end(-1), share), "high": np.maximum(end(1), share)}


def _root(mean: Floats, records: NDArray[np.int64], squares: Floats) -> Columns:
    """The chi-square interval. Errors with heavier tails than a normal's get fewer degrees of freedom."""
    with np.errstate(invalid="ignore"):  # a model that diverged has no score
        spread = squares.var()
        worth = min(1.0, 2 * squares.mean() ** 2 / spread) if spread > 0 else 1.0
    sizes, which = np.unique(records, return_inverse=True)
    freedom = np.maximum(worth * sizes, 1)
    low, high = (np.sqrt(mean * (freedom / special.chdtri(freedom, tail))[which]) for tail in (TAIL, 1 - TAIL))
    return {"score": np.sqrt(mean), "low": low, "high": high}
