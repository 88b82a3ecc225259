"""Telling whether a user's object has changed. What serves every client may keep nothing of any."""

import inspect
import pickle
import random
from collections import deque
from collections.abc import Iterator

import numpy as np
from torch import Tensor, nn

from fedpriv.foreign import is_own

_CACHES = ("_flat_weights", "_flat_weight_refs")  # a recurrent layer refreshes these from its parameters


class Snapshot:
    """Of all that an object holds, at any depth. It sees no global variable and no closure."""

    def __init__(self, thing: object) -> None:
        self._thing = thing
        self._leaves = dict(_all_leaves(thing))
        self._versions = {place: value._version for place, value in self._leaves.items() if isinstance(value, Tensor)}

    def change(self, ignoring_tensors: bool = False) -> str | None:
        """The first attribute that has been set or written to since."""
        for place, value in _all_leaves(self._thing):
            before = self._leaves.get(place)
            if isinstance(value, Tensor):
                same = ignoring_tensors or (before is value and value._version == self._versions[place])
            else:
                same = before is value or (isinstance(value, int | float | str) and before == value)
            if not same:
                return place.lstrip(".")
        return None


def _all_leaves(thing: object) -> Iterator[tuple[str, object]]:
    """A list or a tensor in the body of its class is a state too."""
    kinds = [kind for kind in reversed(type(thing).__mro__) if is_own(kind) and kind is not nn.Module]
    shared = {name: value for kind in kinds for name, value in vars(kind).items() if not name.startswith("__")}
    own = {} if inspect.isroutine(thing) else getattr(thing, "__dict__", {})
    return _leaves(shared | own, "", {id(thing)})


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
