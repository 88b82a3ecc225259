"""How bounded updates become one noisy sum."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import torch
from torch import Tensor

from fedpriv.engine.work import Updates
from fedpriv.privacy.workload import Floats, Ints
from fedpriv.rng import Key


class Channel(Protocol):
    """Messages add up: a client sends `encode` plus `client_noise`, and the server decodes their sum."""

    @property
    def message_size(self) -> int:
        """In bytes."""

    def zero(self) -> Tensor:
        """The sum of no messages."""

    def encode(self, updates: Updates, scales: Tensor, keys: Sequence[Key]) -> Tensor:
        """The sum of these clients' messages, before noise. It and the scales are on the host."""

    def client_noise(self, clients: Ints, key: Key) -> Tensor | float:
        """One draw with the law of the sum of these clients' noises."""

    def client_variance(self, clients: Ints) -> float:
        """What these clients add to the variance of each decoded coordinate."""

    def admit(self, message: Tensor) -> Tensor:
        """What the server counts of a message that it can read on its own."""

    def decode(self, total: Tensor) -> tuple[Tensor, int]:
        """The weighted sum of the updates as the server learns it, and how many coordinates wrapped around."""

    def server_noise(self, key: Key) -> Tensor | float:
        """What the server adds to the decoded sum."""


class Summable(Protocol):
    def zero(self) -> Tensor: ...


def add_up(channel: Summable, messages: Iterable[Tensor]) -> Tensor:
    """In place, into the first. Usually there is only one, and every pass over it shows in a fast round."""
    remaining = iter(messages)
    first = next(remaining, None)
    return channel.zero() if first is None else reduce(Tensor.add_, remaining, first)


def clip_scales(norms: Tensor, clip: float | None) -> Tensor:
    """The factors that bring these norms within the clip. Zero for a norm that is not finite."""
    scales = torch.ones_like(norms) if clip is None else (clip / norms).clamp(max=1)
    # A subnormal factor has too few digits to be trusted.
    return torch.where(norms.isfinite() & (scales >= torch.finfo(scales.dtype).tiny), scales, 0)


@dataclass(frozen=True, eq=False)
class GaussianChannel:
    """Real-valued messages, with Gaussian noise from the clients, from the server, or from nobody."""

    dimension: int
    client_stds: Floats | None = None
    server_std: float = 0.0
    server_clip: float | None = None

    @property
    def message_size(self) -> int:
        return 4 * self.dimension

    def zero(self) -> Tensor:
        return torch.zeros(self.dimension)

    def encode(self, updates: Updates, scales: Tensor, keys: Sequence[Key]) -> Tensor:
        return updates.weighted_sum(scales.to(updates.losses.device)).cpu()

    def client_noise(self, clients: Ints, key: Key) -> Tensor | float:
        variance = self.client_variance(clients)
        return self._normal(math.sqrt(variance), key) if variance else 0.0

    def client_variance(self, clients: Ints) -> float:
        return 0.0 if self.client_stds is None else float((self.client_stds[clients] ** 2).sum())

    def admit(self, message: Tensor) -> Tensor:
        if self.server_clip is None:
            return message
        scale = float(clip_scales(message.double().norm(), self.server_clip))
        return message * scale if scale else self.zero()

    def decode(self, total: Tensor) -> tuple[Tensor, int]:
        return total, 0

    def server_noise(self, key: Key) -> Tensor | float:
        return self._normal(self.server_std, key) if self.server_std else 0.0

    def _normal(self, std: float, key: Key) -> Tensor:
        """In float64, to be rounded once, after it is added.

        Scaled float32 draws miss some floats, so the last bits of a sum would show whether its other term was zero.
        """
        return torch.from_numpy(key.generator().standard_normal(self.dimension)).mul_(std)
