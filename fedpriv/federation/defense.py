"""The base of the `defense` key's choices, a user's own among them."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.foreign import blaming
from fedpriv.privacy.events import Event
from fedpriv.rng import Key


class Defense(ABC):
    """A change that honest clients make to their updates, before any clipping and noise. Every adversary knows it.

    One object serves every client, every arm, and the attackers' simulations. So it keeps nothing in itself.
    """

    @abstractmethod
    def transform(self, update: Tensor, key: Key, memory: dict[str, Tensor]) -> Tensor:
        """What to send for this flat update. `key` is secret and new in each turn, and `memory` is the client's own."""

    def surrogate(self, update: Tensor) -> Tensor | None:
        """A differentiable form of the mean of `transform`. Without one, attacks take that mean for a multiple."""
        return None

    def event(self) -> Event | None:
        """What one turn costs when a user's data is replaced by any other. It is reported on its author's word."""
        return None

    def size(self, dimension: int) -> int:
        """The bytes that it sends for an update of so many coordinates."""
        return 4 * dimension

    @property
    def largest_share(self) -> float:
        """The share of the coordinates that it sends, if it withholds the smallest; otherwise 1."""
        return 1.0


def defend(defense: Defense, update: Tensor, key: Key, memory: dict[str, Tensor]) -> Tensor:
    with blaming("defense", defense):
        sent: object = defense.transform(update, key, memory)
    if not isinstance(sent, Tensor) or sent.shape != update.shape:
        got = f"shape {tuple(sent.shape)}" if isinstance(sent, Tensor) else f"a {type(sent).__name__}"
        raise RunError(f"defense: transform gave {got}. Return a tensor of the update's shape, {tuple(update.shape)}.")
    return sent.detach().to(update)


def simulate(defense: Defense, updates: Tensor, key: Key) -> Tensor:
    """Each row as a client would send it in its first turn, by an adversary's own `key`."""
    return torch.stack([defend(defense, row.clone(), key.child("row", at), {}) for at, row in enumerate(updates)])
