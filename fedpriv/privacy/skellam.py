"""Distributed DP's discrete pipeline: rotate, round, add a share of Skellam noise, and sum in a ring.

After Kairouz, Liu and Steinke (2021), with the noise of Agarwal, Kairouz and Liu (2021).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine.work import Updates
from fedpriv.errors import UserError
from fedpriv.privacy.channel import clip_scales
from fedpriv.privacy.events import SkellamEvent
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.rotation import padded, rotate, unrotate
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

_RANGE_STDS = 6  # the ring reaches this many standard deviations of a coordinate of the sum, each way
_MAX_NOISE_STEPS = 2**18  # NumPy's Poisson sampler loses accuracy at means far above the square of this
_FLOAT_SLACK = 1e-5  # well above the relative error of a norm in float32
_BLOCK = 2**18  # coordinates that go through the pipeline together, and stay in cache


@dataclass(frozen=True)
class SkellamChannel:
    """Messages are integers in steps of `step`. The `shares` of a full cohort add up to noise of `std`."""

    dimension: int
    unit: Unit
    clip: float
    std: float
    shares: int
    bits: int
    step: float

    @staticmethod
    def fit(
        dimension: int, unit: Unit, clip: float, std: float, shares: int, bits: int, terms: float
    ) -> "SkellamChannel":
        """With the finest step at which a sum of `terms` clipped vectors, noise and rounding fits the ring."""
        room = (2 ** (bits - 1) / _RANGE_STDS) ** 2 - shares / 4
        if room < shares:
            raise UserError(f"privacy.bits: {bits} bits cannot hold the sum of {shares} clients. Raise it.")
        step = math.sqrt(((terms * clip) ** 2 / padded(dimension) + std**2) / room)
        return SkellamChannel(dimension, unit, clip, std, shares, bits, max(step, std / _MAX_NOISE_STEPS))

    @property
    def sensitivity(self) -> float:
        """How far one unit can move the sum of the rounded vectors, in steps."""
        clip, root = self.clip / self.step, math.sqrt(padded(self.dimension))
        if self.unit == "instance":
            return clip + root  # two sums that differ by a record are each rounded
        return min(math.sqrt(clip**2 + root**2 / 4 + clip + root / 2), clip + root)  # Kairouz's, for beta = exp(-1/2)

    def event(self, hidden_shares: int) -> SkellamEvent:
        return SkellamEvent(self._variance(hidden_shares), self.sensitivity, padded(self.dimension))

    @property
    def message_size(self) -> int:
        return math.ceil(self.bits * padded(self.dimension) / 8)

    def zero(self) -> Tensor:
        return torch.zeros(padded(self.dimension), dtype=torch.int64)

    def encode(self, updates: Updates, scales: Tensor, keys: Sequence[Key]) -> Tensor:
        total = self.zero()
        for block in scales.nonzero()[:, 0].split(max(1, _BLOCK // len(total))):
            if len(block):
                exact = rotate(updates.full(block).mul_(scales[block, None]).div_(self.step))
                generators = [keys[position].child("rounding").generator() for position in block.tolist()]
                total += self._round(exact, generators).long().sum(0)
        return total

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
        # Skellam variables add up to a Skellam variable, so one draw is exact for any number of shares.
        draws = key.generator().poisson(self._variance(len(clients)) / 2, (2, padded(self.dimension)))
        return torch.from_numpy(draws[0] - draws[1])

    def client_variance(self, clients: Ints) -> float:
        return (self._variance(len(clients)) + len(clients) / 6) * self.step**2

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
    """Up with a chance equal to the fractional part, so without bias."""
    uniform = np.empty(exact.shape, np.float32)
    for generator, row in zip(generators, uniform, strict=True):
        generator.random(dtype=np.float32, out=row)
    return torch.from_numpy(uniform).add_(exact).floor_()


def _norms(rows: Tensor) -> Tensor:
    return rows.square().sum(1).sqrt()  # `sum` adds pairwise, and so is far more accurate than `norm`
