"""Taking an attack's heavy work to `Prior.device`. What an attack is given, and what it returns, is on the host."""

import copy
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fedpriv.federation.views import Prior

T = TypeVar("T")


def moved(value: T, device: torch.device) -> T:
    """With its tensors and models on the device, through lists and dataclasses. The original stays where it is."""
    found: Any = value
    if isinstance(value, Tensor):
        found = value.to(device)
    elif isinstance(value, nn.Module):
        found = value if device_of(value).type == device.type else copy.deepcopy(value).to(device)
    elif isinstance(value, list):
        found = [moved(each, device) for each in value]
    elif is_dataclass(value) and not isinstance(value, type):
        found = replace(value, **{each.name: moved(getattr(value, each.name), device) for each in fields(value)})
    return found  # type: ignore[no-any-return]


def placed(prior: Prior) -> Prior:
    """With its model and records on its device. The loss and the defense may be a user's, and are left as they are."""
    return replace(prior, **{name: moved(getattr(prior, name), prior.device) for name in ("model", "x", "y")})


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def differentiable(model: nn.Module) -> AbstractContextManager[None]:
    """For a forward pass in evaluation mode. cuDNN's recurrent layers have no gradient there, and never a second."""
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in model.modules())
    return torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext()
