"""What the server and the clients send each other."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.unsignedinteger[Any]]
"""A vector in the ring that unsigned integers form as they overflow."""

Letters = dict[int, bytes]  # by the client that each concerns
Mail = dict[int, Letters]  # by the client that gets or sends them

SELF_MASK, PAIR_MASKS = b"self", b"pair"  # the two secrets of a client, as the server asks for a share of one


class Stage(IntEnum):
    KEYS = 0  # clients send two public keys
    SHARES = 1  # they get their neighbors' keys, and send each a sealed share of both their secrets
    UPDATE = 2  # they get those shares, and send their masked vector
    UNMASKING = 3  # they learn which neighbors delivered, and reveal a share of one secret of each


@dataclass(frozen=True)
class Request:
    """Of any stage but `UPDATE`, whose mail travels with the model."""

    stage: Stage
    threshold: int
    mail: Mail


Ask = Callable[[Request], Mail]
"""Gives the answers of those clients that answer."""
