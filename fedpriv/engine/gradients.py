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

    _checked: tuple[Tensor, list[int]] | None = None  # the squared norms and the doubtful, once they are known

    @abstractmethod
    def build(self, which: Tensor | slice = slice(None)) -> Tensor:
        """These owners' gradients as the rows of a matrix, which may share memory with this object."""

    @abstractmethod
    def add_to(self, rows: Tensor) -> None: ...

    @abstractmethod
    def _estimate(self) -> Tensor:
        """Squared norms in float64, not finite for the doubtful."""

    @abstractmethod
    def _exact(self, owner: int) -> Tensor: ...

    @abstractmethod
    def _sums(self, scales: Tensor, without: list[int]) -> "Gradients": ...

    @abstractmethod
    def without(self, owners: list[int]) -> "Gradients":
        """With zeros for these owners."""

    def measured(self, which: Integers) -> Tensor:
        """Like `build`, but a copy, and of the very gradients that `squared_norms` describes."""
        rows = self.build(upload(which, self._check()[0].device))
        for owner in self._check()[1]:
            for row in np.flatnonzero(which == owner).tolist():
                rows[row] = self._exact(owner)
        return rows

    def sums(self, scales: Tensor) -> "Gradients":
        """For each row of `scales`, the weighted sum of the next owners, one a column. Zero leaves an owner out."""
        doubtful = self._check()[1]
        sums = self._sums(scales, doubtful)
        for owner in doubtful:
            row, column = divmod(owner, scales.shape[1])
            sums, scale = Built(sums.build()), scales[row, column]
            sums.rows[row] += (self._exact(owner).double() * scale).where(scale != 0, 0)
        return sums

    def _check(self) -> tuple[Tensor, list[int]]:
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
            part._checked = squares, np.flatnonzero(~own).tolist()
            for owner in part._checked[1]:
                squares[owner] = part._exact(owner).double().square().sum()
    return [part._check()[0] for part in parts]


class Built(Gradients):
    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def build(self, which: Tensor | slice = slice(None)) -> Tensor:
        return self.rows[which]

    def add_to(self, rows: Tensor) -> None:
        rows += self.rows

    def without(self, owners: list[int]) -> "Built":
        return Built(_zeroed(self.rows, owners))

    def _estimate(self) -> Tensor:
        return _squared_norms(self.rows)

    def _exact(self, owner: int) -> Tensor:
        return self.rows[owner]

    def _sums(self, scales: Tensor, without: list[int]) -> "Built":
        rows = _zeroed(self.rows, without).unflatten(0, scales.shape)
        return Built(products(scales.to(rows.dtype)[:, None], rows)[:, 0])


class Outer(Gradients):
    """`left^T right` for each owner: a dense layer's output gradients and its inputs, a row for each record."""

    def __init__(self, left: Tensor, right: Tensor, right_gram: Tensor | None = None) -> None:
        self.left = left  # (owners, rank, outputs)
        self.right = right  # (owners, rank, inputs)
        self._right_gram = right_gram  # if it is known already

    def build(self, which: Tensor | slice = slice(None)) -> Tensor:
        return products(self.left[which].mT, self.right[which]).flatten(1)

    def add_to(self, rows: Tensor) -> None:
        add_products(rows.view(rows.shape[0], self.left.shape[2], -1), self.left.mT, self.right)

    def without(self, owners: list[int]) -> "Outer":
        return Outer(_zeroed(self.left, owners), _zeroed(self.right, owners))

    def _estimate(self) -> Tensor:
        if self.left.shape[1] == 1:
            left, right = _squared_norms(self.left[:, 0]), _squared_norms(self.right[:, 0])
            return (left * right).masked_fill_(left + right > _HUGE, torch.nan)
        left = products(self.left, self.left.mT)
        right = products(self.right, self.right.mT) if self._right_gram is None else self._right_gram
        largest = (left.diagonal(dim1=1, dim2=2) + right.diagonal(dim1=1, dim2=2)).amax(1)
        terms = left.mul_(right).flatten(1)
        squares = terms.sum(1).double()
        size = terms.abs_().sum(1)
        doubtful = (size > _CANCELLATION * squares) | (largest > _HUGE)
        # Rounding errors are in proportion to the terms, not to their sum. Err upwards by as much.
        return squares.add_(size, alpha=8 * torch.finfo(size.dtype).eps).masked_fill_(doubtful, torch.nan)

    def _exact(self, owner: int) -> Tensor:
        return (self.left[owner].double().T @ self.right[owner].double()).to(self.left.dtype).flatten()

    def _sums(self, scales: Tensor, without: list[int]) -> "Outer":
        left, right = _zeroed(self.left, without), _zeroed(self.right, without)
        left = left * scales.to(left.dtype).reshape(-1, 1, 1)
        return Outer(left.reshape(len(scales), -1, left.shape[2]), right.reshape(len(scales), -1, right.shape[2]))


def total(parts: Sequence[Gradients]) -> Gradients:
    """Owner by owner, the sum of several gradients of one parameter."""
    if len(parts) == 1:
        return parts[0]
    outers = [part for part in parts if isinstance(part, Outer)]
    if len(outers) == len(parts):
        return Outer(torch.cat([part.left for part in outers], 1), torch.cat([part.right for part in outers], 1))
    return Built(torch.stack([part.build() for part in parts]).sum(0))


def _squared_norms(rows: Tensor) -> Tensor:
    if rows.shape[1] <= _BLOCK:
        return torch.linalg.vector_norm(rows, dim=1).double().square_()  # type: ignore[no-any-return]
    whole = rows.shape[1] // _BLOCK * _BLOCK
    blocks: Tensor = torch.linalg.vector_norm(rows[:, :whole].unflatten(1, (-1, _BLOCK)), dim=2)
    return blocks.double().square_().sum(1) + _squared_norms(rows[:, whole:])


def _zeroed(values: Tensor, owners: list[int]) -> Tensor:
    return values.index_fill(0, upload(np.array(owners), values.device), 0) if owners else values
