"""Figures and names as text."""

import unicodedata
from collections.abc import Callable, Iterable


def printable(text: str) -> str:
    """On one line, and without the characters that XML forbids."""
    return "".join(" " if unicodedata.category(each) in ("Cc", "Cs", "Cn") else each for each in text)


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    """Only none reads as 0%, and only all as 100%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{share:.0%}" if share in (0, 1) else f"{share:.1%}"


def points(gap: float) -> str:
    """A difference between two shares."""
    return f"{100 * gap:z.1f} points"


def figure(value: float) -> str:
    """Of any magnitude, to three digits or more."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}".removesuffix(".")


def volume(size: float) -> str:
    """From bytes."""
    units = ("bytes", "kB", "MB", "GB", "TB", "PB")
    power = sum(size >= 999.5 * 1000**each for each in range(len(units) - 1))
    return f"{size / 1000**power:.3g} {units[power]}"


def decibels(value: float) -> str:
    return f"{value:.1f} dB"


def span(values: Iterable[float], text: Callable[[float], str]) -> str:
    """From the least to the greatest, or one figure where they read alike."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys([text(ordered[0]), text(ordered[-1])]))


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.1f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"
