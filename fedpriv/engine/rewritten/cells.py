"""Recurrent layers for many owners at once, each with its own weights.

Sequences have shape (owners, records, time, width). The weights are torch's: of the inputs and of the hidden state,
then their biases. Autograd alone would write a weight-sized gradient for each time step; here it is one product.
"""

from typing import Any

import torch
from torch import Tensor

from fedpriv.engine.kernels import tanh


def lstm(x: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
    of_input, of_hidden, input_bias, hidden_bias = weights
    # One product a step gives the gates, from the hidden state, the input and a constant 1.
    weight = torch.cat([of_hidden, of_input, (input_bias + hidden_bias)[..., None]], 2)
    shared = not any(each.stride(0) for each in weights)
    out, cell = _Lstm.apply(x, hidden, cell, weight, shared)  # type: ignore[no-untyped-call]
    return out, out[:, :, -1], cell


def gru(x: Tensor, hidden: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
    of_input, weight, input_bias, bias = weights
    gates = torch.baddbmm(input_bias[:, None], x.transpose(1, 2).flatten(1, 2), of_input.mT)
    gates = torch.unflatten(gates, 1, (x.shape[2], -1))  # time first
    history: list[Tensor] = []
    offsets = _WeightGradient.apply(bias[:, None, None].expand_as(gates), weight, history)  # type: ignore[no-untyped-call]
    matrix, outs = (weight if weight.stride(0) else weight[0]).detach().mT, []
    for given, offset in zip(gates.unbind(1), offsets.unbind(1), strict=True):
        history.append(hidden.detach())
        reset, update, new = given.chunk(3, 2)
        own_reset, own_update, own_new = (offset + hidden @ matrix).chunk(3, 2)
        new = torch.tanh(torch.addcmul(new, (reset + own_reset).sigmoid(), own_new))
        outs.append(hidden := torch.lerp(new, hidden, (update + own_update).sigmoid()))
    return torch.stack(outs, 2), hidden


class _Lstm(torch.autograd.Function):
    """Written out by hand, which takes a third of the calls that autograd would make."""

    @staticmethod
    def forward(context: Any, x: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, shared: bool) -> Any:
        steps, width = x.shape[2], hidden.shape[2]
        seen = x.new_ones(steps + 1, *x.shape[:2], weight.shape[2])
        seen[:-1, ..., width:-1], seen[0, ..., :width] = x.permute(2, 0, 1, 3), hidden
        weight = weight[0] if shared else weight
        matrix, history = weight.mT, []
        for now, next_hidden in zip(seen, seen[1:, ..., :width], strict=False):
            gates = now @ matrix
            new = tanh(gates[..., 2 * width : 3 * width])
            enter, forget, _, leave = gates.sigmoid_().chunk(4, 2)
            before, cell = cell, torch.addcmul(forget * cell, enter, new)
            torch.mul(leave, squashed := tanh(cell), out=next_hidden)
            history.append((gates, new, before.detach(), squashed))
        context.saved = seen, weight.detach(), history
        return seen[1:, ..., :width].permute(1, 2, 0, 3).clone(), cell

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        (seen, weight, history), (of_out, of_cell), aten = context.saved, gradients, torch.ops.aten
        owners, records, steps, width = of_out.shape
        of_gates, now = seen.new_empty(owners, steps, records, 4 * width), torch.empty_like(history[0][0])
        of_enter, of_forget, of_new, of_leave = now.chunk(4, 2)
        of_hidden, of_x = torch.zeros_like(of_cell), []
        for time in reversed(range(steps)):
            gates, new, before, squashed = history.pop()
            enter, forget, _, leave = gates.chunk(4, 2)
            of_hidden = of_hidden + of_out[:, :, time]
            of_cell = aten.tanh_backward(of_hidden * leave, squashed).add_(of_cell)
            torch.mul(of_cell, new, out=of_enter)
            torch.mul(of_cell, before, out=of_forget)
            torch.mul(of_hidden, squashed, out=of_leave)
            aten.sigmoid_backward(now, gates, grad_input=now)
            aten.tanh_backward(of_cell * enter, new, grad_input=of_new)
            of_gates[:, time], of_seen = now, now @ weight
            of_hidden, of_cell = of_seen[..., :width], of_cell.mul_(forget)
            of_x.append(of_seen[..., width:-1])
        of_weight = of_gates.flatten(1, 2).mT @ seen[:-1].transpose(0, 1).flatten(1, 2)
        return torch.stack(of_x[::-1], 2), of_hidden, of_cell, of_weight, None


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
