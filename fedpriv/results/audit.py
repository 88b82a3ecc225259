"""The `audit` entry of `summary.json`."""

from dataclasses import dataclass
from typing import Literal

from fedpriv.privacy.guarantee import Relation, Unit

Adversary = Literal["server", "clients", "public"]


@dataclass(frozen=True)
class Point:
    """Of the adversary's errors: the share of true positives at one of false positives."""

    false: float
    true: float
    allowed: float


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Each bound, and the test, holds at 95% confidence on its own."""

    epsilon_claimed: float | None  # against this adversary; None if nothing is claimed
    epsilon_lower: float  # Steinke et al.'s bound, which assumes nothing
    epsilon_gaussian: float  # Nasr et al.'s, which assumes a Gaussian curve and independent trials
    gaussian_is_bound: bool  # otherwise it is only an estimate, and may exceed a true claim
    rejected: bool
    delta: float
    claimed_by: Literal["accountant", "user"]
    adversary: Adversary
    unit: Unit
    relation: Relation
    probe: str
    reach: float  # the share of the claimed sensitivity that a canary attains
    runs: int
    trials: int
    guesses: int  # behind `epsilon_lower`
    right: int
    points: tuple[Point, ...]
    seconds: float

    def columns(self) -> dict[str, object]:
        """For `results.csv`."""
        names = ("epsilon_claimed", "epsilon_lower", "epsilon_gaussian", "gaussian_is_bound", "rejected", "trials")
        return {f"audit.{name}": getattr(self, name) for name in names}
