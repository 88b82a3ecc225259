"""A traced model: a list of operations that runs for many groups at once."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.engine.gradients import Gradients, total
from fedpriv.engine.kernels import gradients_of
from fedpriv.engine.passes import Cost, Pass
from fedpriv.engine.traced.convolution import Convolution
from fedpriv.engine.traced.dense import Dense, Multiplied
from fedpriv.engine.traced.forms import Form, convert
from fedpriv.engine.traced.functions import Reshape
from fedpriv.engine.traced.operation import Backward, Context, Layer, Operation
from fedpriv.models.loss import Loss, standard_loss


@dataclass(frozen=True)
class Node:
    operation: Operation
    inputs: tuple[int, ...]  # 0 is the model's input, and n the output of the n-th node
    shape: tuple[int, ...]  # of one record's output


@dataclass(frozen=True)
class Program:
    """A `Differentiable` whose last node gives the outputs."""

    nodes: Sequence[Node]
    record_shape: tuple[int, ...]
    tensors: Mapping[str, Tensor]  # the module's parameters and buffers
    trainable: frozenset[str]
    splits_batches = True

    def differentiate(self, work: Pass, loss: Loss) -> tuple[Tensor, dict[str, Gradients]]:
        context, forms, wanted = Context(work, self.tensors), self._forms, self._wanted
        outputs, tape = self._forward(context)
        losses, last = _losses(loss, outputs, work.y, work.scales)
        gradients = {len(tape): last}
        for index in range(len(tape), 0, -1):
            backward, gradient = tape.pop(), gradients.pop(index, None)
            if gradient is None or not wanted[index]:
                continue
            for source, part in zip(self.nodes[index - 1].inputs, backward(gradient), strict=True):
                if part is not None and wanted[source]:
                    part = convert(part, context.groups, forms[index], forms[source])
                    gradients[source] = gradients[source] + part if source in gradients else part
        return losses, {name: total(parts) for name, parts in context.found.items()}

    def _forward(self, context: Context) -> tuple[Tensor, list[Backward]]:
        values, tape, forms, wanted = [context.work.x], [], self._forms, self._wanted
        for node, form in zip(self.nodes, forms[1:], strict=True):
            inputs = [convert(values[index], context.groups, forms[index], form) for index in node.inputs]
            out, backward = node.operation.run(context, [wanted[index] for index in node.inputs], *inputs)
            values.append(out)
            tape.append(backward)
        return values[-1], tape

    @cached_property
    def _forms(self) -> list[Form]:
        """Of the input and of each node's output."""
        forms: list[Form] = ["records"]
        for node in self.nodes:
            forms.append(forms[node.inputs[0]] if node.operation.form == "either" else node.operation.form)
        return forms

    @cached_property
    def _wanted(self) -> list[bool]:
        """Which of them depend on a trainable parameter."""
        wanted = [False]
        for node in self.nodes:
            names = (node.operation.weight, node.operation.bias) if isinstance(node.operation, Layer) else ()
            wanted.append(any(wanted[index] for index in node.inputs) or not self.trainable.isdisjoint(names))
        return wanted

    @cached_property
    def headless(self) -> "tuple[str, Program] | None":
        skipped = next(index for index, node in enumerate(self.nodes) if not isinstance(node.operation, Reshape))
        head, *rest = self.nodes[skipped:]
        alone = len(head.shape) == 1 and all(index > skipped for node in rest for index in node.inputs)
        if not isinstance(dense := head.operation, Dense) or not alone or self.ranks[dense.weight] != 1:
            return None
        nodes = [Node(Multiplied(dense.weight, dense.bias), (0,), head.shape)]
        nodes += [replace(node, inputs=tuple(index - skipped for index in node.inputs)) for node in rest]
        return dense.weight, replace(self, nodes=nodes, record_shape=head.shape)

    @cached_property
    def is_dense(self) -> bool:
        return "images" not in self._forms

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


def _losses(loss: Loss, outputs: Tensor, labels: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Each record's loss, and the outputs' gradient of the scaled losses."""
    if loss is not standard_loss or labels.is_floating_point():
        with torch.enable_grad():
            losses = loss(outputs := outputs.detach().requires_grad_(), labels)
        return losses.detach(), gradients_of(losses, [outputs], scales)[0]
    logs, scales = outputs.log_softmax(1), scales.unsqueeze(1)
    gradient = torch.exp(logs).scatter_(1, labels.unsqueeze(1), -1, reduce="add").mul_(scales)
    return functional.nll_loss(logs, labels, reduction="none"), gradient
