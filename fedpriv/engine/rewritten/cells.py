"""Recurrent layers for many owners at once, each with its own weights.

Sequences have shape (owners, records, time, width). The weights are torch's: of the inputs and of the hidden state,
then their biases. Autograd alone would write a weight-sized gradient for each time step; here it is one product.
"""

from typing import Any

import torch
from torch import Tensor

from fedpriv.engine.kernels import tanh

_tanh_backward, _sigmoid_backward = torch.ops.aten.tanh_backward.grad_input, torch.ops.aten.sigmoid_backward.grad_input


def lstm(x: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
    of_input, of_hidden, input_bias, hidden_bias = weights
    # One product a step gives the gates, from the hidden state, the input and a constant 1.
    weight = torch.cat([of_hidden.mT, of_input.mT, (input_bias + hidden_bias)[:, None]], 1)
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
    """Written out by hand, which takes a third of the calls that autograd would make.

    An owner's steps lie together, ready for the weight's gradient. Each step's gates give way to their own gradient.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, hidden: Tensor, cell: Tensor, weight: Tensor, shared: bool) -> Any:
        (owners, records, steps, _), width = x.shape, hidden.shape[2]
        seen = x.new_empty(owners, steps + 1, records, weight.shape[1])
        seen[:, :-1, :, width:-1], seen[:, 0, :, :width], seen[..., -1] = x.transpose(1, 2), hidden, 1
        all_gates = x.new_empty(owners, steps, records, 4 * width)
        weight, cell, history = (weight[0] if shared else weight).detach(), cell.detach(), []
        hiddens = seen[:, 1:, :, :width]
        for now, gates, next_hidden in zip(seen.unbind(1), all_gates.unbind(1), hiddens.unbind(1), strict=False):
            sums = (now.contiguous() if shared else now) @ weight
            enter, forget, _, leave = quarters = torch.sigmoid(sums, out=gates).chunk(4, 2)
            new = tanh(sums[..., 2 * width : 3 * width])
            before, cell = cell, (forget * cell).addcmul_(enter, new)
            torch.mul(leave, squashed := tanh(cell), out=next_hidden)
            history.append((gates, quarters, new, before, squashed))
        context.saved = seen, all_gates, weight, history
        return hiddens.clone().transpose(1, 2), cell

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        (seen, all_gates, weight, history), (of_out, of_cell) = context.saved, gradients
        owners, records, steps, width = of_out.shape
        of_hidden, recurrent = seen.new_zeros(owners, records, width), weight[..., :width, :].mT
        for given in of_out.unbind(2)[::-1]:
            gates, (enter, forget, of_new, leave), new, before, squashed = history.pop()
            of_cell = _tanh_backward(of_hidden.add_(given) * leave, squashed, grad_input=of_new) + of_cell
            _sigmoid_backward(of_hidden.mul_(squashed), leave, grad_input=leave)
            _tanh_backward(of_cell * enter, new, grad_input=of_new)
            _sigmoid_backward(new.mul_(of_cell), enter, grad_input=enter)
            of_forget, of_cell = of_cell * before, of_cell.mul_(forget)
            _sigmoid_backward(of_forget, forget, grad_input=forget)
            of_hidden = (gates.contiguous() if recurrent.dim() == 2 else gates) @ recurrent
        of_gates = all_gates.flatten(1, 2)
        of_x = (of_gates @ weight[..., width:-1, :].mT).unflatten(1, (steps, records)).transpose(1, 2)
        return of_x, of_hidden, of_cell, seen[:, :-1].flatten(1, 2).mT @ of_gates, None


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
