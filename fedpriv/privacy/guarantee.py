"""What a run can promise, and against whom."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Literal

Placement = Literal["none", "local", "central", "distributed"]
Unit = Literal["user", "instance"]
Relation = Literal["add-remove", "zero-out", "replace-one"]


@dataclass(frozen=True)
class Against:
    """Epsilon for each adversary. None is no guarantee."""

    server: float | None = None
    clients: float | None = None  # any one of the other clients
    public: float | None = None  # whoever sees every global model


@dataclass(frozen=True)
class Guarantee:
    """For the whole run and the worst-off unit. `epsilon` bounds every adversary that the placement claims to stop."""

    placement: Placement = "none"
    unit: Unit | None = None
    relation: Relation | None = None
    epsilon: float | None = None
    delta: float | None = None
    against: Against = Against()
    replace_one_epsilon: float | None = None
    noise_multiplier: float | None = None
    clip: float | None = None
    sampling_rate: float | None = None  # with `steps`, the releases that the worst-off unit was charged for
    steps: int | None = None
    per_parameter_epsilon: float | None = None  # of one uploaded value in one turn; it bounds nothing
    vouched_by: str | None = None  # a user's own code, on whose author's word it rests: fedpriv has not proven it
    nominal_epsilon: float | None = None  # only if the run's adversaries broke the claim: what it was. It does not hold
    nominal_shares: int | None = None  # only if a release had too few shares of noise: those that the claim counted on,
    fewest_shares: int | None = None  # and the fewest that hid an honest client from the server


def epsilon_text(epsilon: float | None) -> str:
    """Rounded up, so that what is shown still holds.

    >>> [epsilon_text(each) for each in (1.99991, 2.0, 2.0001, 12345.6, None)]
    ['2', '2', '2.01', '12400', 'no guarantee']
    """
    if epsilon is None:
        return "no guarantee"
    return f"{Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(epsilon)).normalize():f}"
