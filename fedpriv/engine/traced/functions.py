"""The operations without parameters. `Call` runs any of them; the most common have a faster class of their own."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.kernels import tanh, upload
from fedpriv.engine.traced.forms import Form
from fedpriv.engine.traced.operation import Backward, Context, Wanted, by_autograd

Pair = tuple[int, int]
aten = torch.ops.aten


def replaced(arguments: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments, with `change` applied to everything of this kind."""
    if type(arguments) is dict:
        return {name: replaced(value, kind, change) for name, value in arguments.items()}
    if type(arguments) in (list, tuple):
        return type(arguments)(replaced(value, kind, change) for value in arguments)
    return change(arguments) if isinstance(arguments, kind) else arguments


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

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        def call(*given: Tensor) -> Tensor:
            def fill(operand: Operand) -> Tensor:
                return given[operand.source] if isinstance(operand.source, int) else context.constants[operand.source]

            return self.function(*replaced(self.args, Operand, fill), **replaced(self.kwargs, Operand, fill))

        return by_autograd(call, wanted, *inputs)


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]
    form: ClassVar[Form] = "records"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        before = inputs[0].shape
        return inputs[0].reshape(-1, *self.shape), lambda g: [g.reshape(before)]


@dataclass(frozen=True)
class Relu:
    in_place: bool
    form: ClassVar[Form] = "either"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        out = inputs[0].relu_() if self.in_place else inputs[0].relu()
        return out, lambda g: [aten.threshold_backward.default(g, out, 0)]


@dataclass(frozen=True)
class Tanh:
    in_place: bool
    form: ClassVar[Form] = "either"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        out = tanh(inputs[0], inputs[0] if self.in_place else None)
        return out, lambda g: [aten.tanh_backward.default(g, out)]


@dataclass(frozen=True)
class Add:
    """Of two values of one shape."""

    in_place: bool
    form: ClassVar[Form] = "either"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        first, second = inputs
        return first.add_(second) if self.in_place else first + second, lambda g: [g, g]


@dataclass(frozen=True)
class MaxPool:
    """Without padding, dilation or partial windows."""

    kernel: Pair
    stride: Pair
    form: ClassVar[Form] = "images"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        (x,), window = inputs, (self.kernel, self.stride, (0, 0), (1, 1), False)
        out, winners = aten.max_pool2d_with_indices.default(x, *window)
        return out, lambda g: [aten.max_pool2d_with_indices_backward.default(g, x, *window, winners)]


@dataclass(frozen=True)
class Dropout:
    site: int
    rate: float
    mask_shape: tuple[int, ...]
    form: ClassVar[Form] = "records"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        (x,), step, width = inputs, context.work.step, math.prod(self.mask_shape)
        kept = np.ones((*step.rows.shape, width), np.uint8)
        for masks, draws, records in zip(kept, context.work.draws(), step.sizes, strict=False):
            masks[:records] = draws.kept(self.site, records, width, self.rate)
        mask = upload(step.flat(kept), x.device).to(x.dtype).mul_(1 / (1 - self.rate)).view(-1, *self.mask_shape)
        return x * mask, lambda g: [g * mask]
