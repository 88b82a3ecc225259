"""A checkpoint's file: nested values as JSON, with their arrays beside it in one npz. Nothing in it is pickled."""

import json
import sys
from collections import Counter, OrderedDict
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.results.files import replacing

CHECKPOINT_VERSION = 1

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


class UnreadableError(ValueError):
    """The file is damaged, or of another format."""


def write_checkpoint(path: Path, value: object) -> None:
    """Raises TypeError for a value that would not come back as it is."""
    packer = _Packer()
    text = json.dumps({"format_version": CHECKPOINT_VERSION, "value": packer.pack(value)})
    with replacing(path) as draft:
        np.savez(draft, *packer.arrays, allow_pickle=False, json=np.frombuffer(text.encode(), np.uint8))


def read_checkpoint(path: Path) -> Any:
    """A zip file has a checksum for each member, so damage does not go unnoticed."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            content = json.loads(arrays["json"].tobytes())
            if content["format_version"] != CHECKPOINT_VERSION:
                raise ValueError(f"its format is {content['format_version']}, not {CHECKPOINT_VERSION}")
            return _Unpacker(arrays).unpack(content["value"])
    except (OSError, BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise UnreadableError(str(error)) from error


def is_ours(kind: Any) -> bool:
    """Whether fedpriv defines this class."""
    return str(kind.__module__).partition(".")[0] == "fedpriv"


@dataclass
class _Packer:
    """Anything but a plain value becomes a list that begins with its kind."""

    arrays: list[NDArray[Any]] = field(default_factory=list)
    _packed: dict[int, list[Any]] = field(default_factory=dict)  # so that an array with many holders is stored once

    def pack(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, Tensor | np.ndarray | np.generic):
            if id(value) not in self._packed:
                self._packed[id(value)] = self._array(value)
            return self._packed[id(value)]
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(self.pack, value)]
        if kind in _MAPPINGS.values():
            return [kind.__name__, *([self.pack(key), self.pack(each)] for key, each in value.items())]
        if is_dataclass(value) and is_ours(kind):
            settings = {each.name: self.pack(getattr(value, each.name)) for each in fields(value)}
            return ["dataclass", kind.__module__, kind.__name__, settings]
        raise TypeError(f"it holds a {kind.__name__}")

    def _array(self, value: Tensor | NDArray[Any] | np.generic) -> list[Any]:
        name = f"arr_{len(self.arrays)}"  # as NumPy will call it
        self.arrays.append(value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value))
        if self.arrays[-1].dtype.hasobject:
            raise TypeError("it holds an array of Python objects")
        if isinstance(value, Tensor):  # its order in memory decides how a product with it is rounded
            return ["tensor", name, torch.empty_like(value, device="meta").stride()]
        return ["array" if isinstance(value, np.ndarray) else "scalar", name]


@dataclass
class _Unpacker:
    arrays: Any
    _read: dict[str, Any] = field(default_factory=dict)

    def unpack(self, packed: Any) -> Any:
        if not isinstance(packed, list):
            return packed
        kind, *parts = packed
        if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](map(self.unpack, parts))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]({self.unpack(key): self.unpack(each) for key, each in parts})
        if kind == "dataclass":
            return self._dataclass(*parts)
        if parts[0] not in self._read:
            self._read[parts[0]] = self._array(kind, *parts)
        return self._read[parts[0]]

    def _array(self, kind: str, name: str, strides: tuple[int, ...] = ()) -> Any:
        array = self.arrays[name]
        if kind != "tensor":
            return array if kind == "array" else array[()]
        values = torch.from_numpy(array)
        return torch.empty_strided(values.shape, strides, dtype=values.dtype).copy_(values)

    def _dataclass(self, module: str, name: str, settings: dict[str, Any]) -> Any:
        """The file can make nothing be imported, and none of the class's own code be called."""
        kind = vars(sys.modules[module])[name]
        if not (isinstance(kind, type) and is_dataclass(kind) and is_ours(kind)):
            raise ValueError(f"{module}.{name} is not one of fedpriv's dataclasses")
        made: Any = object.__new__(kind)
        vars(made).update({each.name: self.unpack(settings[each.name]) for each in fields(kind)})
        return made
