"""One layer's gradient for each of many records. A gradient is a matrix of outputs by inputs, the bias last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]  # linear and symmetric, on each row of a matrix


class PerRecord(Protocol):
    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The records of all the parts, in order."""

    def __getitem__(self, which: slice | Tensor) -> Self: ...

    def scaled(self, factors: Tensor) -> Self: ...

    def blended(self, other: Self, share: float) -> Self:
        """The same records, moved by this share towards their gradients at other weights."""

    def mapped(self, outputs: Map, inputs: Map) -> Self:
        """Each gradient, with one map applied to its columns and one to its rows."""

    def sides(self) -> tuple[Tensor, Tensor]:
        """Matrices whose second moments are those of all the gradients' columns, and of their rows."""

    def paired(self, other: Self) -> Tensor:
        """Each record's inner product with its counterpart."""

    def gram(self, other: Self) -> Tensor:
        """Each record's inner product with each of the other's."""

    def along(self, matrix: Tensor) -> Tensor:
        """Each record's inner product with one matrix."""

    def total(self) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Factored:
    """A dense layer's gradients are outer products, and are never built."""

    left: Tensor  # (records, outputs)
    right: Tensor  # (records, inputs)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(torch.cat([part.left for part in parts]), torch.cat([part.right for part in parts]))

    def __getitem__(self, which: slice | Tensor) -> "Factored":
        return Factored(self.left[which], self.right[which])

    def scaled(self, factors: Tensor) -> "Factored":
        return Factored(self.left * factors[:, None], self.right)

    def blended(self, other: Self, share: float) -> "Factored":
        # Exact for a first layer, whose inputs do not move.
        return Factored(self.left.lerp(other.left, share), self.right.lerp(other.right, share))

    def mapped(self, outputs: Map, inputs: Map) -> "Factored":
        return Factored(outputs(self.left), inputs(self.right))

    def sides(self) -> tuple[Tensor, Tensor]:
        return self.left * self.right.norm(dim=1, keepdim=True), self.right * self.left.norm(dim=1, keepdim=True)

    def paired(self, other: Self) -> Tensor:
        return (self.left * other.left).sum(1) * (self.right * other.right).sum(1)

    def gram(self, other: Self) -> Tensor:
        return (self.left @ other.left.T).mul_(self.right @ other.right.T)

    def along(self, matrix: Tensor) -> Tensor:
        return (self.left * (self.right @ matrix.T)).sum(1)

    def total(self) -> Tensor:
        return self.left.T @ self.right


@dataclass(frozen=True, eq=False)
class Built:
    """The gradients of a layer that a record passes many times, such as a convolution."""

    matrices: Tensor  # (records, outputs, inputs)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(torch.cat([part.matrices for part in parts]))

    def __getitem__(self, which: slice | Tensor) -> "Built":
        return Built(self.matrices[which])

    def scaled(self, factors: Tensor) -> "Built":
        return Built(self.matrices * factors[:, None, None])

    def blended(self, other: Self, share: float) -> "Built":
        return Built(self.matrices.lerp(other.matrices, share))

    def mapped(self, outputs: Map, inputs: Map) -> "Built":
        return Built(outputs(inputs(self.matrices).mT).mT.contiguous())

    def sides(self) -> tuple[Tensor, Tensor]:
        return self.matrices.mT.flatten(0, 1), self.matrices.flatten(0, 1)

    def paired(self, other: Self) -> Tensor:
        return (self.matrices * other.matrices).sum((1, 2))

    def gram(self, other: Self) -> Tensor:
        return self.matrices.flatten(1) @ other.matrices.flatten(1).T

    def along(self, matrix: Tensor) -> Tensor:
        return self.matrices.flatten(1) @ matrix.flatten()

    def total(self) -> Tensor:
        return self.matrices.sum(0)
