"""Traits of records, and the rule by which a client comes to hold records with one or without it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.data import Records
from fedpriv.errors import UserError
from fedpriv.privacy.workload import Ints
from fedpriv.space import Space

Bools = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Trait:
    """Having the class `label`; or else being above a cut in `column`, or in mean brightness if there is none."""

    label: int | None
    column: int | None
    cuts: Tensor  # for each class; in regression there is one

    @staticmethod
    def of(label: int | None, column: int | None, space: Space, auxiliary: Records) -> "Trait":
        if label is not None:
            if column is not None:
                raise UserError("server.column: the trait is a column or a class. Leave out this or server.label.")
            if space.is_regression:
                raise UserError("server.label: in regression there are no classes. Give server.column.")
            if label >= space.classes:
                raise UserError(f"server.label: the classes are 0 to {space.classes - 1}. Choose one of them.")
            return Trait(label, None, torch.empty(0))
        if space.vocabulary:
            raise UserError("server.label: among tokens the trait is a class. Give one, or use server=tokens.")
        if space.is_image and column is not None:
            raise UserError("server.column: images have no columns. Leave it out for brightness, or give server.label.")
        if not space.is_image and (column is None or column >= space.features):
            raise UserError(
                f"server.column: in a table the trait is a high value in one column. Choose from 0 to "
                f"{space.features - 1}, or give server.label."
            )
        values = _measure(auxiliary.x, column)
        cuts = _halving(values).repeat(space.outputs)
        if len(values.unique()) > 2 and not space.is_regression:
            # A cut for each class makes the trait independent of the label.
            for each in auxiliary.y.unique().tolist():
                cuts[each] = _halving(values[auxiliary.y == each])
        return Trait(None, column, cuts)

    def among(self, records: Records) -> Bools:
        if self.label is not None:
            return (records.y == self.label).numpy()
        cuts = self.cuts if records.y.is_floating_point() else self.cuts[records.y]
        return (_measure(records.x, self.column) > cuts).numpy()


def versions(rows: Ints, has: Bools, share: float) -> tuple[Ints, Ints] | None:
    """A client's rows if it is to have the property, and if it is not. None unless it holds records of both kinds.

    Without, it keeps the records that lack the trait. With, up to `share` of those give way to ones that have it.
    The two are equally many, so a client's size says nothing.
    """
    having, lacking = rows[has[rows]], rows[~has[rows]]
    swapped = min(len(having), math.ceil(share * len(lacking)))
    return (np.append(having[:swapped], lacking[swapped:]), lacking) if swapped else None


def _measure(x: Tensor, column: int | None) -> Tensor:
    return x.flatten(1).mean(1) if column is None else x.flatten(1)[:, column]


def _halving(values: Tensor) -> Tensor:
    """The median, or the next value down if nothing is above the median."""
    median, below = values.median(), values[values < values.max()]
    return torch.minimum(median, below.max()) if len(below) else median
