"""Rewrites of a traced model that save work and change no result."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.engine.traced.convolution import Convolution, Shift, pair
from fedpriv.engine.traced.functions import Add, Call, MaxPool, Operand, Pair, Relu, Tanh
from fedpriv.engine.traced.operation import Layer, Operation
from fedpriv.engine.traced.program import Node

_MAX_POOLS = (functional.max_pool2d, torch.max_pool2d)
_TANHS = (torch.tanh, Tensor.tanh)
_RELUS = (functional.relu, torch.relu, Tensor.relu)
_RISING = (*_TANHS, *_RELUS, torch.sigmoid, Tensor.sigmoid)
_ADDS: list[Operation] = [Call(add, (Operand(0), Operand(1)), {}, "either") for add in (torch.add, Tensor.add)]
_WORTH_CROPPING = 0.85  # a crop may cost a copy of the input, so it must leave at most this share of the outputs


def simplified(nodes: Sequence[Node], output: int) -> list[Node]:
    return _written_out(_shifted_last(_cropped(_pooled_first(_needed(nodes, output)))))


def _needed(nodes: Sequence[Node], output: int) -> list[Node]:
    needed = {0, output}
    for index in range(output, 0, -1):
        if index in needed:
            needed.update(nodes[index - 1].inputs)
    position = {index: new for new, index in enumerate(sorted(needed))}
    kept = [nodes[index - 1] for index in sorted(needed)[1:]]
    return [replace(node, inputs=tuple(position[index] for index in node.inputs)) for node in kept]


def _pooled_first(nodes: list[Node]) -> list[Node]:
    """Max-pooling commutes with a rising activation, which then has fewer values to work on."""
    readers = _readers(nodes)
    for index, pool in enumerate(nodes):
        source = pool.inputs[0]
        if _calls(pool, _MAX_POOLS) and source and readers[source] == 1 and _calls(nodes[source - 1], _RISING):
            activation = nodes[source - 1]
            nodes[source - 1] = replace(pool, inputs=activation.inputs)
            nodes[index] = replace(pool, operation=activation.operation)
    return nodes


def _cropped(nodes: list[Node]) -> list[Node]:
    """A pool whose windows do not fit its input ignores the last rows and columns, so no convolution computes them."""
    readers = _readers(nodes)
    read: dict[int, Pair] = {}  # how much of a node's output its only reader needs, from the top left
    for index in range(len(nodes), 0, -1):
        node = nodes[index - 1]
        if len(node.shape) != 3 or len(node.inputs) != 1:
            continue
        size = read.get(index, pair(node.shape[1:]))
        if isinstance(convolution := node.operation, Convolution):
            if math.prod(size) > _WORTH_CROPPING * math.prod(node.shape[1:]):
                continue
            nodes[index - 1] = replace(node, operation=replace(convolution, size=size), shape=(node.shape[0], *size))
            needs: Pair | None = convolution.reach(size)
        elif window := _window(node):
            needs = pair([(count - 1) * step + span for count, span, step in zip(size, *window, strict=True)])
        else:
            needs = size if _calls(node, _RISING) else None
        source = node.inputs[0]
        if needs is not None and min(needs) > 0 and source and readers[source] == 1:
            read[source] = pair([*map(min, needs, nodes[source - 1].shape[1:])])
    return nodes


def _shifted_last(nodes: list[Node]) -> list[Node]:
    """A convolution's bias commutes with max-pooling too."""
    readers, position = _readers(nodes), [0]
    rewritten: list[Node] = []
    for node in nodes:
        source = node.inputs[0]
        rewritten.append(replace(node, inputs=tuple(position[index] for index in node.inputs)))
        if _calls(node, _MAX_POOLS) and _window(node) and source and readers[source] == 1:
            before = rewritten[position[source] - 1]
            shrinks = 2 * math.prod(node.shape) <= math.prod(before.shape)
            if shrinks and isinstance(convolution := before.operation, Convolution) and convolution.bias is not None:
                rewritten[position[source] - 1] = replace(before, operation=replace(convolution, bias=None))
                rewritten.append(Node(Shift(None, convolution.bias), (len(rewritten),), node.shape))
        position.append(len(rewritten))
    return rewritten


def _written_out(nodes: list[Node]) -> list[Node]:
    """The calls that have a class of their own take it, and overwrite an input that nothing else will read."""
    readers, rewritten = _readers(nodes), list[Node]()
    for node in nodes:
        operation: Operation = node.operation
        source = node.inputs[0]
        is_spare = readers[source] == 1 <= source and isinstance(rewritten[source - 1].operation, Layer | Add | MaxPool)
        if _calls(node, _RELUS):
            operation = Relu(is_spare)
        elif _calls(node, _TANHS):
            operation = Tanh(is_spare)
        elif operation in _ADDS:
            operation = Add(is_spare)
        elif _calls(node, _MAX_POOLS) and (window := _window(node)):
            operation = MaxPool(*window)
        rewritten.append(replace(node, operation=operation))
    return rewritten


def _window(node: Node) -> tuple[Pair, Pair] | None:
    """The kernel and the stride, if this is a plain pool."""
    if not isinstance(call := node.operation, Call) or not _calls(node, (*_MAX_POOLS, functional.avg_pool2d)):
        return None
    names = ["input", "kernel_size", "stride", "padding", *["dilation"] * _calls(node, _MAX_POOLS), "ceil_mode"]
    settings = dict(zip(names, call.args, strict=False)) | dict(call.kwargs)
    is_plain = pair(settings.get("padding", 0)) == (0, 0) and pair(settings.get("dilation", 1)) == (1, 1)
    if not is_plain or settings.get("ceil_mode"):
        return None
    return pair(settings["kernel_size"]), pair(settings.get("stride") or settings["kernel_size"])


def _readers(nodes: Sequence[Node]) -> Counter[int]:
    return Counter(index for node in nodes for index in node.inputs)


def _calls(node: Node, functions: tuple[object, ...]) -> bool:
    return isinstance(node.operation, Call) and node.operation.function in functions
