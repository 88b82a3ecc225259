"""The operations of a traced model, each run for many groups at once.

A layer leaves a `Tap`: a tensor whose gradient autograd finds, and how that gives the gradients of the layer's
parameters, for each group or for each record.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.engine.draws import Draws
from fedpriv.engine.forms import Form
from fedpriv.engine.gradients import Built, Gradients, Outer, linear
from fedpriv.engine.schedule import Integers

_NUMPY_TANH = 16_000  # on fewer values, the detour costs more than it saves


def stored(parameter: Tensor, leading: int = 0) -> Tensor:
    """A view in the order in which the fast ways keep a parameter: a convolution's input channels come last."""
    return parameter.movedim(-3, -1) if parameter.dim() - leading == 4 else parameter


def unstored(parameter: Tensor, leading: int = 0) -> Tensor:
    return parameter.movedim(-1, -3) if parameter.dim() - leading == 4 else parameter


def replaced(arguments: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments, with `change` applied to everything of this kind."""
    if type(arguments) is dict:
        return {name: replaced(value, kind, change) for name, value in arguments.items()}
    if type(arguments) in (list, tuple):
        return type(arguments)(replaced(value, kind, change) for value in arguments)
    return change(arguments) if isinstance(arguments, kind) else arguments


@dataclass(frozen=True)
class Weight:
    """A parameter as the groups see it in one step: `values`, less the updates so far where those are factored."""

    values: Tensor  # (groups, *stored shape), or one row that all share
    minus: Outer | None = None


@dataclass(frozen=True)
class Tap:
    output: Tensor
    gradients: Mapping[str, Callable[[Tensor], Gradients]]  # by parameter, from the output's gradient


@dataclass
class Pass:
    """The state of one forward pass, over a rectangle of records with a row for each group of the chunk."""

    groups: int  # 1 if the rows share their weights and need not be told apart
    records: int  # of each group
    sizes: Integers  # how many of each row's records are not padding
    by_record: bool  # whether gradients are wanted for each record, or summed for each group
    weights: Mapping[str, Weight]  # of the trainable parameters
    draws: Callable[[], Sequence[Draws]]  # of each row
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    taps: list[Tap] = field(default_factory=list)

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        return np.arange(self.groups * self.records // len(self.sizes)) < self.sizes[:, None]

    def kept(self, site: int, width: int, rate: float) -> Tensor:
        """Dropout's masks, a row for each record."""
        kept = np.ones((*self.real.shape, width), np.uint8)
        for masks, draws, records in zip(kept, self.draws(), self.sizes, strict=False):
            masks[:records] = draws.kept(site, records, width, rate)
        return torch.from_numpy(kept)

    def weight(self, name: str) -> Weight:
        return self.weights[name] if name in self.weights else Weight(stored(self.constants[name])[None])

    def stacked(self, name: str) -> Tensor:
        """Every group's values, joined along the first dimension. Autograd finds each group's gradient in them."""
        values = self.weight(name).values
        values = values if len(values) == self.groups else values.expand(self.groups, *values.shape[1:])
        values = values.flatten(0, 1).contiguous()
        if not self.by_record:
            self.tap(values, (name, lambda g: Built(g.reshape(self.groups, -1))))
        return values

    def tap(self, output: Tensor, *uses: tuple[str | None, Callable[[Tensor], Gradients]]) -> None:
        if trainable := {name: use for name, use in uses if name is not None and name in self.weights}:
            self.taps.append(Tap(output.requires_grad_(), trainable))

    def by_owner(self, rows: Tensor) -> Tensor:
        return rows.reshape(self.groups * self.records, -1, rows.shape[2]) if self.by_record else rows

    def sum_rows(self, rows: Tensor) -> Built:
        rows = self.by_owner(rows)
        return Built(rows.sum(1) if rows.shape[1] > 1 else rows[:, 0])

    def sum_images(self, values: Tensor) -> Built:
        """Each record's sum for each channel."""
        sums = values.permute(0, 2, 3, 1).flatten(1, 2).sum(1).view(len(values), self.groups, -1)
        return Built(sums.transpose(0, 1).flatten(0, 1))


class Operation(Protocol):
    @property
    def form(self) -> Form: ...

    def run(self, state: Pass, *inputs: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Operand:
    """In a call's arguments, stands for the input at a position, or for the constant of a name."""

    source: int | str


@dataclass(frozen=True)
class Call:
    """A torch function that treats each record apart and has no trainable argument."""

    function: Callable[..., Tensor]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    form: Form

    @cached_property
    def _is_unary(self) -> bool:
        """Whether its input comes first and is the only tensor, as is usual."""
        operands: list[Operand] = []
        replaced((self.args, self.kwargs), Operand, operands.append)
        return len(operands) == 1 and self.args[:1] == (Operand(0),)

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        if self._is_unary:
            return self.function(*inputs, *self.args[1:], **self.kwargs)

        def fill(operand: Operand) -> Tensor:
            return inputs[operand.source] if isinstance(operand.source, int) else state.constants[operand.source]

        return self.function(*replaced(self.args, Operand, fill), **replaced(self.kwargs, Operand, fill))


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]
    form: ClassVar[Form] = "records"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        return inputs[0].reshape(-1, *self.shape)


@dataclass(frozen=True)
class Tanh:
    form: ClassVar[Form] = "either"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        return tanh(inputs[0])


@dataclass(frozen=True)
class Dropout:
    site: int
    rate: float
    mask_shape: tuple[int, ...]
    form: ClassVar[Form] = "records"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        kept = state.kept(self.site, torch.Size(self.mask_shape).numel(), self.rate)
        return x * kept.to(x).mul_(1 / (1 - self.rate)).view(-1, *self.mask_shape)


@dataclass(frozen=True)
class Dense:
    weight: str
    bias: str | None
    form: ClassVar[Form] = "records"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        weight, bias = state.weight(self.weight), None if self.bias is None else state.weight(self.bias).values
        _, outputs, width = weight.values.shape
        rows = x.reshape(state.groups, -1, width)
        # Nothing here writes to a view, which autograd would answer with a copy of the whole gradient.
        if len(weight.values) == 1:
            out = linear(rows, weight.values[0])
            out = out if bias is None else out + bias[:, None]
        elif bias is None:
            out = torch.bmm(rows, weight.values.mT)
        else:
            out = torch.baddbmm(bias[:, None], rows, weight.values.mT)
        if weight.minus is not None:
            out = torch.baddbmm(out, torch.bmm(rows, weight.minus.right.mT), weight.minus.left, alpha=-1)
        seen = rows.detach()
        by_weight = (self.weight, lambda g: Outer(state.by_owner(g), state.by_owner(seen)))
        state.tap(out, by_weight, (self.bias, state.sum_rows))
        return out.view(*x.shape[:-1], outputs)


@dataclass(frozen=True)
class Multiplied:
    """A dense layer whose input arrives already multiplied by its weight. Its gradients lack their right factor."""

    weight: str
    bias: str | None
    form: ClassVar[Form] = "records"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        out = x.view(state.groups, state.records, -1)
        out = out if self.bias is None else out + state.weight(self.bias).values[:, None]
        nothing = out.detach()[..., :0]
        state.tap(out, (self.weight, lambda g: Outer(g, nothing)), (self.bias, state.sum_rows))
        return out.view(x.shape)


def tanh(x: Tensor) -> Tensor:
    is_worth_it = x.is_cpu and x.dtype == torch.float32 and x.numel() >= _NUMPY_TANH
    if not is_worth_it:
        return x.tanh()
    return _NumpyTanh.apply(x) if x.requires_grad else _numpy_tanh(x)  # type: ignore[no-untyped-call]


def _numpy_tanh(x: Tensor) -> Tensor:
    """On one thread it takes less than a third of the time of torch's on two."""
    out = torch.empty_like(x)
    np.tanh(x.detach().numpy(), out=out.numpy())
    return out


class _NumpyTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        out = _numpy_tanh(x)
        context.save_for_backward(out)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradients[0], *context.saved_tensors)
