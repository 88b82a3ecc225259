"""The `expect` key: bounds on a run's figures, and whether it kept them."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

BOUNDS = {"below": operator.lt, "at_most": operator.le, "above": operator.gt, "at_least": operator.ge}
EPSILONS = ("epsilon", "against.server", "against.clients", "against.public")
OF_ANY_RUN = (*EPSILONS, "delta", "noise_multiplier", "rounds", "round_seconds", "bytes_up", "bytes_down")


@dataclass(frozen=True)
class Check:
    """One expectation of one run. A figure that the run lacks meets none, and no guarantee is an infinite epsilon."""

    arm: str
    repeat: int
    metric: str
    bound: str
    limit: float
    value: float | None
    met: bool
    remark: str = ""


def check(expected: Mapping[str, float], row: Mapping[str, Any]) -> list[Check]:
    """`expected` has keys of the form METRIC.BOUND, and `row` is the run's in `results.csv`."""
    checks = []
    for key, limit in expected.items():
        metric, _, bound = key.rpartition(".")
        value, remark = row.get(metric), ""
        if metric in EPSILONS and value is None:
            value = math.inf
        elif metric in EPSILONS and row.get("vouched_by"):
            remark = "on its author's word"
        elif not isinstance(value, int | float):
            value, remark = None, _why_missing(metric, row)
        met = value is not None and BOUNDS[bound](value, limit)
        if met and row.get(f"{metric.partition('.')[0]}.non_finite") and bound in ("below", "at_most"):
            met, remark = metric.endswith(".non_finite"), "some of the attack's guesses were not finite"
        checks.append(Check(row["arm"], row["repeat"], metric, bound, limit, value, met, remark))
    return checks


def _why_missing(metric: str, row: Mapping[str, Any]) -> str:
    if metric in row:
        return "this run has no such figure"
    if f"{metric}_unresolved" in row:
        return "too few targets to resolve it"
    prefix = f"{metric.partition('.')[0]}."
    if not (known := [key.removeprefix(prefix) for key in row if key.startswith(prefix)]):
        return "that party scored nothing"
    close = get_close_matches(metric.removeprefix(prefix), known, 1, cutoff=0.5)
    return f"no such metric; did you mean {prefix}{close[0]}?" if close else f"no such metric; see {', '.join(known)}"
