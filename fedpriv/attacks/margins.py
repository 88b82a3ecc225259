"""How well a model's outputs fit a record, whatever its label and loss. Outputs may have any leading dimensions."""

import torch
from torch import Tensor

from fedpriv.models import Loss


def margins(outputs: Tensor, y: Tensor) -> Tensor:
    """The log-odds of the true class, which unlike the loss never rounds to 0. In regression, -|error|."""
    if y.is_floating_point():
        return -(outputs[..., 0] - y).abs()
    own = y.unsqueeze(-1).expand(*outputs.shape[:-1], 1)
    return outputs.gather(-1, own)[..., 0] - outputs.scatter(-1, own, -torch.inf).logsumexp(-1)


def losses(loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    """In float32, as clients compute them."""
    return loss(outputs.flatten(0, -2).float(), y.expand(outputs.shape[:-1]).flatten()).view(outputs.shape[:-1])


@torch.enable_grad()
def errors(loss: Loss, outputs: Tensor, y: Tensor) -> Tensor:
    """The slope of each record's loss in its outputs. It is differentiable if they are."""
    point = outputs if outputs.requires_grad else outputs.detach().requires_grad_()
    return torch.autograd.grad(losses(loss, point, y).sum(), point, create_graph=outputs.requires_grad)[0]
