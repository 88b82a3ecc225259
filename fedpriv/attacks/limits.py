"""What a selective upload shows of the update behind it: a range for each coordinate.

A zero is no measurement, and a value at the bound only says "at least this". Taken as they stand, both would mislead.
"""

import math
from dataclasses import dataclass

import torch
from scipy import special
from torch import Tensor

from fedpriv.federation.views import Recipe


@dataclass(frozen=True, eq=False)
class Limits:
    """The two are equal where a value was sent as it was. Noise comes on top.

    Where the largest values were chosen and all of them cut off, only their order shows. The limits then hold for the
    multiple of the update in which the least of them just reaches the bound.
    """

    low: Tensor
    high: Tensor

    @staticmethod
    def of(update: Tensor, recipe: Recipe) -> "Limits | None":
        """None if every coordinate stands for itself."""
        sizes = update.abs()
        withheld = (sizes == 0) & (recipe.keep < 1 or not recipe.ranked)
        # By the largest size and not by the bound itself, which a later clip or a mean may have scaled down.
        cut = (sizes >= sizes.max() * (1 - 1e-6)) & (recipe.bound is not None)
        cut &= cut.sum() > 1
        if not sizes.any() or not (withheld.any() or cut.any()):
            return None
        slack = torch.where(withheld, _most_withheld(sizes, recipe), 0.0)
        low, high = update - slack, update + slack
        return Limits(low.masked_fill(cut & (update < 0), -math.inf), high.masked_fill(cut & (update > 0), math.inf))

    @property
    def shows_order_alone(self) -> bool:
        return bool((self.low < self.high).all() and (self.low.isfinite() | self.high.isfinite()).all())

    def __truediv__(self, divisor: float) -> "Limits":
        return Limits(self.low / divisor, self.high / divisor)


def is_selective(recipe: Recipe) -> bool:
    """Whether clients withhold values or cut them off."""
    return recipe.keep < 1 or not recipe.ranked or recipe.bound is not None


def noise_when_sent(recipe: Recipe) -> float:
    """The standard deviation of the noise on a value that was sent, which the bound cuts off too."""
    return min(recipe.noise, recipe.bound or math.inf) if recipe.sparse else recipe.noise


def noise_overall(recipe: Recipe) -> float:
    """Its root mean square over all coordinates. A selection that follows the noise leaves only some, the largest."""
    if not recipe.sparse:
        return recipe.noise
    edge = -float(special.ndtri(recipe.keep / 2)) if recipe.ranked else 0.0
    tail = 2 * edge * math.exp(-(edge**2) / 2) / math.sqrt(2 * math.pi)
    return min(recipe.noise * math.sqrt(recipe.keep + tail), (recipe.bound or math.inf) * math.sqrt(recipe.keep))


def _most_withheld(sizes: Tensor, recipe: Recipe) -> float:
    sent = sizes[sizes > 0]
    had_room = len(sent) < int(recipe.keep * len(sizes)) and not recipe.noise
    if not (had_room or recipe.ranked):
        return math.inf
    # In a sum, values may cancel, and each of its clients has withheld something.
    return float(sent.min() if recipe.sparse or had_room else sent.median())
