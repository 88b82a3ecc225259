"""The `parties` key: any number of named servers, groups of clients and observers, each with its who and when."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from fedpriv.federation.behavior import ClientChoice, Observer, ServerChoice
from fedpriv.settings import Count, Index, Share

ROLES = ("server", "client", "observer")  # in the order in which their games are posed
WHO, WHEN = ("count", "share", "ids"), ("first_round", "last_round")


@dataclass(frozen=True, kw_only=True)
class Party:
    """One of `server`, `client` and `observer`. Outside its rounds it is honest.

    Clients are given by `count`, `share` or `ids`. Failing those it is the behavior's own `count`, or else every client
    that no other party has.
    """

    server: ServerChoice | None = None
    client: ClientChoice | None = None
    observer: Observer | None = None
    count: Count | None = None
    share: Share | None = None
    ids: Annotated[tuple[Index, ...], Field(min_length=1)] | None = None
    first_round: Count | None = None
    last_round: Count | None = None

    @property
    def role(self) -> str:
        return next(role for role in ROLES if getattr(self, role) is not None)

    @property
    def choice(self) -> Any:
        return getattr(self, self.role)
