"""Who masks with whom, and how many shares bring a secret back."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from scipy.sparse import csr_array

BREACH_CHANCE = 2.0**-40  # that a coalition within the tolerance learns more than the sum, in one aggregation
FAILURE_CHANCE = 2.0**-30  # that dropouts within the tolerance lose the sum
_LEAST_COLLUDERS = 0.05  # for the graph alone: with none at all, a client would hide behind two neighbors

Fraction = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """The fractions of a cohort that secure aggregation and distributed noise are sized to withstand."""

    dropouts: Fraction = 0.0
    colluders: Fraction = 0.0  # they tell the server all that they know, or leave out their noise

    def quorum(self, clients: int) -> int:
        """With fewer clients left than this, the server gives up the sum."""
        return clients - portion(self.dropouts, clients)

    def honest(self, clients: int) -> int:
        """The fewest honest clients behind a sum that is not given up."""
        return self.quorum(clients) - portion(self.colluders, clients)


def portion(fraction: float, clients: int) -> int:
    """Rounded down, but not by float error: 0.29 of 100 is 29."""
    return math.floor(round(fraction * clients, 6))


@cache
def degree_and_threshold(clients: int, tolerance: Tolerance) -> tuple[int, int]:
    """The fewest neighbors that meet Bell et al.'s tail bounds, and the highest threshold that dropouts allow then."""
    quorum, others = tolerance.quorum(clients), clients - 1
    colluders = portion(max(tolerance.colluders, _LEAST_COLLUDERS), clients)
    for degree in range(2, others, 2):
        # So many in a row on the circle would cut it.
        cut = (max(tolerance.colluders, _LEAST_COLLUDERS) + tolerance.dropouts) ** (degree // 2)
        if clients * cut >= BREACH_CHANCE:
            continue
        too_few = scipy.stats.hypergeom.cdf(np.arange(degree), others, min(quorum, others), degree)
        threshold = int((clients * too_few < FAILURE_CHANCE).sum())
        if clients * (scipy.stats.hypergeom.sf(threshold - 1, others, colluders, degree) + cut) < BREACH_CHANCE:
            return degree, threshold
    return others, quorum  # everyone holds a share, so nothing is left to chance


@dataclass(frozen=True, eq=False)
class Graph:
    """A Harary graph: clients stand on a circle in random order, and each is joined to the `degree` nearest."""

    circle: NDArray[np.int64]
    degree: int
    threshold: int
    quorum: int

    @staticmethod
    def draw(clients: NDArray[np.int64], tolerance: Tolerance, generator: np.random.Generator) -> "Graph":
        count = len(clients)
        return Graph(generator.permutation(clients), *degree_and_threshold(count, tolerance), tolerance.quorum(count))

    @cached_property
    def neighbors(self) -> dict[int, list[int]]:
        return dict(zip(self.circle.tolist(), self.circle[self._places].tolist(), strict=True))

    def crowds(self, delivered: ArrayLike, colluders: ArrayLike) -> list[NDArray[np.int64]]:
        """The honest clients that delivered, in the groups whose sums a server learns if `colluders` tell it all.

        Within the tolerance that is one group. Beyond it they may hold enough shares of a client's key to strip its
        masks, or stand so close together that they cut the circle.
        """
        colluding = np.isin(self.circle, colluders)
        honest = np.isin(self.circle, delivered) & ~colluding
        masked = honest & (colluding[self._places].sum(1) < self.threshold)
        rows, columns = np.nonzero(masked[:, None] & masked[self._places])
        edges = csr_array((np.ones(len(rows)), (rows, self._places[rows, columns])), shape=(len(self.circle),) * 2)
        labels = scipy.sparse.csgraph.connected_components(edges, directed=False)[1]
        return [np.sort(self.circle[honest & (labels == label)]) for label in np.unique(labels[honest])]

    @cached_property
    def _places(self) -> NDArray[np.int64]:
        """For each place on the circle, those of its neighbors."""
        offsets = np.delete(np.arange(self.degree + 1), self.degree // 2) - self.degree // 2
        return (np.arange(len(self.circle))[:, None] + offsets) % len(self.circle)
