"""The kinds of record that an attack can use. A choice lists its own in a class attribute, `needs`."""

from collections.abc import Callable
from dataclasses import dataclass

from fedpriv.space import Space


@dataclass(frozen=True)
class Need:
    what: str
    is_met: Callable[[Space], bool]


Needs = tuple[Need, ...]

NUMBERS = Need("images or a table", lambda space: not space.vocabulary)
IMAGES = Need("images", lambda space: space.is_image)
TABLE = Need("a table", lambda space: len(space.shape) == 1 and not space.vocabulary)
TOKENS = Need("sequences of tokens", lambda space: space.vocabulary > 0)
CLASSES = Need("labels that are classes", lambda space: not space.is_regression)
