"""A client's share of discrete noise. It is drawn for every coordinate of every client, so from tables."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from fedpriv.privacy.workload import Floats, Ints

Law = Literal["skellam", "discrete_gaussian"]

MAX_STD = 26_000  # its table takes 4 MiB
QUICK_STD = 700  # up to here, 16 bits settle at least 96 draws in 100
_SLOTS = 2**16
_BITS = 62
_BLOCK = 2**14  # draws whose temporaries stay in cache


def draw_share(law: Law, variance: float, size: int, generator: np.random.Generator) -> Ints:
    """For the discrete Gaussian, `variance` is sigma squared, which the true variance approaches from below."""
    if variance < 1e-12:
        return np.zeros(size, np.int64)
    return _table(law, variance).draw(size, generator)


def probabilities(law: Law, variance: float) -> Floats:
    """Of the integers from -n/2 on, for a power of two n. They reach at least ten standard deviations each way."""
    size = 1 << math.ceil(math.log2(20 * math.sqrt(variance) + 64))
    if law == "discrete_gaussian":
        weights = np.exp(-((np.arange(size) - size // 2) ** 2) / (2 * variance))
    else:  # from its characteristic function, since Bessel functions overflow at these variances
        spectrum = np.exp(-2 * variance * np.sin(np.pi * np.fft.rfftfreq(size)) ** 2)
        weights = np.fft.fftshift(np.fft.irfft(spectrum)).clip(min=0)
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True, eq=False)
class AliasTable:
    """Walker's method. A draw's low bits pick an entry, and its high bits that entry's own index or its alias.

    Each entry packs the threshold for that choice above the alias, so a draw costs one look-up.
    SciPy's alias sampler takes up to eight times as long.
    """

    entries: Ints

    @staticmethod
    def of(chances: Floats) -> "AliasTable":
        """For a power of two of outcomes. Integer arithmetic keeps each chance to within 2^-62, but for the mode's."""
        size = len(chances)
        masses, full = np.rint(chances * 2**_BITS).astype(np.int64), 2**_BITS // size
        masses[masses.argmax()] += 2**_BITS - masses.sum()
        light, heavy = np.flatnonzero(masses < full), np.flatnonzero(masses >= full)
        lacking, spare = np.append(0, np.cumsum(full - masses[light])), np.cumsum(masses[heavy] - full)
        # The heavy fill up the light in turn. One that gives too much is filled up by the next.
        aliases = np.empty(size, np.int64)
        aliases[light] = heavy[np.searchsorted(spare, lacking[:-1], side="right")]
        aliases[heavy] = np.roll(heavy, -1)
        masses[heavy] = full - (lacking[np.searchsorted(lacking, spare)] - spare)
        return AliasTable(masses * size + aliases)

    def draw(self, size: int, generator: np.random.Generator) -> Ints:
        draws, low = np.empty(size, np.int64), len(self.entries) - 1
        for start in range(0, size, _BLOCK):
            block = generator.bit_generator.random_raw(min(_BLOCK, size - start)).view(np.int64)
            block &= 2**_BITS - 1
            entries = self.entries.take(block & low)
            keeps = ((block | low) - entries) >> 63  # all ones or all zeros: `where` would branch at random
            block ^= entries
            block &= keeps
            block ^= entries
            np.bitwise_and(block, low, out=draws[start : start + _BLOCK])
        return draws


@dataclass(frozen=True, eq=False)
class SlotTable:
    """Each outcome fills as many slots as its chance pays for. A draw that hits an empty slot goes on to the `rest`."""

    slots: Ints
    filled: int
    rest: AliasTable

    @staticmethod
    def of(chances: Floats) -> "SlotTable":
        """Of the integers from -n/2 on."""
        counts = np.floor(chances * (_SLOTS - 1)).astype(np.int64)  # so that one slot stays empty
        counts *= 4 * counts.sum() > 3 * _SLOTS  # or they would only slow a draw down
        outcomes, left = np.repeat(np.arange(len(chances)) - len(chances) // 2, counts), chances * _SLOTS - counts
        return SlotTable(np.pad(outcomes, (0, _SLOTS - len(outcomes))), len(outcomes), AliasTable.of(left / left.sum()))

    def draw(self, size: int, generator: np.random.Generator) -> Ints:
        middle = len(self.rest.entries) // 2
        if not self.filled:
            return self.rest.draw(size, generator) - middle
        hits = generator.bit_generator.random_raw(-(-size // 4)).view(np.uint16)[:size]
        draws, empty = self.slots.take(hits), np.flatnonzero(hits >= self.filled)
        draws[empty] = self.rest.draw(len(empty), generator) - middle
        return draws


@lru_cache(maxsize=4)
def _table(law: Law, variance: float) -> SlotTable:
    return SlotTable.of(probabilities(law, variance))
