"""Property inference (Melis et al. 2019): whether a client's records have a trait, from the updates that it sends.

In each round the server learns to tell simulated updates with the trait from those without. The classifier is
Fisher's discriminant with the known noise added to its covariance: the best test there is when noise dominates, and
linear, so that its reading of a secure sum is the sum of its readings. Regressing those on who attended then gives
each client's own (as in Kerkouche et al. 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]

_SHRINKAGE = 0.1  # of the covariance, in units of its mean eigenvalue among those that the simulations span
_SPREAD = 0.5  # of a client's level before anything is seen, and of the drift


@dataclass(frozen=True, eq=False)
class Gauge:
    """Reads -1/2 for a typical update without the trait, and +1/2 for one with it."""

    direction: Tensor
    offset: float
    variance: float  # of its readings of noiseless updates
    gain: float  # what noise of variance 1 on each coordinate adds to that

    @staticmethod
    def fit(having: Tensor, lacking: Tensor, noise: float) -> "Gauge | None":
        """From noiseless updates, for updates that have `noise` on each coordinate. None if the two kinds agree."""
        with_trait, without = having.mean(0), lacking.mean(0)
        gap = with_trait - without
        if not 0 < float(gap.norm()) < torch.inf:
            return None
        spread = torch.cat([having - with_trait, lacking - without]) / (len(having) + len(lacking)) ** 0.5
        gram = (spread @ spread.T).double()
        ridge = noise**2 + _SHRINKAGE * float(gram.diagonal().mean()) + 1e-6 * float(gap @ gap)
        # Woodbury's identity, since the simulations are far fewer than the coordinates.
        explained = torch.linalg.solve(gram + ridge * torch.eye(len(gram)), (spread @ gap).double())
        direction = gap - explained.float() @ spread
        direction /= direction @ gap
        variance, gain = float((spread @ direction).square().sum()), float(direction @ direction)
        return Gauge(direction, float(direction @ (with_trait + without)) / 2, variance, gain)


@dataclass(frozen=True, eq=False)
class Reading:
    """What a gauge shows of one update: the sum of its clients' levels, each times its part, and some error."""

    round: int
    clients: NDArray[np.int64]
    parts: Floats
    value: float
    variance: float


def read(gauge: Gauge, update: Tensor, parts: Floats, noise: float) -> tuple[float, float]:
    """A reading's value and variance. The constant allows for simulations being easier to tell apart than clients."""
    value = float(gauge.direction @ update) - gauge.offset * parts.sum()
    return value, (gauge.variance + 0.05) * float(parts @ parts) + gauge.gain * noise**2


def levels(readings: Sequence[Reading], clients: int) -> Floats:
    """Each client's level, by Bayesian linear regression. It is above zero where the trait is the likelier answer.

    A model comes to fit its clients' records better than auxiliary ones, so all readings drift together. That drift
    is fitted as a broken line, with ten readings or more to each piece.
    """
    if not readings:
        return np.zeros(clients)
    rounds = np.array([each.round for each in readings])
    knots = np.unique(np.append(np.sort(rounds)[::10], rounds.max()))
    place = np.interp(rounds, knots, np.arange(len(knots)))
    design = scipy.sparse.lil_array((len(readings), clients + len(knots) + 1))
    for row, (each, at) in enumerate(zip(readings, place, strict=True)):
        drift = each.parts.sum() * np.array([1 - at % 1, at % 1])
        columns = np.append(each.clients, clients + int(at) + np.arange(2))
        design[row, columns] = np.append(each.parts, drift) / each.variance**0.5
    values = np.array([each.value / each.variance**0.5 for each in readings])
    return np.asarray(scipy.sparse.linalg.lsqr(design.tocsr(), values, damp=1 / _SPREAD)[0][:clients])
