"""Holding records out so that each one's side depends on that record alone.

A seeded shuffle will not do for private data: with one record less, every other record lands somewhere else.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Rows = NDArray[np.int64]


def hold_out(identity: Hashes, share: float, purpose: str) -> tuple[Rows, Rows]:
    """The rows that stay and those held out, each in the order of a hash. Rows of one identity stay together.

    Each identity draws a lot, and is held out if it falls below `share`. So is the lowest lot, so that a few users
    still give a test part; that lot does not change when a row that stays is taken away.
    """
    lots = mix(identity ^ hash_texts([purpose]))
    order = np.argsort(lots, kind="stable")
    rank = np.arange(len(lots)) - np.searchsorted(lots[order], lots[order])  # among the rows of its identity
    order = order[np.argsort(mix(lots[order] + rank.astype(np.uint64)))]
    held = lots[order] <= max(np.uint64(share * 2.0**64), lots.min())
    return order[~held], order[held]


def hash_texts(texts: Iterable[str]) -> Hashes:
    digests = (hashlib.blake2b(text.encode("utf-8", "backslashreplace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def hash_names(names: NDArray[Any]) -> Hashes:
    """Of each record's user. The user 7 is the user 7.0 and the user "7"."""
    distinct, position = np.unique(names, return_inverse=True)
    return hash_texts(str(name).removesuffix(".0") for name in distinct.tolist())[position]


def mix(bits: Hashes) -> Hashes:
    """The finalizer of Steele, Lea and Flood's SplitMix64: each bit of the input moves every bit of the output."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
