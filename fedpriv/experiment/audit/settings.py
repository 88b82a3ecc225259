"""The choice of the `audit` key."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from fedpriv.privacy.guarantee import Relation
from fedpriv.results.audit import Adversary
from fedpriv.settings import NonNegative


@dataclass(frozen=True, kw_only=True)
class Canaries:
    """After training, the run is repeated many times with canaries in place of the data."""

    adversary: Literal["auto", Adversary] = "auto"  # the server, or the public where the server is trusted
    trials: Annotated[int, Field(ge=16, le=10**7)] | None = None  # 100,000, or what takes about a minute
    claim: NonNegative | None = None  # an epsilon to test in place of the accountant's
    delta: Annotated[float, Field(ge=0, lt=1)] | None = None  # of that claim; the run's, or 1e-5
    relation: Relation | None = None  # between users, for a run with no guarantee; replace-one
