"""LSTM and GRU layers with keyed dropout, and under `torch.vmap` with a weight for each owner."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fedpriv.engine.rewritten import cells
from fedpriv.engine.rewritten.attention import Drop

_WIDE = 128  # hidden units


def layers(kernel: Callable[..., Any], drop: Drop, vectorized: bool, x: Tensor, start: Any, *args: Any) -> Any:
    """Takes the arguments of `kernel`, which is `torch.lstm` or `torch.gru`. None leaves the call to it."""
    if not isinstance(args[1], bool):  # a packed sequence
        return None
    weights, biased, count, rate, training, both_ways, batch_first = args
    is_lstm, directions = kernel is torch.lstm, 1 + both_ways
    each = len(weights) // (count * directions)
    if not (vectorized or (training and rate and count > 1)) or each != 2 + 2 * biased:
        return None
    x, ends = x if batch_first else x.transpose(0, 1), []
    for layer in range(count):
        x, outs = drop(x, rate) if layer and training else x, []
        for direction in range(directions):
            number = layer * directions + direction
            state = [part[number] for part in (start if is_lstm else [start])]
            own, inputs = weights[number * each : (number + 1) * each], x.flip(1) if direction else x
            out, *end = _vectorized(inputs, state, own) if vectorized else _fused(kernel, inputs, state, own)
            outs.append(out.flip(1) if direction else out)
            ends.append(end)
        x = torch.cat(outs, 2) if both_ways else outs[0]
    return x if batch_first else x.transpose(0, 1), *map(torch.stack, zip(*ends, strict=True))


def _fused(kernel: Callable[..., Any], x: Tensor, state: list[Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
    start = [part[None] for part in state]
    out, *end = kernel(x, start if len(start) == 2 else start[0], weights, len(weights) == 4, 1, 0.0, True, False, True)
    return [out, *(part[0] for part in end)]


def _vectorized(x: Tensor, state: list[Tensor], weights: Sequence[Tensor]) -> Any:
    no_biases = [weights[1].new_zeros(len(weights[1]))] * (4 - len(weights))
    cell = _lstm if len(state) == 2 else cells.gru
    return _Unrolled.apply(cell, x, *state, *weights, *no_biases)  # type: ignore[no-untyped-call]


def _lstm(*tensors: Tensor) -> tuple[Tensor, ...]:
    """On a CPU, owners with large weights of their own take turns, so that these stay in the cache between steps."""
    x, _, _, _, recurrent, *_ = tensors
    if not (x.is_cpu and recurrent.stride(0) and recurrent.shape[2] >= _WIDE and x.shape[1] > 1):
        return cells.lstm(*tensors)
    owners = zip(*map(torch.unbind, tensors), strict=True)
    outs = [_fused(torch.lstm, x, [hidden, cell], weights) for x, hidden, cell, *weights in owners]
    return tuple(map(torch.stack, zip(*outs, strict=True)))


class _Unrolled(torch.autograd.Function):
    """Only a door out of `torch.vmap`, behind which the owners are an ordinary first dimension."""

    @staticmethod
    def forward(cell: Callable[..., Any], *tensors: Tensor) -> Any:
        return tuple(out[0] for out in cell(*(each[None] for each in tensors)))

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], cell: Callable[..., Any], *tensors: Tensor) -> Any:
        stacked = (
            each.expand(info.batch_size, *each.shape) if dim is None else each.movedim(dim, 0)
            for each, dim in zip(tensors, dims[1:], strict=True)
        )
        outs = cell(*stacked)
        return outs, (0,) * len(outs)
