"""The sizes that are declared public. Every rate, step count and denominator comes from them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedpriv.privacy.selection import Sharing
from fedpriv.secagg import Tolerance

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
    tolerance: Tolerance = field(default_factory=Tolerance)

    @property
    def clients(self) -> int:
        return len(self.sizes)

    @property
    def most_turns(self) -> int:
        """Of one client, under public cohorts. A run of no rounds is planned as if it had one."""
        return -(-max(self.rounds, 1) * self.cohort // self.clients)

    @property
    def together(self) -> int:
        """The clients behind one release: at least so many, unless cohorts are random."""
        return self.cohort if self.sharing is None else self.sharing.wave

    @property
    def most_together(self) -> int:
        """One more than that, or several, where a cohort does not split evenly."""
        return -(-self.cohort // (self.cohort // self.together))

    @property
    def fewest_honest(self) -> int:
        """Behind any release, while the tolerance holds."""
        return min(map(self.tolerance.honest, range(self.together, self.most_together + 1)))

    @property
    def shares(self) -> Floats:
        """The weights of the clients' updates, where privacy asks for no others."""
        return self.sizes.astype(float) if self.sharing is None else np.ones(self.clients)

    @property
    def has_own_models(self) -> bool:
        return self.sharing is not None and self.sharing.download < self.dimension


Cover = dict[int, Ints]
"""For each number of noise shares, how often each client's message was hidden under just so many."""


@dataclass
class Ledger:
    """How many rounds have been played, and how many of them each client attended."""

    rounds: int
    turns: Ints
    gave_up_a_round: bool = False  # these two are the server's doing
    acted_on_updates: bool = False
    server_cover: Cover = field(default_factory=dict)  # these two are kept under distributed DP
    public_cover: Cover = field(default_factory=dict)

    @staticmethod
    def empty(clients: int) -> "Ledger":
        return Ledger(0, np.zeros(clients, np.int64))

    def charge(self, cohort: Ints) -> None:
        self.rounds += 1
        self.turns[cohort] += 1

    def note_cover(self, cover: Cover, clients: Ints, shares: int) -> None:
        if len(clients):
            if shares not in cover:
                cover[shares] = np.zeros_like(self.turns)
            cover[shares][clients] += 1
