"""Base classes for a user's own parties. Each method has an honest default, so a script writes only what differs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeVar

from torch import Tensor, nn

from fedpriv.federation.behavior import Briefing, ClientBriefing, Dispatch, Observer, Turn
from fedpriv.federation.views import Prior, SeenUpdate
from fedpriv.privacy.workload import Ints
from fedpriv.settings import Count, Probability


@dataclass(frozen=True, eq=False)
class Ending:
    """What a party has after the last round. If it has a method `metrics(ending)`, those numbers join the summary."""

    model: nn.Module  # its own copy of the released one, in evaluation mode
    prior: Prior
    memories: Mapping[int, Mapping[str, Tensor]]  # of its own clients


B = TypeVar("B")


class _Script(Generic[B]):
    briefing: B

    def start(self, briefing: B) -> Self:
        """A copy that knows its `briefing`, so that no state passes between arms or repeats."""
        running = copy.deepcopy(self)
        object.__setattr__(running, "briefing", briefing)  # it may be a frozen dataclass
        return running


class ScriptedClient(_Script[ClientBriefing]):
    def plays(self, clients: Ints) -> Ints:
        return clients

    def act(self, turn: Turn) -> Tensor | None:
        """The update to send, or None for the honest one."""
        return None


class ScriptedServer(_Script[Briefing]):
    """It voids a central guarantee, unless it is `passive`: then it may only watch, and is held to that."""

    passive: ClassVar[bool] = False

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        return Dispatch()

    def observe(self, seen: SeenUpdate) -> None:
        """Receive an update that `dispatch` asked to watch."""


@dataclass(frozen=True, kw_only=True)
class MembershipAttack(Observer, ABC):
    """It is asked about `targets` records, by default a quarter. It calls the half with the higher scores members."""

    targets: Count | None = None
    fpr: Probability | None = None

    @abstractmethod
    def score(self, model: nn.Module, x: Tensor, y: Tensor, prior: Prior) -> Tensor:
        """A number for each record, which is higher for those that the released model seems to have trained on."""
