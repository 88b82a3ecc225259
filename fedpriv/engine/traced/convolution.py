"""A 2-D convolution with a weight for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.engine.gradients import Built, Outer
from fedpriv.engine.passes import stored, unstored
from fedpriv.engine.traced.forms import Form, split_groups
from fedpriv.engine.traced.functions import Pair, aten
from fedpriv.engine.traced.operation import Backward, Context, Layer, Wanted


def pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


@dataclass(frozen=True)
class Convolution(Layer):
    weight: str
    kernel: Pair
    stride: Pair
    padding: Pair  # above and to the left
    dilation: Pair
    size: Pair | None = None  # of the output, if it is not what equal padding on all sides gives
    form: ClassVar[Form] = "images"

    def reach(self, size: Pair) -> Pair:
        """How many rows and columns of the input an output of this size reads, if there are so many."""
        sides = zip(size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return pair([(count - 1) * step + gap * (span - 1) + 1 - pad for count, span, step, pad, gap in sides])

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        margins, groups = self.margins(inputs[0]), context.groups
        x, padding = framed(inputs[0], margins), self.padding if self.size is None else (0, 0)
        weight = unstored(context.stacked(self.weight))
        bias = None if self.bias is None else context.stacked(self.bias)
        geometry = self.stride, padding, self.dilation, False, (0, 0), groups

        def backward(g: Tensor) -> list[Tensor | None]:
            asked = [wanted[0], *(context.trains(name) and not context.by_record for name in (self.weight, self.bias))]
            back, of_weight, of_bias = aten.convolution_backward.default(g, x, weight, [len(weight)], *geometry, asked)
            if context.by_record:
                left = split_groups(g, groups).flatten(2, 3).flatten(0, 1)
                context.note(self.weight, lambda: Outer(left, self._patches(split_groups(x, groups), padding)))
                context.note(self.bias, lambda: context.sum_images(g))
            else:
                context.note(self.weight, lambda: Built(stored(of_weight).reshape(groups, -1)))
                context.note(self.bias, lambda: Built(of_bias.view(groups, -1)))
            return [framed(back, [-side for side in margins]) if wanted[0] else None]

        return torch.convolution(x, weight, bias, *geometry), backward

    def margins(self, x: Tensor) -> list[int]:
        """What to add at the left, right, top and bottom of the input, so that no further padding gives `size`."""
        if self.size is None:
            return []
        rows, columns = self.reach(self.size)
        return [self.padding[1], columns - x.shape[3], self.padding[0], rows - x.shape[2]]

    def _patches(self, x: Tensor, padding: Pair) -> Tensor:
        """What the kernel meets at each position: (records, positions, stored kernel)."""
        rows, columns = padding
        x = functional.pad(x, (0, 0, columns, columns, rows, rows)) if rows or columns else x.contiguous()
        for dim, size, stride, dilation in zip((2, 3), self.kernel, self.stride, self.dilation, strict=True):
            x = x.unfold(dim, dilation * (size - 1) + 1, stride)[..., ::dilation]
        return x.movedim(4, -1).reshape(x.shape[:2].numel(), x.shape[2:4].numel(), -1)


def framed(images: Tensor, margins: list[int]) -> Tensor:
    """Padded with zeros, or cut where a margin is negative."""
    return functional.pad(images.permute(0, 2, 3, 1), [0, 0, *margins]).permute(0, 3, 1, 2) if any(margins) else images


@dataclass(frozen=True)
class Shift(Layer):
    """A convolution's bias, where it is added later, and in place."""

    bias: str
    form: ClassVar[Form] = "images"

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        def backward(g: Tensor) -> list[Tensor]:
            context.note(self.bias, lambda: context.sum_images(g))
            return [g]

        return inputs[0].add_(context.stacked(self.bias)[:, None, None]), backward
