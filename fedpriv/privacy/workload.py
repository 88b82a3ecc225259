"""The sizes that are declared public. Every rate, step count and denominator comes from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedpriv.privacy.selection import Sharing

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Workload:
    """What a run will do. The arrays have an entry for each client, and stay fixed across neighboring data sets."""

    sizes: Ints
    batches: Ints  # records in one local step; under Poisson sampling, the expected number
    steps: Ints  # local steps in one turn
    lr: float  # of a local step
    cohort: int
    rounds: int
    dimension: int
    sharing: Sharing | None = None  # under DSSGD
    classes: int = 0  # of the data, which the set-up fills in; 0 for regression

    @property
    def clients(self) -> int:
        return len(self.sizes)

    @property
    def together(self) -> int:
        """The clients behind one release: at least so many, unless cohorts are random."""
        return self.cohort if self.sharing is None else self.sharing.wave

    @property
    def shares(self) -> Floats:
        """The weights of the clients' updates, where privacy asks for no others."""
        return self.sizes.astype(float) if self.sharing is None else np.ones(self.clients)

    @property
    def has_own_models(self) -> bool:
        return self.sharing is not None and self.sharing.download < self.dimension


@dataclass
class Ledger:
    """How many rounds have been played, and how many of them each client attended."""

    rounds: int
    turns: Ints
    gave_up_a_round: bool = False  # these two are the server's doing
    acted_on_updates: bool = False

    @staticmethod
    def empty(clients: int) -> "Ledger":
        return Ledger(0, np.zeros(clients, np.int64))

    def charge(self, cohort: Ints) -> None:
        self.rounds += 1
        self.turns[cohort] += 1
