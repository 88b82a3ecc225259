"""A 2-D convolution with a weight for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from fedpriv.engine.forms import Form, split_groups
from fedpriv.engine.gradients import Gradients, Outer
from fedpriv.engine.layers import Pass, unstored

Pair = tuple[int, int]


def pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


@dataclass(frozen=True)
class Convolution:
    weight: str
    bias: str | None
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

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        x, padding = self._framed(inputs[0])
        weight = unstored(state.stacked(self.weight))
        bias = None if self.bias is None else state.stacked(self.bias)
        out = functional.conv2d(x, weight, bias, self.stride, padding, self.dilation, state.groups)

        def by_record(g: Tensor) -> Gradients:
            left = split_groups(g, state.groups).flatten(2, 3).flatten(0, 1)
            return Outer(left, self._patches(split_groups(x.detach(), state.groups), padding))

        if state.by_record:
            state.tap(out, (self.weight, by_record), (self.bias, state.sum_images))
        return out

    def _framed(self, x: Tensor) -> tuple[Tensor, Pair]:
        """The input, cut or padded to give `size`, and the padding that it still needs."""
        if self.size is None:
            return x, self.padding
        rows, columns = self.reach(self.size)
        margins = (0, 0, self.padding[1], columns - x.shape[3], self.padding[0], rows - x.shape[2])
        return functional.pad(x.permute(0, 2, 3, 1), margins).permute(0, 3, 1, 2) if any(margins) else x, (0, 0)

    def _patches(self, x: Tensor, padding: Pair) -> Tensor:
        """What the kernel meets at each position: (records, positions, stored kernel)."""
        rows, columns = padding
        x = functional.pad(x, (0, 0, columns, columns, rows, rows)) if rows or columns else x.contiguous()
        for dim, size, stride, dilation in zip((2, 3), self.kernel, self.stride, self.dilation, strict=True):
            x = x.unfold(dim, dilation * (size - 1) + 1, stride)[..., ::dilation]
        return x.movedim(4, -1).reshape(x.shape[:2].numel(), x.shape[2:4].numel(), -1)


@dataclass(frozen=True)
class Shift:
    """A convolution's bias, where it is added later."""

    bias: str
    form: ClassVar[Form] = "images"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        out = inputs[0] + state.stacked(self.bias)[:, None, None]
        if state.by_record:
            state.tap(out, (self.bias, state.sum_images))
        return out
