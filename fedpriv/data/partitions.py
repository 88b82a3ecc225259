"""Who holds which training records."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.records import Records
from fedpriv.errors import UserError
from fedpriv.rng import Key
from fedpriv.settings import Count, Index, Positive, Share

DEFAULT_CLIENTS = 100
BANDS = 10


@dataclass(frozen=True, eq=False)
class Holdings:
    """Client `c` holds the training rows `rows[offsets[c]:offsets[c + 1]]`."""

    rows: NDArray[np.int64]
    offsets: NDArray[np.int64]

    @property
    def clients(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def rows_of(self, client: int) -> NDArray[np.int64]:
        if not 0 <= client < self.clients:
            raise IndexError(f"there is no client {client} among {self.clients}")
        return self.rows[self.offsets[client] : self.offsets[client + 1]]


@runtime_checkable
class PartitionChoice(Protocol):
    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        """Every client gets at least one record, in random order, and no record goes to two clients.

        It may not read `train.x`: a shadow model deals its records by their labels alone.
        """


@dataclass(frozen=True, kw_only=True)
class Iid:
    """Random shares whose sizes differ by at most one. With `records`, each has so many, and the rest go unused."""

    records: Count | None = None

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        clients = how_many(clients, len(train))
        dealt = len(train) if self.records is None else clients * self.records
        if dealt > len(train):
            raise UserError(
                f"partition.records: {clients:,} clients would need {dealt:,} records, and there are {len(train):,}. "
                "Lower it, or clients."
            )
        return Holdings(key.generator().permutation(len(train))[:dealt], np.arange(clients + 1) * dealt // clients)


@dataclass(frozen=True, kw_only=True)
class Dirichlet:
    """Each class is dealt out in shares drawn from Dirichlet(alpha), so clients differ in classes and in size."""

    alpha: Positive = 0.5

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        clients = how_many(clients, len(train))
        rng = key.generator()
        alphas = np.full(clients, np.clip(self.alpha, 1e-30, 1e30))  # beyond these nothing changes but overflow
        _, class_sizes = np.unique(classes_of(train), return_counts=True)
        owner = np.empty(len(train), np.int64)
        owner[_by_class(train, rng)] = np.concatenate(
            [np.arange(clients).repeat(rng.multinomial(size, rng.dirichlet(alphas))) for size in class_sizes]
        )
        # A client left with nothing gets one random record from those who can spare it. Drawing again until
        # nobody is empty would never end for a small alpha.
        kept, order = np.full(clients, -1), rng.permutation(len(train))
        kept[owner[order]] = order  # one random record of each client stays with it
        spare, empty = np.delete(np.arange(len(train)), kept[kept >= 0]), np.flatnonzero(kept < 0)
        owner[rng.choice(spare, len(empty), replace=False)] = empty
        return holdings_of(owner, clients, rng)


@dataclass(frozen=True, kw_only=True)
class Shards:
    """The records are sorted by class and cut into equal shards, and each client draws `per_client` of them."""

    per_client: Count = 2

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        clients = how_many(clients, len(train))
        rng = key.generator()
        shards = min(clients * self.per_client, len(train))  # a shard is at least one record
        owner_of_shard = rng.permutation(shards) % clients
        owner = np.empty(len(train), np.int64)
        owner[_by_class(train, rng)] = owner_of_shard[np.arange(len(train)) * shards // len(train)]
        return holdings_of(owner, clients, rng)


@dataclass(frozen=True, kw_only=True)
class RareClass:
    """As `iid`, but only the share `keep` of class `label` is dealt. The test set keeps all of it, to be scored.

    After Bagdasaryan, Poursaeed and Shmatikov (2019).
    """

    label: Index = 0
    keep: Share = 0.1

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        if train.y.is_floating_point():
            raise UserError("partition=rare_class needs classes, and these labels are numbers. Choose partition=iid.")
        rare = key.child("rare").generator().permutation(np.flatnonzero(train.y.numpy() == self.label))
        if not len(rare):
            raise UserError(
                f"partition.label: no training record has class {self.label}. "
                f"Choose one from 0 to {int(train.y.max())} that occurs."
            )
        rows = np.delete(np.arange(len(train)), rare[max(1, round(self.keep * len(rare))) :])
        dealt = Iid().split(Records(train.y[rows], train.y[rows]), clients, key)  # no input is copied
        return Holdings(rows[dealt.rows], dealt.offsets)


@dataclass(frozen=True, kw_only=True)
class Natural:
    """A client for each user that the data names, in sorted order. Fewer `clients` keep a random subset of them."""

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        if train.user is None:
            raise UserError(
                "partition=natural needs to know each record's user, and this data does not say. Set data.user to a "
                "table's column, add a `user` array to an npz, or choose partition=iid, dirichlet or shards."
            )
        users, user_of_row = np.unique(train.user, return_inverse=True)
        clients = len(users) if clients is None else how_many(clients, len(users), "users in the training data")
        rng = key.generator()
        client_of_user = np.full(len(users), -1)
        client_of_user[np.sort(rng.choice(len(users), clients, replace=False))] = np.arange(clients)
        return holdings_of(client_of_user[user_of_row], clients, rng)


def how_many(clients: int | None, available: int, what: str = "training records") -> int:
    if clients is None:
        return min(DEFAULT_CLIENTS, available)
    if not 1 <= clients <= available:
        raise UserError(
            f"clients={clients}, but there are {available:,} {what} and each client needs at least one. "
            f"Set clients between 1 and {available}."
        )
    return clients


def classes_of(train: Records) -> NDArray[Any]:
    """Each record's class. In regression, the tenth of the labels that its label is in."""
    y = train.y.numpy()
    return np.digitize(y, np.quantile(y, np.arange(1, BANDS) / BANDS)) if train.y.is_floating_point() else y


def _by_class(train: Records, rng: np.random.Generator) -> NDArray[np.int64]:
    """The rows sorted by class, and shuffled within each."""
    order = rng.permutation(len(train))
    return order[np.argsort(classes_of(train)[order], kind="stable")]


def holdings_of(owner: NDArray[np.int64], clients: int, rng: np.random.Generator) -> Holdings:
    """From each row's client, which is -1 for a row that nobody holds."""
    rows = rng.permutation(np.flatnonzero(owner >= 0))
    sizes = np.bincount(owner[rows], minlength=clients)
    return Holdings(rows[np.argsort(owner[rows], kind="stable")], np.concatenate([[0], sizes.cumsum()]))
