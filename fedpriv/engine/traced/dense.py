"""Dense layers with a weight for each group. Their gradients come as factors."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedpriv.engine.gradients import Outer
from fedpriv.engine.kernels import linear
from fedpriv.engine.traced.forms import Form
from fedpriv.engine.traced.operation import Backward, Context, Layer, Wanted


@dataclass(frozen=True)
class Dense(Layer):
    weight: str
    form: ClassVar[Form] = "records"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        (x,), weight = inputs, context.weight(self.weight)
        values, minus, (copies, outputs, width) = weight.values, weight.minus, weight.values.shape
        rows = x.reshape(context.groups, -1, width)
        if copies == 1:
            out = linear(rows.flatten(0, 1), values[0]).view(context.groups, -1, outputs)
        else:
            out = torch.bmm(rows, values.mT)
        if self.bias is not None:
            out.add_(context.weight(self.bias).values.unsqueeze(1))
        if minus is not None:
            out.baddbmm_(torch.bmm(rows, minus.right.mT), minus.left, alpha=-1)

        def backward(g: Tensor) -> list[Tensor | None]:
            g = g.reshape(context.groups, -1, outputs)
            context.note(self.weight, lambda: Outer(context.by_owner(g), context.by_owner(rows)))
            context.note(self.bias, lambda: context.sum_rows(g))
            if not wanted[0]:
                return [None]
            back = g @ values[0] if copies == 1 else torch.bmm(g, values)
            if minus is not None:
                back.baddbmm_(torch.bmm(g, minus.left.mT), minus.right, alpha=-1)
            return [back.view(x.shape)]

        return out.view(*x.shape[:-1], outputs), backward


@dataclass(frozen=True)
class Multiplied(Layer):
    """A first layer whose input arrives already multiplied by its weight. Of its gradients, only `left` counts."""

    form: ClassVar[Form] = "records"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        (out,), shape = inputs, (context.groups, context.records, -1)
        if self.bias is not None:
            out.view(shape).add_(context.weight(self.bias).values.unsqueeze(1))

        def backward(g: Tensor) -> list[None]:
            g = g.reshape(shape)
            context.note(self.weight, lambda: Outer(g, g))
            context.note(self.bias, lambda: context.sum_rows(g))
            return [None]

        return out, backward
