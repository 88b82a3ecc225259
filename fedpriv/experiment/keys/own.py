"""Finding a user's own modules, and wrapping a `model`, `loss` or `aggregator`, whose signature gives its settings."""

import importlib
import inspect
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from fedpriv.errors import UserError
from fedpriv.flower.strategies import Aggregator
from fedpriv.models import Custom, CustomLoss
from fedpriv.models.supplied import Supplied

KEYS = ("model", "loss", "aggregator")
IN_PYTHON = "given_in_python"  # in `config.yaml`, stands for an object that no import can find
MARKERS = ("_target_", IN_PYTHON)  # they say which object it is, and are not its settings


def make_importable(folder: str | None, targets: Sequence[object]) -> None:
    """Look for modules in `folder` and then in the current one, but after the installed packages."""
    if not targets:
        return
    if "" not in sys.path:
        sys.path.append("")
    importlib.invalidate_caches()
    if folder is None:
        return
    if folder not in sys.path:
        sys.path.insert(sys.path.index("") or len(sys.path), folder)
    for name in {name for target in targets if (name := str(target).partition(".")[0]).isidentifier()}:
        beside = PathFinder.find_spec(name, [folder])
        if beside is None or beside.origin is None or name == "__main__":
            continue
        found = getattr(find_spec(name), "origin", None)
        if found is None or Path(found).resolve() != Path(beside.origin).resolve():
            raise UserError(
                f"_target_: the name {name} leads to {found or 'another module'}, and not to {beside.origin}. "
                "Rename your file."
            )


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
