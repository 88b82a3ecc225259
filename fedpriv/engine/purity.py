"""A fast way calls a module for many groups at once, so a call must leave nothing behind for the next."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from torch import nn

from fedpriv.engine.passes import UnsupportedError
from fedpriv.models.snapshot import Snapshot


@contextmanager
def pure(model: nn.Module, may_keep_tensors: bool) -> Iterator[None]:
    """Raises `UnsupportedError` if the block changes the module, or draws from Python's or NumPy's generator."""
    for name, layer in model.named_modules():
        if layer._backward_hooks or layer._backward_pre_hooks:
            raise UnsupportedError(f"layer '{name}' has a backward hook")
    generators, before = _global_generators(), Snapshot(model)
    yield
    if _global_generators() != generators:
        raise UnsupportedError("its forward pass draws random numbers outside torch")
    if place := before.change(ignoring_tensors=may_keep_tensors):
        raise UnsupportedError(f"its forward pass changes '{place}'")


def _global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
