"""Sharing a part of each update (Shokri and Shmatikov 2015). On its own this guarantees nothing."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.rng import Key


@dataclass(frozen=True)
class Selection:
    """At most `count` coordinates, each cut off at `bound`: the largest if `ranked`, or else any above `threshold`."""

    count: int
    bound: float | None
    threshold: float
    ranked: bool

    @property
    def noise(self) -> float:
        """The standard deviation that it adds to each value that it sends."""
        return 0.0

    def apply(self, update: Tensor, key: Key) -> Tensor:
        """The update with zeros for what is withheld."""
        if self.ranked:
            sent = keep_largest(update, self.count)
        else:
            above = np.flatnonzero((update.abs() > self.threshold).numpy(force=True))
            chosen = key.generator().choice(above, min(self.count, len(above)), replace=False, shuffle=False)
            sent = torch.zeros_like(update)
            sent[chosen] = update[chosen]
        return sent if self.bound is None else sent.clamp(-self.bound, self.bound)


@dataclass(frozen=True)
class Sharing:
    """The clients of a round take turns in waves, and the server adds up what each wave uploads."""

    wave: int  # clients that download before any of them uploads
    shuffled: bool
    upload: Selection
    download: int  # coordinates; with fewer than all, each client keeps a model of its own
    decay: float  # of the counters that say which coordinates are updated most, after each round


def keep_largest(updates: Tensor, count: int) -> Tensor:
    """Along the last dimension."""
    if count >= updates.shape[-1]:
        return updates
    largest = updates.abs().topk(count, sorted=False).indices
    return torch.zeros_like(updates).scatter_(-1, largest, updates.gather(-1, largest))
