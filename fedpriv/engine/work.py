"""The engine's interface: what to train, and what can be asked of the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.rng import Key


class Seat(NamedTuple):
    """Whose turn a group is."""

    round: int
    client: int
    run: Key  # tells one federation from another; nothing is drawn from it


@dataclass(frozen=True)
class Group:
    """One trainee, such as a client in one round: the rows of each of its steps, in order.

    A batch may be empty. Dropout masks and step noise derive from `key` alone, so a group's update does not depend
    on which groups train beside it.
    """

    batches: Sequence[NDArray[np.int64]]
    key: Key
    divisor: float | None = None  # of each step's summed gradient; by default that step's own batch size
    turn: Seat | None = None


@dataclass(frozen=True)
class Rule:
    """Plain SGD on the engine's loss. One step subtracts `lr * (summed gradients + noise) / divisor`.

    With `record_clip`, each record's gradient is scaled down to at most that norm before the sum, and one that is
    not finite counts as zero. `noise` is the standard deviation added to each coordinate in each step.
    """

    lr: float
    record_clip: float | None = None
    noise: float = 0.0


class Updates(Protocol):
    """The updates of a chunk of groups, perhaps never built in full. An update is `weights before - weights after`.

    It is valid until the next chunk is asked for.
    """

    @property
    def groups(self) -> NDArray[np.int64]:
        """Which of the given groups these are, in the order of the rows below."""

    @property
    def losses(self) -> Tensor:
        """Each group's loss, summed over its steps and records."""

    @property
    def dropped(self) -> Tensor:
        """For each group, how many records' gradients `record_clip` replaced by zero."""

    def norms(self) -> Tensor:
        """Each update's L2 norm, never understated by more than float rounding. NaN or inf if it is not finite."""

    def weighted_sum(self, scales: Tensor) -> Tensor:
        """The flat sum of scale times update. A scale of zero leaves an update out, even a non-finite one."""

    def full(self, which: Tensor | None = None) -> Tensor:
        """The updates at these positions of the chunk, or all, as the rows of a matrix that the caller may change."""


class Engine(Protocol):
    @property
    def description(self) -> str:
        """Which way this engine computes, and why."""

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        """Train each group from the flat `weights` on its rows of `x` and `y`. Each is in exactly one chunk.

        `weights` may instead be a matrix with a row for each group.
        """
