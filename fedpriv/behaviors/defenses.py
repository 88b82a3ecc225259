"""Defenses that compress an update. They carry no guarantee."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fedpriv.federation.defense import Defense
from fedpriv.federation.messages import size_of
from fedpriv.privacy.selection import keep_largest
from fedpriv.rng import Key
from fedpriv.settings import Count, Share

_SOFTNESS = 0.3  # of the smooth sign, against a block's mean size


@dataclass(frozen=True)
class TopK(Defense):
    """Pruning: send only the largest coordinates."""

    keep: Share = 0.1

    def transform(self, update: Tensor, key: Key, memory: dict[str, Tensor]) -> Tensor:
        return keep_largest(update, math.ceil(self.keep * len(update)))

    def size(self, dimension: int) -> int:
        return size_of(math.ceil(self.keep * dimension), dimension)

    @property
    def largest_share(self) -> float:
        return self.keep


@dataclass(frozen=True)
class Quantize(Defense):
    """Send `bits` for each coordinate, and a scale for each `block` of them.

    From 2 bits on, a value is rounded at random to one of two neighboring levels, without bias, as in QSGD (Alistarh et
    al. 2017). One bit is the sign, times the block's mean size.
    """

    bits: Annotated[int, Field(ge=1, le=16)] = 4
    block: Count = 512

    def transform(self, update: Tensor, key: Key, memory: dict[str, Tensor]) -> Tensor:
        chance = torch.from_numpy(key.generator().random(len(update), "float32")).to(update)
        if self.bits == 1:  # one bit has no room for zero, so a coin gives that its sign
            return self._mean_sizes(update).copysign(torch.where(update == 0, chance - 0.5, update))
        top = 2 ** (self.bits - 1) - 1
        step = self._spread(self._sizes(update).amax(1) / top, len(update))
        return torch.where(step == 0, 0, (update / step + chance).floor().clamp(-top, top) * step)

    def surrogate(self, update: Tensor) -> Tensor | None:
        if self.bits > 1:
            return None
        sizes = self._mean_sizes(update)
        return sizes * torch.tanh(update / (_SOFTNESS * sizes + 1e-12))

    def size(self, dimension: int) -> int:
        return math.ceil(dimension * self.bits / 8) + 4 * math.ceil(dimension / self.block)

    def _sizes(self, update: Tensor) -> Tensor:
        block = min(self.block, len(update))
        return functional.pad(update.abs(), (0, -len(update) % block)).view(-1, block)

    def _mean_sizes(self, update: Tensor) -> Tensor:
        return self._spread(self._sizes(update).sum(1) / self._sizes(torch.ones_like(update)).sum(1), len(update))

    def _spread(self, scales: Tensor, length: int) -> Tensor:
        return scales[:, None].expand(-1, min(self.block, length)).flatten()[:length]
