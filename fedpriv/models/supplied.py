"""An object of the user's own, with the arguments that a configuration gives it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import torch
from torch import nn

from fedpriv.errors import UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Supplied:
    """`source` is a class, a function or an instance."""

    source: Any = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    key: ClassVar[str]

    @property
    def name(self) -> str:
        return getattr(self.source, "__name__", type(self.source).__name__)

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """What `source` takes. An instance takes nothing."""
        if isinstance(self.source, nn.Module):
            return {}
        try:
            return inspect.signature(self.source).parameters
        except (TypeError, ValueError):
            return {}

    def takes(self, name: str) -> bool:
        return name in self.parameters or any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())

    def refusal(self, name: str) -> str:
        """Why `takes` said no."""
        if self.source is None:
            return f"say first what takes it, with {self.key}._target_=module.Class."
        return f"{self.name} has no argument {name}. It takes {', '.join(self.parameters) or 'none'}."

    def keywords(self) -> dict[str, Any]:
        """The arguments. YAML has no tensors, so numbers become one where the signature asks for it."""
        tensors = {name for name, each in self.parameters.items() if "Tensor" in str(each.annotation)}
        return {
            name: torch.tensor(value, dtype=torch.float32) if name in tensors and isinstance(value, list) else value
            for name, value in self.arguments.items()
        }

    def attempt(self, doing: str, action: Callable[[], T]) -> T:
        """Run the user's code, which may fail in any way."""
        try:
            return action()
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.key}: {self.name} fails {doing}, with {error!r}. Correct it.") from error
