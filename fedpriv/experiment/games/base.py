"""The experimenter's side of an attack: it poses the adversary a question, and scores the answer against the truth."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedpriv.data import Holdings, Records
from fedpriv.errors import UserError
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.staging.cast import members_of
from fedpriv.federation.behavior import Server
from fedpriv.federation.messages import nobody
from fedpriv.federation.node import Node
from fedpriv.federation.views import CPU, Prior
from fedpriv.foreign import is_own
from fedpriv.models import Loss, loss_for
from fedpriv.privacy.guarantee import Guarantee
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.space import Space


@dataclass(frozen=True, eq=False)
class Stage:
    """The federation before round 1. A game may take rows out of `holdings`; the plan keeps the declared sizes."""

    config: Config
    plan: Plan
    model: nn.Module  # with the initial weights
    space: Space
    train: Records
    holdings: Holdings
    auxiliary: Callable[[], Records]  # found only if asked for, since a data set may have none
    reserved: Ints  # rows that an earlier game asks about: a later one leaves them where they are
    settled: bool = False  # training is over, so nothing can change
    isolated: tuple[int, ...] = ()  # clients that the server cuts off from the global model, in some rounds or all
    players: Ints = field(default_factory=nobody)  # the clients of the party whose game is being posed
    device: torch.device = CPU  # for heavy work; everything here is on the host

    @property
    def loss(self) -> Loss:
        return loss_for(self.space, self.config.loss)

    @property
    def owners(self) -> Ints:
        """The client of each of `holdings.rows`."""
        return np.arange(self.holdings.clients).repeat(self.holdings.sizes)

    def without(self, gone: Ints) -> "Stage":
        """With these rows taken from their clients."""
        rows, offsets = self.holdings.rows, self.holdings.offsets
        kept = ~np.isin(rows, gone)
        return replace(self, holdings=Holdings(rows[kept], np.append(0, kept.cumsum())[offsets]))

    def shared_rows(self) -> Ints:
        """The rows that may count as members of the global model: those of clients that are never isolated."""
        return self.holdings.rows[~np.isin(self.owners, self.isolated)]

    def check_not_isolated(self, attackers: Iterable[int]) -> None:
        if both := set(attackers).intersection(self.isolated):
            raise UserError(
                f"server.isolate: client {min(both)} is an attacker too, and would not see the global model that it "
                "attacks. List other clients in server.victims, or run the two attacks in separate arms."
            )

    def prior(self) -> Prior:
        """A copy for one adversary. Our own never write to its records, which all parties and arms would share."""
        auxiliary = self.auxiliary()
        if any(is_own(member.choice) for member in members_of(self.config)):
            auxiliary = Records(auxiliary.x.clone(), auxiliary.y.clone())
        model = copy.deepcopy(self.model)
        return Prior(model, self.space, auxiliary.x, auxiliary.y, self.loss, self.config.defense, self.device)


@dataclass(frozen=True, eq=False)
class Outcome:
    """The federation after the last round."""

    model: nn.Module  # the released one, in evaluation mode
    guarantee: Guarantee
    node: Node
    server: Server
    memories: Mapping[int, Mapping[str, Tensor]]  # what each adversarial client remembers


@dataclass(frozen=True, eq=False)
class Finding:
    """One attack's entry in `summary.json`, and its file under `attacks/`."""

    metrics: dict[str, float]
    arrays: dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Game:
    stage: Stage
    player: Any  # the choice that plays the rounds, now told its question, and never the answer
    score: Callable[[Outcome], dict[str, Finding]] = lambda outcome: {}


@singledispatch
def pose(choice: object, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    """The game for a server, client or observer. Whatever makes it impossible is refused here, before training.

    The experimenter draws from `secret`, and the adversary from `own`. A choice with no game is played and not scored.
    """
    return Game(stage, choice)
