"""Recurrent layers for many owners at once, each with its own weights.

`gates` are the inputs' share of the gates, of shape (owners, time, records, gates). The outputs have shape (owners,
records, time, width). Autograd alone would write a weight-sized gradient for each time step; here it is one product.
"""

from typing import Any

import torch
from torch import Tensor

from fedpriv.engine.layers import tanh


def lstm(gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
    out, cell = _Lstm.apply(gates, weight, hidden, cell)  # type: ignore[no-untyped-call]
    return out, out[:, :, -1], cell


def gru(gates: Tensor, weight: Tensor, bias: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    history: list[Tensor] = []
    offsets = _WeightGradient.apply(bias[:, None, None].expand_as(gates), weight, history)  # type: ignore[no-untyped-call]
    matrix, outs = _once_if_shared(weight.detach()).mT, []
    for given, offset in zip(gates.unbind(1), offsets.unbind(1), strict=True):
        history.append(hidden.detach())
        reset, update, new = given.chunk(3, 2)
        own_reset, own_update, own_new = (offset + hidden @ matrix).chunk(3, 2)
        new = tanh(torch.addcmul(new, (reset + own_reset).sigmoid(), own_new))
        outs.append(hidden := torch.lerp(new, hidden, (update + own_update).sigmoid()))
    return torch.stack(outs, 2), hidden


class _Lstm(torch.autograd.Function):
    """Written out by hand, which takes a third of the calls that autograd would make."""

    @staticmethod
    def forward(context: Any, gates: Tensor, weight: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = gates.transpose(0, 1).clone(memory_format=torch.contiguous_format)
        hiddens, cells, squashed = gates.new_empty(3, len(gates) + 1, *hidden.shape)
        hiddens[0], cells[0] = hidden, cell
        matrix = _once_if_shared(weight).mT.contiguous()
        for time, (now, enter, forget, new, leave) in enumerate(zip(gates, *gates.chunk(4, 3), strict=True)):
            _add_product(now, hiddens[time], matrix)
            candidate = tanh(new)
            now.sigmoid_()
            new.copy_(candidate)
            squashed[time] = tanh(torch.mul(forget, cells[time], out=cells[time + 1]).addcmul_(enter, candidate))
            torch.mul(leave, squashed[time], out=hiddens[time + 1])
        context.save_for_backward(gates, weight, hiddens, cells, squashed)
        return hiddens[1:].permute(1, 2, 0, 3), cells[-1].clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
        gates, weight, hiddens, cells, squashed = context.saved_tensors
        of_out, of_cell = gradients
        steps, owners, records, size = gates.shape
        of_gates, now = gates.new_empty(owners, steps, records, size), torch.empty_like(gates[0])
        of_hidden, matrix, aten = torch.zeros_like(of_cell), _once_if_shared(weight), torch.ops.aten
        of_enter, of_forget, of_new, of_leave = now.chunk(4, 2)
        for time in reversed(range(steps)):
            enter, forget, new, leave = gates[time].chunk(4, 2)
            of_hidden += of_out[:, :, time]
            of_cell = aten.tanh_backward(of_hidden * leave, squashed[time]).add_(of_cell)
            torch.mul(of_cell, new, out=of_enter)
            torch.mul(of_cell, cells[time], out=of_forget)
            torch.mul(of_hidden, squashed[time], out=of_leave)
            aten.sigmoid_backward(now, gates[time], grad_input=now)
            aten.tanh_backward(of_cell * enter, new, grad_input=of_new)
            of_gates[:, time] = now
            of_hidden, of_cell = now @ matrix, of_cell.mul_(forget)
        seen = hiddens[:-1].transpose(0, 1).flatten(1, 2)
        return of_gates, of_gates.flatten(1, 2).mT @ seen if context.needs_input_grad[1] else None, of_hidden, of_cell


class _WeightGradient(torch.autograd.Function):
    """Passes on what is added to each step's product, and from its gradient finds the weight's."""

    @staticmethod
    def forward(context: Any, offsets: Tensor, weight: Tensor, history: list[Tensor]) -> Tensor:
        context.history = history
        return offsets.view_as(offsets)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (gradient,) = gradients
        if not context.needs_input_grad[1]:
            return gradient, None, None
        return gradient, gradient.flatten(1, 2).mT @ torch.cat(context.history, 1), None


def _once_if_shared(weight: Tensor) -> Tensor:
    return weight if weight.stride(0) else weight[0]


def _add_product(total: Tensor, rows: Tensor, matrix: Tensor) -> None:
    if matrix.dim() == 2:
        total.flatten(0, 1).addmm_(rows.flatten(0, 1), matrix)
    else:
        total.baddbmm_(rows, matrix)
