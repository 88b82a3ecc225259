"""What code that was written for Flower's own runtime needs in order to run here, and to repeat."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fedpriv.engine.seeding import seeded
from fedpriv.flower.grid import identify
from fedpriv.rng import Key


@contextmanager
def foreign_code(key: Key) -> Iterator[None]:
    """In the block, the global generators of Python, NumPy and torch follow `key`, and Flower logs only warnings."""
    identify()
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with seeded(key):
            yield
    finally:
        logger.setLevel(level)
