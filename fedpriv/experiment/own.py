"""The `model`, `loss` and `aggregator` keys also take the user's own object, whose signature gives its settings."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from fedpriv.errors import UserError
from fedpriv.flower.strategies import Aggregator
from fedpriv.models import Custom, CustomLoss
from fedpriv.models.supplied import Supplied

KEYS = ("model", "loss", "aggregator")
IN_PYTHON = "given_in_python"  # in `config.yaml`, stands for an object that no import can find


def supplied(group: str, source: object) -> Supplied | None:
    """The choice that wraps `source`, unless it is an ordinary choice."""
    if isinstance(source, Supplied):
        return source
    if source is Custom:
        return Custom()
    is_module = issubclass(source if inspect.isclass(source) else type(source), nn.Module)
    if group == "model" and (is_module or (callable(source) and not hasattr(source, "build"))):
        return Custom(source)
    if group == "aggregator" and source is not None:
        return Aggregator.of(source)
    if group == "loss" and source is not None:
        if not callable(source):
            raise UserError(f"loss: {source!r} will not do. Give loss._target_=module.name, or in Python a callable.")
        return CustomLoss(source)
    return None


def settings_of(choice: Supplied) -> Mapping[str, Any]:
    if choice.source is None:
        return {"name": "custom"}
    module, name = (getattr(choice.source, part, "<") for part in ("__module__", "__qualname__"))
    if "<" in name:  # an instance, a lambda or a local
        return {IN_PYTHON: choice.name, **choice.arguments}
    return {"_target_": f"{module}.{name}", **choice.arguments}
