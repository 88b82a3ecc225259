"""Normalization layers with a scale and a shift for each group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from fedpriv.engine.gradients import Built
from fedpriv.engine.traced.forms import Form
from fedpriv.engine.traced.operation import Backward, Context, Layer, Wanted, by_autograd


@dataclass(frozen=True)
class _ChannelNorm(Layer, ABC):
    eps: float
    form: ClassVar[Form] = "images"

    @abstractmethod
    def _normalized(self, context: Context, x: Tensor, *affine: Tensor) -> Tensor: ...

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        if self.weight is None or self.bias is None or context.by_record:
            return self._in_two_steps(context, wanted, inputs[0])
        affine = context.stacked(self.weight), context.stacked(self.bias)
        # In channels-last layout, torch's group norm crashes the process unless the input's gradient is asked for too.
        out, fused = by_autograd(partial(self._normalized, context), (True, True, True), inputs[0], *affine)

        def backward(g: Tensor) -> list[Tensor | None]:
            back, of_weight, of_bias = fused(g)
            assert of_weight is not None and of_bias is not None
            context.note(self.weight, lambda: Built(of_weight.view(context.groups, -1)))
            context.note(self.bias, lambda: Built(of_bias.view(context.groups, -1)))
            return [back]

        return out, backward

    def _in_two_steps(self, context: Context, wanted: Wanted, x: Tensor) -> tuple[Tensor, Backward]:
        normed, inner = by_autograd(partial(self._normalized, context), wanted, x)
        scale = 1 if self.weight is None else context.stacked(self.weight)[:, None, None]
        out = normed * scale
        if self.bias is not None:
            out += context.stacked(self.bias)[:, None, None]

        def backward(g: Tensor) -> list[Tensor | None]:
            context.note(self.weight, lambda: context.sum_images(g * normed))
            context.note(self.bias, lambda: context.sum_images(g))
            return list(inner(g * scale))

        return out, backward


@dataclass(frozen=True)
class GroupNorm(_ChannelNorm):
    parts: int

    def _normalized(self, context: Context, x: Tensor, *affine: Tensor) -> Tensor:
        weight, bias = affine or (None, None)
        return functional.group_norm(x, context.groups * self.parts, weight, bias, self.eps)


@dataclass(frozen=True)
class FixedNorm(_ChannelNorm):
    """Batch norm by statistics that do not change."""

    mean: str
    variance: str

    def _normalized(self, context: Context, x: Tensor, *affine: Tensor) -> Tensor:
        weight, bias = affine or (None, None)
        mean, variance = context.stacked(self.mean), context.stacked(self.variance)
        return functional.batch_norm(x, mean, variance, weight, bias, eps=self.eps)


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Over the last dimension."""

    eps: float
    form: ClassVar[Form] = "records"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        (x,), width = inputs, inputs[0].shape[-1]
        shape = (context.groups, -1, width)
        normed, inner = by_autograd(lambda x: functional.layer_norm(x.reshape(shape), [width], eps=self.eps), wanted, x)
        scale = 1 if self.weight is None else context.weight(self.weight).values[:, None]
        out = normed * scale
        if self.bias is not None:
            out += context.weight(self.bias).values[:, None]

        def backward(g: Tensor) -> list[Tensor | None]:
            g = g.reshape(shape)
            context.note(self.weight, lambda: context.sum_rows(g * normed))
            context.note(self.bias, lambda: context.sum_rows(g))
            return list(inner(g * scale))

        return out.view(x.shape), backward
