"""Who attends a round, and which records a client trains on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import ClassVar, Protocol

import numpy as np

from fedpriv.privacy.workload import Ints, Ledger
from fedpriv.rng import Key


class Sampler(Protocol):
    @property
    def is_secret(self) -> bool:
        """Whether the guarantee rests on nobody but the server knowing the cohorts."""

    def cohorts(self, key: Key) -> Iterator[Ints]:
        """The sorted clients of round 1, 2 and so on, without end."""

    def worst_case(self, rounds: int) -> Ledger:
        """A ledger that no run of so many rounds exceeds for any client."""

    def exposures(self, ledger: Ledger) -> Ints:
        """For each client, the rounds that may have used its data, for all that an adversary knows."""


@dataclass(frozen=True)
class Scheduled:
    """Public cohorts of a fixed size. Clients queue, and nobody goes again until all have gone.

    Each pass has a fresh order. If `cyclic`, all have the same, so turns are `clients // cohort` rounds apart or more.
    """

    is_secret: ClassVar[bool] = False

    clients: int
    cohort: int
    cyclic: bool = False

    def cohorts(self, key: Key) -> Iterator[Ints]:
        queue = np.empty(0, np.int64)
        for number in count():
            order = key.child("pass", 0 if self.cyclic else number).generator().permutation(self.clients)
            # Those left over from the last pass open the next cohort, and must not stand in it twice.
            joining = np.flatnonzero(~np.isin(order, queue))[: self.cohort - len(queue)]
            queue = np.concatenate([queue, order[joining], np.delete(order, joining)])
            while len(queue) >= self.cohort:
                yield np.sort(queue[: self.cohort])
                queue = queue[self.cohort :]

    def worst_case(self, rounds: int) -> Ledger:
        return Ledger(rounds, np.full(self.clients, -(-rounds * self.cohort // self.clients)))

    def exposures(self, ledger: Ledger) -> Ints:
        return ledger.turns


@dataclass(frozen=True)
class Poisson:
    """Secret cohorts: each client attends each round independently. A cohort may be empty."""

    is_secret: ClassVar[bool] = True

    clients: int
    rate: float

    def cohorts(self, key: Key) -> Iterator[Ints]:
        for number in count():
            yield np.sort(_poisson_sample(self.clients, self.rate, key.child("round", number).generator()))

    def worst_case(self, rounds: int) -> Ledger:
        return Ledger(rounds, np.full(self.clients, rounds))

    def exposures(self, ledger: Ledger) -> Ints:
        return np.full(self.clients, ledger.rounds)


def shuffled_batches(rows: Ints, size: int, batch: int, steps: int, key: Key) -> list[Ints]:
    """The first batches of shuffled passes, each cut as if it had the declared `size`. So the last may be short."""
    if batch == size:
        return [rows] * steps
    generator = key.child("batches").generator()
    passes = (generator.permutation(rows) for _ in count())
    return list(islice((order[start : start + batch] for order in passes for start in range(0, size, batch)), steps))


def poisson_batches(rows: Ints, rate: float, steps: int, key: Key) -> list[Ints]:
    """Batches that hold each row independently. One may be empty."""
    if rate == 1:
        return [rows] * steps
    generator = key.child("batches").generator()
    return [rows[_poisson_sample(len(rows), rate, generator)] for _ in range(steps)]


def _poisson_sample(population: int, rate: float, generator: np.random.Generator) -> Ints:
    # A binomial count, then a uniform subset: the law of a coin for each member, at the cost of the sample alone.
    return generator.choice(population, generator.binomial(population, rate), replace=False, shuffle=False)
