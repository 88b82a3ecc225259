"""Real-valued messages as integers, since masks cancel exactly only in a ring."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class FixedPoint:
    """Values are cut off at `reach` and rounded toward zero. Neither lengthens a vector, so a clip still holds."""

    bits: ClassVar[int] = 64

    reach: float
    step: float

    @staticmethod
    def fit(reach: float, clients: int) -> "FixedPoint":
        """So that no sum of so many clients can wrap. In powers of two, by which floats scale exactly."""
        exponent = math.ceil(math.log2(reach))
        return FixedPoint(2.0**exponent, 2.0 ** (exponent + int(clients).bit_length() - (FixedPoint.bits - 1)))

    def encode(self, message: Tensor) -> tuple[Tensor, int]:
        """Also how many coordinates were cut off. It may change `message`."""
        low, high = torch.aminmax(message)
        saturated = int((message.abs() > self.reach).sum()) if max(-float(low), float(high)) > self.reach else 0
        return message.clamp_(-self.reach, self.reach).div_(self.step).long(), saturated

    def decode(self, total: Tensor) -> Tensor:
        return total.float().mul_(self.step)
