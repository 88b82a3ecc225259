"""Defenses that change an update without noise. They carry no guarantee."""

import math
from dataclasses import dataclass

from torch import Tensor

from fedpriv.privacy.selection import keep_largest
from fedpriv.settings import Share


@dataclass(frozen=True)
class TopK:
    """Send only the largest coordinates."""

    keep: Share = 0.1

    def apply(self, updates: Tensor) -> Tensor:
        return keep_largest(updates, math.ceil(self.keep * updates.shape[1]))
