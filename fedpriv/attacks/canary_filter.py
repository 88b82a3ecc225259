"""Adding up a canary's readings over time, with whatever noise they share taken out."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MOST_TIMES = 500  # beyond this, a pilot says too little about how each pair of times is correlated


@dataclass(frozen=True, eq=False)
class Readings:
    """A row for each canary, and a column for each round or turn."""

    values: NDArray[np.float64]
    expected: NDArray[np.float64]  # 1 where the canary may have shown, for all that the adversary knows


@dataclass(frozen=True, eq=False)
class Filter:
    """Generalized least squares. With fresh noise in each round it comes to a plain mean."""

    stds: NDArray[np.float64]  # of the noise at each time, over their mean
    precision: NDArray[np.float64] | None

    @staticmethod
    def fit(noise: NDArray[np.float64]) -> "Filter":
        """From the readings of pilot canaries whose coins all fell alike."""
        from sklearn.covariance import ledoit_wolf  # slow to import, and only an audit needs it

        stds = noise.std(0)
        # A few readings give rough spreads, and equal ones are the better guess until they clearly differ.
        if stds.min() == 0 or np.log(stds).std() < 2 / np.sqrt(len(noise)):
            stds = np.full_like(stds, stds.mean() or 1)
        if not 1 < len(stds) <= _MOST_TIMES:
            return Filter(stds / stds.mean(), None)
        return Filter(stds / stds.mean(), np.linalg.inv(ledoit_wolf(noise / stds)[0] + 1e-4 * np.eye(len(stds))))

    def scores(self, readings: Readings) -> NDArray[np.float64]:
        """Each canary's size. It is taken to grow with the noise, as it does where the clip adapts."""
        weights = readings.expected if self.precision is None else readings.expected @ self.precision
        total = (weights * readings.expected).sum(1)
        return np.asarray((weights * readings.values / self.stds).sum(1) / np.where(total > 0, total, 1))
