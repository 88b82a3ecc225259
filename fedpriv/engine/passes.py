"""What the fast ways ask of a model: the gradients of a rectangle of records, with a row for each group."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from fedpriv.engine.draws import Draws
from fedpriv.engine.gradients import Gradients, Outer
from fedpriv.engine.schedule import Step
from fedpriv.models.loss import Loss


class UnsupportedError(BaseException):
    """A way cannot take the module, and the message says why. Not an `Exception`, which the module might catch."""


def stored(parameter: Tensor, leading: int = 0) -> Tensor:
    """A view in the order in which the fast ways keep a parameter: a convolution's input channels come last."""
    return parameter.movedim(-3, -1) if parameter.dim() - leading == 4 else parameter


def unstored(parameter: Tensor, leading: int = 0) -> Tensor:
    return parameter.movedim(-1, -3) if parameter.dim() - leading == 4 else parameter


@dataclass(frozen=True)
class Weight:
    """A parameter as the groups see it in one step: `values`, less the updates so far where those are factored."""

    values: Tensor  # (groups, *stored shape), or one row that all share
    minus: Outer | None = None


@dataclass(frozen=True)
class Pass:
    """One forward and backward pass, over the records of `step`, one group's after another's."""

    step: Step
    x: Tensor
    y: Tensor
    scales: Tensor  # of each record's loss
    by_record: bool  # whether gradients are wanted for each record, or summed for each group
    weights: Mapping[str, Weight]  # of the trainable parameters
    draws: Callable[[], Sequence[Draws]]  # of each group


@dataclass(frozen=True)
class Cost:
    """Of one record in a pass."""

    activations: int  # the numbers that it holds
    own_gradient: int  # how many more, where each record has its own gradient
    products: int  # the multiplications of its forward pass


class Differentiable(Protocol):
    @property
    def record_shape(self) -> tuple[int, ...]: ...

    @property
    def cost(self) -> Cost: ...

    @property
    def splits_batches(self) -> bool:
        """Whether a batch's gradient is sure to be the sum of its parts' gradients."""

    @property
    def is_dense(self) -> bool:
        """Whether each record's own gradient comes at no extra cost."""

    @property
    def ranks(self) -> Mapping[str, int]:
        """For each weight whose gradients come as factors, how many rows one record adds to them."""

    @property
    def headless(self) -> "tuple[str, Differentiable] | None":
        """If one dense layer alone reads the flattened records: its weight, and the model after that product."""

    def differentiate(self, work: Pass, loss: Loss) -> tuple[Tensor, dict[str, Gradients]]:
        """Each record's loss, and the gradients of the scaled losses, by parameter."""
