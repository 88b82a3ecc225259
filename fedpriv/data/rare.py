"""A partition that makes one class rare, as in Bagdasaryan, Poursaeed and Shmatikov (2019)."""

from dataclasses import dataclass

import numpy as np

from fedpriv.data.partitions import Holdings, Iid
from fedpriv.data.records import Records
from fedpriv.errors import UserError
from fedpriv.rng import Key
from fedpriv.settings import Index, Share


@dataclass(frozen=True, kw_only=True)
class RareClass:
    """As `iid`, but only the share `keep` of class `label` is dealt. The test set keeps all of it, to be scored."""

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
        dealt = Iid().split(Records(train.x[:, :0][rows], train.y[rows]), clients, key)  # no input is copied
        return Holdings(rows[dealt.rows], dealt.offsets)
