"""What each client is scored on: always records that no model trained on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedpriv.data import Dataset, Holdings, Natural, Records
from fedpriv.errors import UserError
from fedpriv.experiment.keys.config import Config
from fedpriv.privacy.workload import Floats, Ints
from fedpriv.results.breakdown import Basis
from fedpriv.scoring.breakdown import Columns, by_mix, by_name


@dataclass(frozen=True, eq=False)
class Own:
    """Each is scored on its own `rows` of `records`."""

    basis: Basis
    records: Records
    rows: Ints
    owners: Ints  # of each row

    def only(self, client: int) -> "Own":
        own = self.owners == client
        return replace(self, rows=self.rows[own], owners=self.owners[own])

    def table(self, marks: Floats) -> Columns:
        """From a mark for each of `rows`."""
        return by_name(marks, self.owners, regression=self.records.y.is_floating_point())


@dataclass(frozen=True, eq=False)
class Mix:
    """Each is scored on the test records, with each class weighted by its share of the client's labels."""

    records: Records
    rows: Ints
    counts: sparse.csr_array  # clients by classes
    basis: Basis = "label mix"

    def only(self, client: int) -> "Mix":
        counts = self.counts[[client]]
        return replace(self, rows=self.rows[np.isin(self._labels, counts.indices)], counts=counts)

    def table(self, marks: Floats) -> Columns:
        return by_mix(marks, self._labels, self.counts)

    @property
    def _labels(self) -> Ints:
        return self.records.y.numpy()[self.rows]


Exam = Own | Mix


def exam_for(config: Config, dataset: Dataset, dealt: Holdings) -> Exam | None:
    """The best that the data allows. `dealt` is the partition, before any record is held back."""
    train, test = dataset.train, dataset.test
    if config.personal.hold_back:
        held = config.personal.split(dealt)[1]
        return Own("held back", train, held.rows, _owners(held))
    if isinstance(config.partition, Natural) and train.user is not None and test.user is not None:
        return _by_user(test, test.user, train.user[dealt.rows[dealt.offsets[:-1]]])
    if dataset.space.is_regression:
        return None
    entries = np.ones(len(dealt.rows)), (_owners(dealt), train.y.numpy()[dealt.rows])
    return Mix(test, np.arange(len(test)), sparse.csr_array(entries, (dealt.clients, dataset.space.classes)))


def check_exam(config: Config, dataset: Dataset, dealt: Holdings) -> None:
    """A natural user's label mix leaves out what is personal, such as its handwriting, and so would not do."""
    if not config.personal.models:
        return
    exam = exam_for(config, dataset, dealt)
    unfit = ("unseen users", "label mix") if isinstance(config.partition, Natural) else ()
    if exam is None or exam.basis in unfit:
        raise UserError(
            "personal.models: the test set has no records that stand for a client's own, on which to score its "
            "models. Add personal.hold_back=0.2."
        )


def _by_user(test: Records, users: NDArray[Any], clients: NDArray[Any]) -> Own:
    """`clients` is sorted. If most of them have no test record, the test set's other users stand in for them."""
    known = np.isin(users, clients)
    if known.all() or np.isin(clients, users).mean() >= 0.5:
        return Own("own test records", test, np.flatnonzero(known), np.searchsorted(clients, users[known]))
    return Own("unseen users", test, np.flatnonzero(~known), np.unique(users[~known], return_inverse=True)[1])


def _owners(holdings: Holdings) -> Ints:
    return np.arange(holdings.clients).repeat(holdings.sizes)
