"""What the operations of a traced model have in common.

Each brings its own backward pass. With few groups in a step, autograd's bookkeeping would cost as much as the work.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from fedpriv.engine.gradients import Built, Gradients
from fedpriv.engine.kernels import gradients_of
from fedpriv.engine.passes import Pass, Weight, stored
from fedpriv.engine.traced.forms import Form

Backward = Callable[[Tensor], Sequence[Tensor | None]]  # from the output's gradient, left as it is, to the inputs'
Wanted = Sequence[bool]  # which inputs need a gradient


class Context:
    """A pass as the operations see it. Their backward passes leave the parameters' gradients in `found`."""

    def __init__(self, work: Pass, constants: Mapping[str, Tensor]) -> None:
        self.work, self.constants, self.by_record = work, constants, work.by_record
        self.found: dict[str, list[Gradients]] = defaultdict(list)
        # With one set of weights and a gradient for each record, the groups need not be told apart.
        alike = work.by_record and all(len(each.values) == 1 and each.minus is None for each in work.weights.values())
        self.groups, self.records = (1, work.x.shape[0]) if alike else work.step.rows.shape

    def trains(self, name: str | None) -> bool:
        return name in self.work.weights

    def weight(self, name: str) -> Weight:
        return self.work.weights.get(name) or Weight(stored(self.constants[name])[None])

    def stacked(self, name: str) -> Tensor:
        """Every group's values, joined along the first dimension."""
        values = self.weight(name).values
        return values.expand(self.groups, *values.shape[1:]).flatten(0, 1).contiguous()

    def note(self, name: str | None, gradients: Callable[[], Gradients]) -> None:
        if name is not None and self.trains(name):
            self.found[name].append(gradients())

    def by_owner(self, rows: Tensor) -> Tensor:
        """From (groups, rows, width) to a matrix for each group, or for each record."""
        return rows.reshape(self.groups * self.records, -1, rows.shape[2]) if self.by_record else rows

    def sum_rows(self, rows: Tensor) -> Built:
        rows = self.by_owner(rows)
        return Built(rows.sum(1) if rows.shape[1] > 1 else rows[:, 0])

    def sum_images(self, images: Tensor) -> Built:
        """Each owner's sum for each channel."""
        sums = images.permute(0, 2, 3, 1).flatten(1, 2).sum(1).view(self.records, self.groups, -1)
        return Built(sums.transpose(0, 1).flatten(0, 1) if self.by_record else sums.sum(0))


class Operation(Protocol):
    @property
    def form(self) -> Form: ...

    def run(self, context: Context, wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
        """The output, and a backward pass, which is called only if an input is wanted or a parameter trains."""


@dataclass(frozen=True)
class Layer:
    """An operation with parameters, given by name. Its output is a new tensor that its backward pass does not read."""

    weight: str | None
    bias: str | None


def by_autograd(function: Callable[..., Tensor], wanted: Wanted, *inputs: Tensor) -> tuple[Tensor, Backward]:
    leaves = [x.detach().requires_grad_() if wants else x for x, wants in zip(inputs, wanted, strict=True)]
    with torch.enable_grad():
        out = function(*leaves)

    def backward(gradient: Tensor) -> list[Tensor | None]:
        asked = [x for x, wants in zip(leaves, wanted, strict=True) if wants]
        found = iter(gradients_of(out, asked, gradient) if asked else ())
        return [next(found) if wants else None for wants in wanted]

    return out.detach(), backward
