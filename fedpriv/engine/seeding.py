"""Making a user's code repeat, although it draws from a global generator. A run that does not cannot be resumed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from fedpriv.rng import Key


@contextmanager
def seeded(key: Key) -> Iterator[None]:
    """In the block, the global generators of Python, NumPy and torch follow `key`."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(key.child("python").secret)
    np.random.seed(np.frombuffer(key.child("numpy").secret, np.uint32))  # noqa: NPY002
    try:
        with key.child("torch").as_torch_default():
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


@contextmanager
def seeded_on(device: torch.device, key: Key) -> Iterator[None]:
    """`seeded`, and the generator of an accelerator too."""
    is_host = device.type == "cpu"
    with seeded(key), torch.random.fork_rng([device.index or 0], enabled=not is_host, device_type=device.type):
        if not is_host:
            torch.get_device_module(device).manual_seed(int.from_bytes(key.child("device").secret[:8]))
        yield
