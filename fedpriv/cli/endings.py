"""How a sweep's jobs end. One job's failure stops no other, and all are reported together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedpriv.errors import RunError, UserError

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Failure:
    message: str
    is_mistake: bool  # the user's


def attempt(job: int, call: Callable[[], _Result]) -> _Result | Failure:
    try:
        return call()
    except (UserError, RunError) as error:
        return Failure(f"Job {job}: {error}", isinstance(error, UserError))


def results_of(endings: Sequence[_Result | Failure]) -> list[_Result]:
    if failures := [each for each in endings if isinstance(each, Failure)]:
        raise (UserError if failures[0].is_mistake else RunError)("\n".join(each.message for each in failures))
    return [each for each in endings if not isinstance(each, Failure)]
