"""The `threat` key: how a run's parties break the trust that secure aggregation and distributed noise rest on.

It is a key of its own so that it combines with any `server` and `client`. None of it depends on anyone's data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.secagg import Stage
from fedpriv.secagg.graph import Fraction, portion


@dataclass(frozen=True, kw_only=True)
class Threat:
    """Colluders are the clients with the highest ids, and withholders come just before them."""

    dropouts: Annotated[float, Field(ge=0, le=1)] = 0.0  # each client's chance to vanish from a turn
    stage: Literal["keys", "shares", "update", "unmasking", "any"] = "update"  # the first that it then misses
    withholders: Fraction = 0.0  # of all clients: they send no share of the noise
    colluders: Fraction = 0.0  # of all clients: they tell the server their messages and keys
    server: Literal["none", "sybils", "dead_models"] = "none"  # how it gets its victims out of a secure sum

    def staying(self, clients: Ints, stage: Stage, key: Key) -> Ints:
        """Those that are still there at this stage. `key` is the round's."""
        if not self.dropouts:
            return clients
        return np.array([client for client in clients if self._stays(stage, key.child("client", client))], np.int64)

    def colluding(self, clients: Ints, population: int) -> Ints:
        return clients[clients >= population - portion(self.colluders, population)]

    def withholding(self, clients: Ints, population: int) -> Ints:
        return np.setdiff1d(clients[clients >= self.honest(population)], self.colluding(clients, population))

    def honest(self, population: int) -> int:
        """The clients below this id neither withhold nor collude."""
        return population - portion(self.colluders, population) - portion(self.withholders, population)

    def crowd(self, cohort: Ints, watched: Sequence[int], population: int) -> Ints:
        """The clients that stay in a secure sum when the server has done what it can to get at the `watched`."""
        left = np.setdiff1d(cohort, self.colluding(cohort, population))
        return left if self.server == "none" else np.intersect1d(left, watched)

    def _stays(self, stage: Stage, key: Key) -> bool:
        whether, when = key.generator().random(2)
        leaves = int(when * len(Stage)) if self.stage == "any" else Stage[self.stage.upper()]
        return bool(whether >= self.dropouts or leaves > stage)
