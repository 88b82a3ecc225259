"""A client's share of discrete noise. Either law is drawn from a table, by Walker's alias method."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from fedpriv.privacy.workload import Floats, Ints

Law = Literal["skellam", "discrete_gaussian"]

MAX_STD = 26_000  # its table takes 4 MiB
_BITS = 62
_BLOCK = 2**14  # draws whose temporaries stay in cache


def draw_share(law: Law, variance: float, size: int, generator: np.random.Generator) -> Ints:
    """For the discrete Gaussian, `variance` is sigma squared, which the true variance approaches from below."""
    if variance < 1e-12:
        return np.zeros(size, np.int64)
    table = _table(law, variance)
    return table.draw(size, generator, first=-len(table.entries) // 2)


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
    """A draw's low bits pick an entry. Its high bits then choose between the entry's own index and its alias.

    Each entry packs the threshold for that choice above the alias, so a draw costs one look-up. SciPy's alias sampler
    takes two to eight times as long, and this is drawn for every coordinate of every client.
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

    def draw(self, size: int, generator: np.random.Generator, first: int = 0) -> Ints:
        """Outcomes are counted from `first`."""
        draws, low = np.empty(size, np.int64), len(self.entries) - 1
        for start in range(0, size, _BLOCK):
            block = generator.bit_generator.random_raw(min(_BLOCK, size - start)).view(np.int64)
            block &= 2**_BITS - 1
            entries = self.entries.take(block & low)
            keeps = ((block | low) - entries) >> 63  # all ones or all zeros: `where` would branch at random
            block ^= entries
            block &= keeps
            block ^= entries
            block &= low
            np.add(block, first, out=draws[start : start + _BLOCK])
        return draws


@lru_cache(maxsize=4)
def _table(law: Law, variance: float) -> AliasTable:
    return AliasTable.of(probabilities(law, variance))
