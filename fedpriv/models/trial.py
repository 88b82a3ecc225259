"""One watched forward pass of a model, which can say in which layer something went wrong."""

import random
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.errors import UserError
from fedpriv.rng import Key
from fedpriv.space import Space

_RECORDS = 7  # few other dimensions have this size
FOLLOWED = 2  # a record with others on both sides, since a recurrence across records never reaches the first
_KEY = Key.from_seed(0).child("trial")


def probes(space: Space, number: int) -> Tensor:
    """A batch of random inputs."""
    key = _KEY.child("records", number)
    if space.vocabulary:
        return torch.from_numpy(key.generator().integers(space.vocabulary, size=(_RECORDS, *space.shape)))
    return key.normal(_RECORDS, *space.shape)


@dataclass(frozen=True, eq=False)
class Trial:
    model: nn.Module  # as the pass left it
    outputs: Any
    path: list[tuple[str, Tensor]]  # the followed record's values on their way through the layers, and where

    @staticmethod
    def of(model: nn.Module, x: Tensor, key: Key = _KEY) -> "Trial":
        """Trials with one key make the same random draws."""
        inside, path = ["its forward pass"], []

        def note(place: str, values: Any) -> None:
            values = values[0] if isinstance(values, tuple) and values else values
            if isinstance(values, Tensor) and not values.is_nested and values.shape[:1] == x.shape[:1]:
                path.append((place, values[FOLLOWED].detach().clone()))

        def enter(place: str, layer: nn.Module, inputs: Any) -> None:
            note(f"before {place}", inputs)
            inside.append(place)

        def leave(layer: nn.Module, inputs: Any, outputs: Any) -> None:
            note(f"in {inside.pop()}", outputs)

        hooks, generators = [], (random.getstate(), np.random.get_state())  # noqa: NPY002
        for name, layer in model.named_modules():
            if isinstance(layer, torch.jit.ScriptModule):
                raise UserError(f"model: '{name or 'it'}' is TorchScript. Give the module that it was made from.")
            place = f"layer '{name}' ({type(layer).__name__})" if name else "its forward pass"
            hooks += [layer.register_forward_pre_hook(partial(enter, place)), layer.register_forward_hook(leave)]
        try:
            with key.as_torch_default(), torch.set_grad_enabled(model.training):
                return Trial(model, model(x.clone()), path)
        except Exception as error:  # the module is the user's, and may fail in any way
            raise UserError(
                f"model: {inside[-1]} fails on a batch of shape {tuple(x.shape)} and type {x.dtype}, with {error!r}. "
                "Fit the model to these records."
            ) from error
        finally:
            random.setstate(generators[0])
            np.random.set_state(generators[1])  # noqa: NPY002
            for hook in hooks:
                hook.remove()

    def first_mixing(self, other: "Trial") -> str | None:
        """Where the followed record's values part from those in a batch with other neighbors, if its outputs do."""
        if _close(self.outputs[FOLLOWED], other.outputs[FOLLOWED]):
            return None
        pairs = zip(self.path, other.path, strict=False)
        return next((f"first {place}" for (place, one), (_, two) in pairs if not _close(one, two)), "in its output")

    def without_gradient(self) -> list[str]:
        """The trainable parameters that the outputs do not depend on."""
        trainable = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        if not self.outputs.requires_grad:
            return list(trainable)
        try:
            found = torch.autograd.grad(self.outputs.sum(), list(trainable.values()), allow_unused=True)
        except RuntimeError as error:
            raise UserError(f"model: torch cannot differentiate it ({error}). Correct its forward pass.") from error
        return [name for name, gradient in zip(trainable, found, strict=True) if gradient is None]


def _close(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True)
