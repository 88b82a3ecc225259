"""Reading the `expect` key, and refusing before round 1 what a run could never be checked against."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog, choices
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.layers import Layer
from fedpriv.results.expectations import BOUNDS, OF_ANY_RUN
from fedpriv.space import Space

_LIMIT = Annotated[float, Field(allow_inf_nan=False)]


def read_expectations(layers: Sequence[Layer]) -> dict[str, float]:
    """By keys of the form METRIC.BOUND. A null removes what earlier layers expected under its key."""
    expected: dict[str, float] = {}
    for layer in layers:
        given = {key: value for key, value in layer.settings.items() if key.partition(".")[0] == "expect"}
        layer.taken |= given.keys()
        for key in (key for key, value in given.items() if value is None):
            expected = {old: limit for old, limit in expected.items() if not f"{old}.".startswith(f"{key}.")}
        expected |= {key: _limit(key, value) for key, value in given.items() if value is not None}
    return {key.removeprefix("expect."): limit for key, limit in expected.items()}


def _limit(key: str, value: object) -> float:
    if key.count(".") < 2 or key.rpartition(".")[2] not in BOUNDS:
        raise UserError(
            f"{key}: an expectation names a metric and then a bound, as in expect.epsilon.at_most=4. "
            f"The bounds are {', '.join(BOUNDS)}."
        )
    if isinstance(value, str) and (percent := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", value)):
        return float(f"{percent[1]}e-2")
    limit: float = choices.checked(key, _LIMIT, value)
    return limit


def check_expectations(config: Config, space: Space, attacks: Sequence[str]) -> None:
    """An attack's own metrics are known only once it is scored. A wrong one then counts as not met."""
    known = [*OF_ANY_RUN, *(("r2", "rmse") if space.is_regression else ("accuracy",))]
    owners = [*attacks, *["audit"] * (config.audit is not None)]
    for key in config.expect:
        metric = key.rpartition(".")[0]
        owner, _, name = metric.partition(".")
        if metric not in known and not (name and owner in owners):
            options = [*known, *(f"{each}.{name or metric}" for each in owners)]
            raise UserError(f"expect.{key}: this run has no figure {metric}. {catalog.suggest(metric, options)}")
