"""What code that was written for Flower's own runtime needs in order to run here, and to repeat."""

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fedpriv.flower.grid import FIRST_NODE, RUN, identify
from fedpriv.rng import Key

__all__ = ["FIRST_NODE", "RUN", "foreign_code"]


@contextmanager
def foreign_code(key: Key) -> Iterator[None]:
    """In the block, the global generators of Python, NumPy and torch follow `key`, and Flower logs only warnings."""
    identify()
    logger = logging.getLogger("flwr")
    level, python, numpy = logger.level, random.getstate(), np.random.get_state()  # noqa: NPY002
    logger.setLevel(logging.WARNING)
    random.seed(key.child("python").secret)
    np.random.seed(np.frombuffer(key.child("numpy").secret, np.uint32))  # noqa: NPY002
    try:
        with key.child("torch").as_torch_default():
            yield
    finally:
        logger.setLevel(level)
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
