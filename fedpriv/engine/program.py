"""A traced model: a list of operations that runs for many groups at once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from fedpriv.engine.convolution import Convolution
from fedpriv.engine.forms import Form, convert
from fedpriv.engine.gradients import Gradients, total
from fedpriv.engine.layers import Dense, Multiplied, Operation, Pass, Reshape

RecordLosses = Callable[[Tensor, Tensor | slice], Tensor]  # from the outputs of these records of a pass


@dataclass(frozen=True)
class Node:
    operation: Operation
    inputs: tuple[int, ...]  # 0 is the model's input, and n the output of the n-th node
    shape: tuple[int, ...]  # of one record's output


@dataclass(frozen=True)
class Cost:
    """Of one record in a pass."""

    activations: int  # the numbers that it holds
    own_gradient: int  # how many more, where each record has its own gradient
    products: int  # the multiplications of its forward pass


class Differentiable(Protocol):
    """A model that computes the gradients of many groups at once."""

    @property
    def record_shape(self) -> tuple[int, ...]: ...

    @property
    def cost(self) -> Cost: ...

    @property
    def splits_batches(self) -> bool:
        """Whether a batch's gradient is sure to be the sum of its parts' gradients."""

    @property
    def ranks(self) -> Mapping[str, int]:
        """For each weight whose gradients come as factors, how many rows one record adds to them."""

    @property
    def headless(self) -> "tuple[str, Differentiable] | None":
        """If one dense layer alone reads the flattened records: its weight, and the model after that product."""

    def differentiate(
        self, state: Pass, x: Tensor, loss: RecordLosses, scales: Tensor
    ) -> tuple[Tensor, dict[str, Gradients]]:
        """Each record's loss, and the gradients of the losses times `scales`, by parameter."""


@dataclass(frozen=True)
class Program:
    """A `Differentiable` whose last node gives the outputs."""

    nodes: Sequence[Node]
    record_shape: tuple[int, ...]
    tensors: Mapping[str, Tensor]  # the module's parameters and buffers
    splits_batches = True

    def differentiate(
        self, state: Pass, x: Tensor, loss: RecordLosses, scales: Tensor
    ) -> tuple[Tensor, dict[str, Gradients]]:
        state.constants = self.tensors
        with torch.enable_grad():
            losses = loss(self._outputs(state, x), slice(None))
            found = torch.autograd.grad(losses, [tap.output for tap in state.taps], scales)
        uses = defaultdict(list)
        for tap, gradient in zip(state.taps, found, strict=True):
            for name, use in tap.gradients.items():
                uses[name].append(use(gradient))
        state.taps.clear()  # they refer back to the state, and a cycle would keep every activation alive
        return losses.detach(), {name: total(parts) for name, parts in uses.items()}

    def _outputs(self, state: Pass, x: Tensor) -> Tensor:
        values: list[tuple[Tensor, Form]] = [(x, "records")]
        for node in self.nodes:
            given = [values[index] for index in node.inputs]
            form = given[0][1] if node.operation.form == "either" else node.operation.form
            inputs = [value if has == form else convert(value, state.groups, form) for value, has in given]
            values.append((node.operation.run(state, *inputs), form))
        return values[-1][0]

    @cached_property
    def headless(self) -> "tuple[str, Program] | None":
        skipped = next(index for index, node in enumerate(self.nodes) if not isinstance(node.operation, Reshape))
        head, *rest = self.nodes[skipped:]
        alone = all(index > skipped for node in rest for index in node.inputs)
        if (
            not isinstance(dense := head.operation, Dense)
            or not alone
            or len(head.shape) != 1
            or self.ranks[dense.weight] != 1
        ):
            return None
        nodes = [Node(Multiplied(dense.weight, dense.bias), (0,), head.shape)]
        nodes += [replace(node, inputs=tuple(index - skipped for index in node.inputs)) for node in rest]
        return dense.weight, Program(nodes, head.shape, self.tensors)

    @cached_property
    def ranks(self) -> dict[str, int]:
        ranks: Counter[str] = Counter()
        for node in self.nodes:
            if isinstance(node.operation, Dense):
                ranks[node.operation.weight] += math.prod(node.shape[:-1])
        return dict(ranks)

    @cached_property
    def cost(self) -> Cost:
        outputs = sum(math.prod(node.shape) for node in self.nodes if not isinstance(node.operation, Reshape))
        convolutions = [node for node in self.nodes if isinstance(node.operation, Convolution)]
        patches = sum(self._products(node) // node.shape[0] for node in convolutions)
        return Cost(math.prod(self.record_shape) + 2 * outputs, patches, sum(map(self._products, self.nodes)))

    def _products(self, node: Node) -> int:
        if isinstance(node.operation, Dense | Convolution):
            return math.prod(node.shape) * self.tensors[node.operation.weight].shape[1:].numel()
        return 0
