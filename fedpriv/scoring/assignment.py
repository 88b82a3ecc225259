"""The best one-to-one matching."""

import numpy as np
import scipy
from numpy.typing import NDArray


def assign(worth: NDArray[np.float64]) -> NDArray[np.int64]:
    """Each row's column in the pairing with the greatest total worth, or -1 where the columns ran out."""
    rows, columns = worth.shape
    side = max(rows, columns)
    # With many rows or columns to spare the plain solver is quick, and padding would only add ties to break.
    if min(rows, columns) > max(100, 0.9 * side):
        worth = _leveled(np.pad(worth, [(0, side - rows), (0, side - columns)]))
    chosen = np.full(side, -1)
    paired_rows, paired_columns = scipy.optimize.linear_sum_assignment(worth, maximize=True)
    chosen[paired_rows] = np.where(paired_columns < columns, paired_columns, -1)
    return chosen[:rows]


def _leveled(worth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Add constants to a square matrix's rows and columns, in place, so that rows compete less for the same columns.

    That changes every pairing's total alike, so the best stays the best. But the solver takes cubic time when all
    rows want the same candidates, as with any blurry guess. The constants come from Sinkhorn's iteration.
    """
    worth -= worth.mean(0)
    worth -= worth.max(1, keepdims=True)
    worth -= worth.max(0)
    spread = max(float(worth[:: len(worth) // 50].std()), 1e-9)
    for temperature in spread / 4.0 ** np.arange(5):
        kernel = np.multiply(worth, 1 / temperature, dtype=np.float32)
        np.exp(kernel.clip(-30, 30, out=kernel), out=kernel)
        across = np.ones(len(worth), np.float32)
        for _ in range(10):
            down = 1 / (kernel @ across)
            across = 1 / (down @ kernel)
        worth += temperature * np.log(down)[:, None]
        worth += temperature * np.log(across)
    return worth
