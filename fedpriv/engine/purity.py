"""A fast way calls a module for many groups at once, so a call must leave nothing behind for the next."""

import pickle
import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor, nn

from fedpriv.engine.vocabulary import UntraceableError

_CACHES = ("_flat_weights", "_flat_weight_refs")  # a recurrent layer refreshes these from its parameters


@contextmanager
def pure(model: nn.Module, may_keep_tensors: bool) -> Iterator[None]:
    """Raises `UntraceableError` if the block changes the module, or draws from Python's or NumPy's generator."""
    for name, layer in model.named_modules():
        if layer._backward_hooks or layer._backward_pre_hooks:
            raise UntraceableError(f"layer '{name}' has a backward hook")
    generators, before = _global_generators(), dict(_leaves(model, "", set()))
    versions = {place: value._version for place, value in before.items() if isinstance(value, Tensor)}
    yield
    if _global_generators() != generators:
        raise UntraceableError("its forward pass draws random numbers outside torch")
    for place, value in _leaves(model, "", set()):
        if isinstance(value, Tensor):
            same = may_keep_tensors or (before.get(place) is value and value._version == versions[place])
        else:
            same = before.get(place) is value or (isinstance(value, int | float | str) and before.get(place) == value)
        if not same:
            raise UntraceableError(f"its forward pass changes '{place.lstrip('.')}'")


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def _leaves(value: object, place: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    if isinstance(value, np.ndarray | np.random.Generator | random.Random):
        yield place, pickle.dumps(value).hex()
    elif isinstance(value, dict | list | tuple | set | deque) or _is_plain_object(value):
        if id(value) not in seen:
            seen.add(id(value))
            parts = vars(value) if _is_plain_object(value) else value
            for name, part in parts.items() if isinstance(parts, dict) else enumerate(parts):  # type: ignore[arg-type]
                if name not in _CACHES:
                    yield from _leaves(part, place if name in ("_modules", "_buffers") else f"{place}.{name}", seen)
    else:
        yield place, value


def _is_plain_object(value: object) -> bool:
    if isinstance(value, nn.Module):
        return True
    is_code = callable(value) or isinstance(value, type(pickle))
    return hasattr(value, "__dict__") and not is_code and not isinstance(value, Tensor | dict)
