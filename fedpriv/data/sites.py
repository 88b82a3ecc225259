"""A partition for a few institutions that each hold the records of many people."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.holdout import Rows, hash_names, mix
from fedpriv.data.partitions import Holdings, Iid, Natural
from fedpriv.data.records import Records
from fedpriv.rng import Key

_UNNAMED_SITES = 5


@dataclass(frozen=True, kw_only=True)
class Sites:
    """A client for each site that the data names. If it names none, a few clients get random shares.

    A site is a client and a person is not, so only instance-level DP suits, and that covers one record. Where the data
    names its users, each therefore gives one record, drawn at random, unless `all_records` is set.
    """

    all_records: bool = False

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        rows = np.arange(len(train))
        if train.user is not None and not self.all_records:
            rows = _one_each(train.user, key.child("record of each user"))
        y = train.y[rows]  # it stands in for the inputs too, so that none is copied
        if train.site is None:
            dealt = Iid().split(Records(y, y), clients or min(_UNNAMED_SITES, len(rows)), key)
        else:
            dealt = Natural().split(Records(y, y, user=train.site[rows]), clients, key)
        return Holdings(rows[dealt.rows], dealt.offsets)


def _one_each(users: NDArray[Any], key: Key) -> Rows:
    """Each user draws by name. In one shuffle of all rows, a user's count would move every other user's draw."""
    names, counts = np.unique(users, return_counts=True)
    lots = mix(hash_names(names) ^ np.frombuffer(key.secret[:8], "<u8")) % counts.astype(np.uint64)
    rows: Rows = np.argsort(users, kind="stable")[counts.cumsum() - counts + lots.astype(np.int64)]
    return rows
