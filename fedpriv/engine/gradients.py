"""One parameter's gradients or updates for many owners, in full or as factors. An owner is a group or a record.

Norms and sums are computed in the parameter's own precision where that can be trusted. An owner for which it cannot,
because its terms cancel or overflow, is *doubtful*: its gradient is built alone, and that one tensor gives both its
norm and its share of any sum. So a scale chosen from the norm bounds what is really added.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.kernels import add_products, keep_full_precision, products, upload
from fedpriv.engine.schedule import Integers

_BLOCK = 1024  # terms summed in low precision before the sum moves to float64
_CANCELLATION = 32  # how far a Gram sum may fall below the sum of its terms' sizes
_HUGE = 1e16  # beside a factor with a squared norm above this, underflow in the other factor could matter


class Gradients(ABC):
    """A gradient for each owner, flattened."""

    _checked: tuple[Tensor, Integers] | None = None  # the squared norms and the doubtful, once they are known

    @abstractmethod
    def build(self, which: Integers | None = None) -> Tensor:
        """These owners' gradients as the rows of a new matrix. Those of all may share memory with this object."""

    @abstractmethod
    def _estimate(self) -> Tensor:
        """Squared norms in float64, not finite for the doubtful."""

    @abstractmethod
    def _exact(self, owner: int) -> Tensor: ...

    @abstractmethod
    def _sums(self, scales: Tensor, without: Integers) -> "Gradients": ...

    def add_to(self, rows: Tensor) -> None:
        rows += self.build()

    def without(self, owners: Integers) -> "Gradients":
        """With zeros for these owners."""
        return Built(_zeroed(self.build(), owners))

    def measured(self, which: Integers) -> Tensor:
        """Like `build`, but a copy, and of the very gradients that `squared_norms` describes."""
        rows = self.build(which)
        for owner in self._check()[1].tolist():
            for row in np.flatnonzero(which == owner).tolist():
                rows[row] = self._exact(owner)
        return rows

    def sums(self, scales: Tensor) -> "Gradients":
        """For each row of `scales`, the weighted sum of the next owners, one a column. Zero leaves an owner out."""
        doubtful = self._check()[1]
        sums = self._sums(scales, doubtful)
        for owner in doubtful.tolist():
            row, column = divmod(owner, scales.shape[1])
            sums, scale = Built(sums.build()), scales[row, column]
            sums.rows[row] += (self._exact(owner).double() * scale).where(scale != 0, 0)
        return sums

    def _check(self) -> tuple[Tensor, Integers]:
        if self._checked is None:
            squared_norms([self])
        assert self._checked is not None
        return self._checked


def squared_norms(parts: Sequence[Gradients]) -> list[Tensor]:
    """Of each part's owners, in float64. The host waits for the device once, to learn who is doubtful."""
    if new := [part for part in parts if part._checked is None]:
        keep_full_precision()
        estimates = [part._estimate() for part in new]
        is_finite = np.isfinite(torch.cat(estimates).numpy(force=True))
        for part, squares in zip(new, estimates, strict=True):
            own, is_finite = is_finite[: squares.shape[0]], is_finite[squares.shape[0] :]
            part._checked = squares, np.flatnonzero(~own)
            for owner in part._checked[1].tolist():
                squares[owner] = part._exact(owner).double().square().sum()
    return [part._check()[0] for part in parts]


class Built(Gradients):
    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def build(self, which: Integers | None = None) -> Tensor:
        return _chosen(self.rows, which)

    def _estimate(self) -> Tensor:
        return _squared_norms(self.rows)

    def _exact(self, owner: int) -> Tensor:
        return self.rows[owner]

    def _sums(self, scales: Tensor, without: Integers) -> "Built":
        rows = _zeroed(self.rows, without).unflatten(0, scales.shape)
        return Built(products(scales.to(rows.dtype)[:, None], rows)[:, 0])


class Outer(Gradients):
    """`left^T right` for each owner: a dense layer's output gradients and its inputs, a row for each record."""

    def __init__(self, left: Tensor, right: Tensor, right_gram: Tensor | None = None) -> None:
        self.left = left  # (owners, rank, outputs)
        self.right = right  # (owners, rank, inputs)
        self._right_gram = right_gram  # if it is known already

    def build(self, which: Integers | None = None) -> Tensor:
        return products(_chosen(self.left, which).mT, _chosen(self.right, which)).flatten(1)

    def add_to(self, rows: Tensor) -> None:
        add_products(rows.view(rows.shape[0], self.left.shape[2], -1), self.left.mT, self.right)

    def without(self, owners: Integers) -> "Outer":
        return Outer(_zeroed(self.left, owners), _zeroed(self.right, owners))

    def _estimate(self) -> Tensor:
        if self.left.shape[1] == 1:
            left, right = _squared_norms(self.left[:, 0]), _squared_norms(self.right[:, 0])
            return (left * right).masked_fill_(left + right > _HUGE, torch.nan)
        left = products(self.left, self.left.mT)
        right = products(self.right, self.right.mT) if self._right_gram is None else self._right_gram
        largest = (left.diagonal(dim1=1, dim2=2) + right.diagonal(dim1=1, dim2=2)).amax(1)
        terms = left.mul_(right).flatten(1)
        return _from_terms(terms.sum(1), terms.abs().sum(1), largest)

    def _exact(self, owner: int) -> Tensor:
        return (self.left[owner].double().T @ self.right[owner].double()).to(self.left.dtype).flatten()

    def _sums(self, scales: Tensor, without: Integers) -> "Outer":
        left, right = _zeroed(self.left, without), _zeroed(self.right, without)
        left = left * scales.to(left.dtype).reshape(-1, 1, 1)
        return Outer(left.reshape(len(scales), -1, left.shape[2]), right.reshape(len(scales), -1, right.shape[2]))


class Ragged(Gradients):
    """`Outer` for owners of unequal `ranks`, which must fall. One owner's rows follow another's."""

    def __init__(self, left: Tensor, right: Tensor, ranks: Integers) -> None:
        self._left, self._right, self._ranks = left, right, ranks
        self._ends = np.append(0, ranks.cumsum())
        self._owners = np.arange(len(ranks)).repeat(ranks)

    def build(self, which: Integers | None = None) -> Tensor:
        owners = range(len(self._ranks)) if which is None else which.tolist()
        rows = self._left.new_zeros(len(owners), self._left.shape[1] * self._right.shape[1])
        for row, owner in zip(rows.unsqueeze(1), owners, strict=True):
            self._of(owner).add_to(row)
        return rows

    def _estimate(self) -> Tensor:
        left, right = self._grams(self._left), self._grams(self._right)
        owners = upload(np.arange(len(self._ranks)).repeat(self._ranks**2), left.device)
        terms = left * right
        each = terms, terms.abs(), left.abs_().add_(right.abs_())
        zeros = left.new_zeros(len(self._ranks), dtype=torch.float64)
        return _from_terms(*(zeros.index_add(0, owners, part.double()).to(left.dtype) for part in each))

    def _exact(self, owner: int) -> Tensor:
        return self._of(owner)._exact(0)

    def _sums(self, scales: Tensor, without: Integers) -> Outer:
        (scales,), rows = scales, np.flatnonzero(np.isin(self._owners, without))
        left = _zeroed(self._left, rows) * _chosen(scales.to(self._left.dtype), self._owners)[:, None]
        return Outer(left[None], _zeroed(self._right, rows)[None])

    def _of(self, owner: int) -> Outer:
        rows = slice(*self._ends[owner : owner + 2])
        return Outer(self._left[None, rows], self._right[None, rows])

    def _grams(self, factor: Tensor) -> Tensor:
        """The entries of every owner's Gram matrix. Owners of one rank share a product."""
        ranks, counts = (each[::-1].tolist() for each in np.unique(self._ranks, return_counts=True))
        runs = factor.split([rank * count for rank, count in zip(ranks, counts, strict=True)])
        stacks = [run.reshape(count, -1, run.shape[1]) for run, count in zip(runs, counts, strict=True) if len(run)]
        return torch.cat([torch.bmm(stack, stack.mT).flatten() for stack in stacks])


def by_group(records: Gradients, sizes: Integers) -> Gradients:
    """From the gradients of records to those of groups, which hold the next so many each."""
    if isinstance(records, Outer):
        return Ragged(records.left.flatten(0, 1), records.right.flatten(0, 1), sizes * records.left.shape[1])
    rows = records.build()
    owners = upload(np.arange(len(sizes)).repeat(sizes), rows.device)
    return Built(rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, owners, rows))


def total(parts: Sequence[Gradients]) -> Gradients:
    """Owner by owner, the sum of several gradients of one parameter."""
    if len(parts) == 1:
        return parts[0]
    outers = [part for part in parts if isinstance(part, Outer)]
    if len(outers) == len(parts):
        return Outer(torch.cat([part.left for part in outers], 1), torch.cat([part.right for part in outers], 1))
    return Built(torch.stack([part.build() for part in parts]).sum(0))


def _from_terms(total: Tensor, size: Tensor, largest: Tensor) -> Tensor:
    """Squared norms, from the sum of the Gram terms, that of their sizes, and a bound on a factor's squared rows."""
    doubtful = (size > _CANCELLATION * total) | (largest > _HUGE)
    # Rounding errors are in proportion to the terms, not to their sum. Err upwards by as much.
    return total.double().add(size, alpha=8 * torch.finfo(size.dtype).eps).masked_fill_(doubtful, torch.nan)


def _squared_norms(rows: Tensor) -> Tensor:
    if rows.shape[1] <= _BLOCK:
        return torch.linalg.vector_norm(rows, dim=1).double().square_()  # type: ignore[no-any-return]
    whole = rows.shape[1] // _BLOCK * _BLOCK
    blocks: Tensor = torch.linalg.vector_norm(rows[:, :whole].unflatten(1, (-1, _BLOCK)), dim=2)
    return blocks.double().square_().sum(1) + _squared_norms(rows[:, whole:])


def _chosen(values: Tensor, which: Integers | None) -> Tensor:
    return values if which is None else values.index_select(0, upload(which, values.device))


def _zeroed(values: Tensor, which: Integers) -> Tensor:
    return values.index_fill(0, upload(which, values.device), 0) if len(which) else values
