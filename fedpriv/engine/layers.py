"""The operations of a traced model, each run for many groups at once.

Autograd carries gradients between layers only. Each layer leaves a `Tap`, which turns the gradient of its output into
those of its parameters, for each group or for each record.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.engine.forms import Form, split_groups
from fedpriv.engine.gradients import Built, Gradients, Outer, linear


def stored(parameter: Tensor, leading: int = 0) -> Tensor:
    """A view in the order in which the fast ways keep a parameter: a convolution's input channels come last."""
    return parameter.movedim(-3, -1) if parameter.dim() - leading == 4 else parameter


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
    output: Tensor  # images, or (groups, rows, width)
    seen: Tensor  # what the layer's weight multiplied, in the same form
    gradients: Mapping[str, Callable[[Tensor], Gradients]]  # by parameter, from the output's gradient


@dataclass
class Pass:
    """The state of one forward pass."""

    groups: int
    records: int  # of each group
    padding: Tensor  # the positions of the records that only fill a batch up
    by_record: bool  # whether gradients are wanted for each record, or summed for each group
    weights: Mapping[str, Weight]  # of the trainable parameters
    constants: Mapping[str, Tensor]
    kept: Callable[[int, int, float], Tensor]  # dropout's masks from site, width and rate, a row for each record
    taps: list[Tap] = field(default_factory=list)

    def weight(self, name: str) -> Weight:
        return self.weights[name] if name in self.weights else Weight(stored(self.constants[name])[None])

    def stacked(self, name: str) -> Tensor:
        """Every group's values, joined along the parameter's first dimension."""
        values = self.weight(name).values
        return values.expand(self.groups, *values.shape[1:]).flatten(0, 1)

    def tap(self, output: Tensor, seen: Tensor, *uses: tuple[str | None, Callable[[Tensor], Gradients]]) -> None:
        if trainable := {name: use for name, use in uses if name is not None and name in self.weights}:
            self.taps.append(Tap(output.requires_grad_(), seen, trainable))

    def clear_padding(self, values: Tensor) -> Tensor:
        """Zero a tap's rows of padding, in place if possible. They may hold anything, and zero times inf is NaN."""
        if len(self.padding) and values.numel():
            values = values.contiguous() if 0 in values.stride() else values
            rows = split_groups(values, self.groups) if values.dim() == 4 else values.unflatten(1, (self.records, -1))
            rows[self.padding // self.records, self.padding % self.records] = 0
        return values

    def by_owner(self, rows: Tensor) -> Tensor:
        return rows.reshape(self.groups * self.records, -1, rows.shape[2]) if self.by_record else rows

    def sum_rows(self, rows: Tensor) -> Built:
        rows = self.by_owner(rows)
        return Built(rows.sum(1) if rows.shape[1] > 1 else rows[:, 0])

    def sum_images(self, values: Tensor) -> Built:
        """Each owner's sum for each channel."""
        sums = values.permute(0, 2, 3, 1).flatten(1, 2).sum(1).view(len(values), self.groups, -1)
        return Built(sums.transpose(0, 1).flatten(0, 1) if self.by_record else sums.sum(0))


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

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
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
        (x,) = inputs
        return _NumpyTanh.apply(x) if x.is_cpu and x.dtype == torch.float32 else x.tanh()  # type: ignore[no-untyped-call]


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
        weight = state.weight(self.weight)
        _, outputs, width = weight.values.shape
        rows = x.reshape(state.groups, -1, width)
        if len(weight.values) == 1:
            out = linear(rows.flatten(0, 1), weight.values[0]).view(*rows.shape[:2], outputs)
        else:
            out = torch.bmm(rows, weight.values.mT)
        if weight.minus is not None:
            out.baddbmm_(torch.bmm(rows, weight.minus.right.mT), weight.minus.left, alpha=-1)
        if self.bias is not None:
            out += state.weight(self.bias).values[:, None]
        seen = rows.detach()
        by_weight = (self.weight, lambda g: Outer(state.by_owner(g), state.by_owner(seen)))
        state.tap(out, seen, by_weight, (self.bias, state.sum_rows))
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
        state.tap(out, nothing, (self.weight, lambda g: Outer(g, nothing)), (self.bias, state.sum_rows))
        return out.view(x.shape)


@dataclass(frozen=True)
class GroupNorm:
    parts: int
    weight: str | None
    bias: str | None
    eps: float
    form: ClassVar[Form] = "images"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        normed = functional.group_norm(inputs[0], state.groups * self.parts, eps=self.eps)
        out = normed.clone() if self.weight is None else normed * state.stacked(self.weight)[:, None, None]
        if self.bias is not None:
            out += state.stacked(self.bias)[:, None, None]
        state.tap(
            out, normed.detach(), (self.weight, lambda g: state.sum_images(g * normed)), (self.bias, state.sum_images)
        )
        return out


@dataclass(frozen=True)
class LayerNorm:
    """Over the last dimension."""

    weight: str | None
    bias: str | None
    eps: float
    form: ClassVar[Form] = "records"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        width = x.shape[-1]
        normed = functional.layer_norm(x.reshape(state.groups, -1, width), (width,), eps=self.eps)
        out = normed.clone() if self.weight is None else normed * state.weight(self.weight).values[:, None]
        if self.bias is not None:
            out += state.weight(self.bias).values[:, None]
        state.tap(
            out, normed.detach(), (self.weight, lambda g: state.sum_rows(g * normed)), (self.bias, state.sum_rows)
        )
        return out.view(x.shape)


class _NumpyTanh(torch.autograd.Function):
    """NumPy's tanh, which on one thread takes less than a third of the time of torch's on two."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        np.tanh(x.numpy(), out=out.numpy())
        context.save_for_backward(out)
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradients[0], *context.saved_tensors)
