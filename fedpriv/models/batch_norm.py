"""What becomes of batch norm, which mixes the records of a batch and keeps statistics of them."""

import math
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from fedpriv.errors import UserError

Treatment = Literal["batch", "group", "frozen"]

_GROUPS, _GROUP_CHANNELS = 32, 4  # at most so many groups, of at least so many channels
_PLAIN = (_BatchNorm.forward, nn.SyncBatchNorm.forward)
_STATISTICS_BATCH = 256


class FrozenBatchNorm(nn.Module):
    """Normalizes by fixed statistics in every mode. It has the state dict of the layer that it replaces."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, layer: _BatchNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = layer.weight, layer.bias, layer.eps
        for name, buffer in layer.named_buffers():
            self.register_buffer(name, buffer)

    def forward(self, x: Tensor) -> Tensor:
        return functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


def batch_norms(model: nn.Module) -> dict[str, _BatchNorm]:
    return {name: layer for name, layer in model.named_modules(remove_duplicate=False) if isinstance(layer, _BatchNorm)}


def is_settled(layer: _BatchNorm) -> bool:
    """Whether its statistics are part of the model's function: learned before, or of a layer that is not trained."""
    if layer.running_mean is None or layer.running_var is None:
        return False
    learned = bool(layer.running_mean.any() or (layer.running_var != 1).any())
    probed = layer.training and layer.num_batches_tracked == 1  # by a constructor that measures its own widths
    return (learned and not probed) or (layer.affine and not any(each.requires_grad for each in layer.parameters()))


def treat(model: nn.Module, treatments: dict[str, Treatment]) -> None:
    """Replace these batch norm layers. Their parameters stay, with their names."""
    for name, layer in batch_norms(model).items():
        if treatments[name] == "batch":
            continue
        if type(layer).forward not in _PLAIN or layer._forward_hooks or layer._forward_pre_hooks:
            raise UserError(
                f"model: layer '{name}' is a batch norm with a forward method or hooks of its own, which a conversion "
                "would lose. Use a plain BatchNorm or a GroupNorm in its place."
            )
        if treatments[name] == "frozen" and layer.running_mean is None:
            raise UserError(f"batch_norm: layer '{name}' keeps no statistics to freeze. Use batch_norm=group.")
        model.set_submodule(name, FrozenBatchNorm(layer) if treatments[name] == "frozen" else _as_group_norm(layer))


def _as_group_norm(layer: _BatchNorm) -> nn.GroupNorm:
    channels = layer.num_features
    # A vector has one value for each channel, too few to split.
    splits = channels % _GROUP_CHANNELS == 0 and not isinstance(layer, nn.BatchNorm1d)
    norm = nn.GroupNorm(math.gcd(_GROUPS, channels // _GROUP_CHANNELS) if splits else 1, channels, layer.eps, False)
    norm.weight, norm.bias, norm.affine = layer.weight, layer.bias, layer.affine
    return norm


def is_too_narrow(layer: _BatchNorm) -> bool:
    """Whether a group norm in its place would erase most of what a record says."""
    return isinstance(layer, nn.BatchNorm1d) and layer.num_features < _GROUP_CHANNELS


@torch.no_grad()
def measure_statistics(model: nn.Module, x: Tensor, rows: NDArray[np.int64], most: int = 2048) -> None:
    """Set the statistics of an evaluated model's batch norm layers, if it has any, from up to `most` of these rows."""
    layers = [layer for layer in batch_norms(model).values() if layer.track_running_stats]
    if not layers or len(rows) < 2:
        return
    spaced = torch.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=torch.float64).long()
    index = torch.as_tensor(rows)[spaced].to(x.device)
    batches = math.ceil(len(index) / _STATISTICS_BATCH)
    momenta = {layer: layer.momentum for layer in layers}
    for layer in layers:
        layer.reset_running_stats()
        layer.train().momentum = None  # a plain mean over the batches
    for first in range(batches):
        model(x[index[first::batches]])  # each batch spans all clients
    for layer, momentum in momenta.items():
        layer.eval().momentum = momentum
