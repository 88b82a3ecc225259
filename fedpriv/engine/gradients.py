"""One parameter's gradients or updates for many owners, in full or as factors. An owner is a group or a record.

Norms and sums are computed in the parameter's own precision where that can be trusted. An owner for which it cannot,
because its terms cancel or overflow, is *doubtful*: its gradient is built alone, and that one tensor gives both its
norm and its share of any sum. So a scale chosen from the norm bounds what is really added.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK = 1024  # terms summed in low precision before the sum moves to float64
_CANCELLATION = 32  # how far a Gram sum may fall below the sum of its terms' sizes
_ROW_BLOCK = 128
_LARGE_PRODUCT = 200_000_000  # multiplications
_HUGE = 1e16  # beside a factor with a squared norm above this, underflow in the other factor could matter


class Gradients(ABC):
    """A gradient for each owner, flattened."""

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

    @cached_property
    def _checked(self) -> tuple[Tensor, list[int]]:
        squares = self._estimate()
        doubtful = [] if squares.sum() < torch.inf else (~squares.isfinite()).nonzero().flatten().tolist()
        for owner in doubtful:
            squares[owner] = self._exact(owner).double().square().sum()
        return squares, doubtful

    def squared_norms(self) -> Tensor:
        """In float64."""
        return self._checked[0]

    def measured(self, which: Tensor) -> Tensor:
        """Like `build`, but a copy, and of the very gradients that `squared_norms` describes."""
        rows = self.build(which)
        for owner in self._checked[1]:
            if (wanted := which == owner).any():
                rows[wanted] = self._exact(owner)
        return rows

    @abstractmethod
    def without(self, owners: list[int]) -> "Gradients":
        """With zeros for these owners."""

    def sums(self, scales: Tensor) -> "Gradients":
        """For each row of `scales`, the weighted sum of the next owners, one a column. Zero leaves an owner out."""
        doubtful = self._checked[1]
        sums = self._sums(scales, doubtful)
        for owner in doubtful:
            row, column = divmod(owner, scales.shape[1])
            if scales[row, column] != 0:
                sums = Built(sums.build())
                sums.rows[row] += self._exact(owner).double() * scales[row, column]
        return sums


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
        rows.view(len(rows), self.left.shape[2], -1).baddbmm_(self.left.mT, self.right)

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


def products(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm`, which would leave all threads but one idle on a single pair."""
    return (left[0] @ right[0])[None] if len(left) == 1 else torch.bmm(left, right)


def linear(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`. A large one runs as a convolution, which on AMD processors is up to a third faster.

    A kernel is compiled for each shape, so the convolution gets whole blocks of rows, and the rest goes the usual way.
    """
    whole = rows.shape[:-1].numel() // _ROW_BLOCK * _ROW_BLOCK
    if whole * weight.numel() < _LARGE_PRODUCT or not rows.is_cpu or rows.dtype != torch.float32:
        return functional.linear(rows, weight)
    leading, rows = rows.shape[:-1], rows.flatten(0, -2)
    image = torch.conv2d(rows[None, :whole, None].permute(0, 3, 1, 2), weight[:, :, None, None])
    return torch.cat([image[0, :, :, 0].T, rows[whole:] @ weight.T]).view(*leading, -1)


def _squared_norms(rows: Tensor) -> Tensor:
    if rows.shape[1] <= _BLOCK:
        return torch.linalg.vector_norm(rows, dim=1).double().square_()  # type: ignore[no-any-return]
    whole = rows.shape[1] // _BLOCK * _BLOCK
    blocks: Tensor = torch.linalg.vector_norm(rows[:, :whole].unflatten(1, (-1, _BLOCK)), dim=2)
    return blocks.double().square_().sum(1) + _squared_norms(rows[:, whole:])


def _zeroed(values: Tensor, owners: list[int]) -> Tensor:
    return values.index_fill(0, torch.tensor(owners, device=values.device), 0) if owners else values
