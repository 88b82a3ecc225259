"""Distributed DP's discrete pipeline: rotate, round, add a share of integer noise, and sum in a ring.

After Kairouz, Liu and Steinke (2021), with their discrete Gaussian or with the Skellam noise of Agarwal, Kairouz and
Liu (2021).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.work import Updates
from fedpriv.errors import UserError
from fedpriv.privacy.channel import add_up, clip_scales
from fedpriv.privacy.events import DiscreteEvent, DiscreteGaussianEvent, SkellamEvent
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.rotation import padded, rotate, unrotate
from fedpriv.privacy.shares import MAX_STD, QUICK_STD, Law, draw_share
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

_RANGE_STDS = 6  # the ring reaches this many standard deviations of a coordinate of the sum, each way
_FLOAT_SLACK = 1e-5  # well above the relative error of a norm in float32
_BLOCK = 2**20  # coordinates that go through the pipeline together, and stay in cache
_DEVICE_BLOCK = 2**26  # an accelerator is waited for once a block


@dataclass(frozen=True)
class DiscreteChannel:
    """Messages are integers in steps of `step`. Any `shares` clients' shares add up to noise of `std`."""

    dimension: int
    unit: Unit
    clip: float
    std: float
    shares: int
    bits: int
    step: float = 1.0
    law: Law = "skellam"

    def fit(self, clients: int, terms: float) -> "DiscreteChannel":
        """With a step at which the ring holds `terms` clipped vectors, and these clients' noise and rounding."""
        room = (2 ** (self.bits - 1) / _RANGE_STDS) ** 2 - clients / 4
        if room < clients:
            raise UserError(f"privacy.bits: {self.bits} bits cannot hold the sum of {clients} clients. Raise it.")
        share = self.std / math.sqrt(self.shares)
        step = math.sqrt(((terms * self.clip) ** 2 / padded(self.dimension) + clients * share**2) / room)
        # Finer steps slow the noise down. They are not worth it once rounding adds under 0.1% to the sensitivity.
        harmless = self.clip / math.sqrt(padded(self.dimension)) / (12 if self.unit == "user" else 1000)
        return replace(self, step=max(step, share / MAX_STD, min(share / QUICK_STD, harmless)))

    @property
    def sensitivity(self) -> float:
        """How far one unit can move the sum of the rounded vectors, in steps."""
        clip, root = self.clip / self.step, math.sqrt(padded(self.dimension))
        if self.unit == "instance":
            return clip + root  # two sums that differ by a record are each rounded
        return min(math.sqrt(clip**2 + root**2 / 4 + clip + root / 2), clip + root)  # Kairouz's, for beta = exp(-1/2)

    def event(self, hidden_shares: int) -> DiscreteEvent:
        terms = self._variance(hidden_shares), self.sensitivity, padded(self.dimension)
        return SkellamEvent(*terms) if self.law == "skellam" else DiscreteGaussianEvent(*terms, hidden_shares)

    @property
    def message_size(self) -> int:
        return math.ceil(self.bits * padded(self.dimension) / 8)

    def zero(self) -> Tensor:
        return torch.zeros(padded(self.dimension), dtype=torch.int64)

    def encode(self, updates: Updates, scales: Tensor, keys: Sequence[Key]) -> Tensor:
        total = self.zero().to(device := updates.losses.device)
        size = _BLOCK if total.is_cpu else _DEVICE_BLOCK
        for block in scales.nonzero()[:, 0].split(max(1, size // len(total))):
            if len(block):
                exact = rotate(updates.full(block).mul_(scales[block, None].to(device)).div_(self.step))
                generators = [keys[position].child("rounding").generator() for position in block.tolist()]
                for row in self._round(exact, generators).long():
                    total += row
        return total.cpu()

    def _round(self, exact: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
        if self.unit == "instance":
            return _round_randomly(exact, generators)
        # Aim just inside the clip, so that float error cannot keep a draw from ever passing.
        exact *= clip_scales(_norms(exact), self.clip / self.step * (1 - 4 * _FLOAT_SLACK))[:, None]
        rounded = _round_randomly(exact, generators)
        while again := (_norms(rounded) > self.sensitivity * (1 - _FLOAT_SLACK)).nonzero()[:, 0].tolist():
            rounded[again] = _round_randomly(exact[again], [generators[row] for row in again])
        return rounded

    def client_noise(self, clients: Ints, key: Key) -> Tensor:
        generator, size = key.generator(), padded(self.dimension)
        shares = (torch.from_numpy(draw_share(self.law, self._variance(1), size, generator)) for _ in clients)
        return add_up(self, shares)

    def client_variance(self, clients: Ints) -> float:
        return self._variance(len(clients)) * self.step**2 + self.rounding_variance(len(clients))

    def rounding_variance(self, senders: int) -> float:
        """The part that is there even if they withhold their shares."""
        return senders * self.step**2 / 6

    def admit(self, message: Tensor) -> Tensor:
        return message

    def decode(self, total: Tensor) -> tuple[Tensor, int]:
        # Reducing once equals reducing each message, and lets the experimenter count what wrapped.
        half = 1 << (self.bits - 1)
        residue = (total + half) % (2 * half) - half
        return unrotate(residue[None].float() * self.step, self.dimension)[0], int((residue != total).sum())

    def server_noise(self, key: Key) -> float:
        return 0.0

    def _variance(self, shares: int) -> float:
        return (self.std / self.step) ** 2 * shares / self.shares


def _round_randomly(exact: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
    """Up with a chance equal to the fractional part, to 16 bits: about all that float32 holds of it."""
    size = exact.shape[1]
    bits = np.stack([each.bit_generator.random_raw(-(-size // 4)).view(np.int16)[:size] for each in generators])
    return torch.add(exact, torch.from_numpy(bits).to(exact), alpha=2**-16).add_(0.5 + 2**-17).floor_()


def _norms(rows: Tensor) -> Tensor:
    return rows.square().sum(1).sqrt()  # `sum` adds pairwise, and so is far more accurate than `norm`
