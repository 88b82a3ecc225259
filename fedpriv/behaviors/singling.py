"""Servers that get their victims' updates out of a secure sum. Either wraps any server that watches some clients."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedpriv.attacks.dead_model import DeadModel
from fedpriv.behaviors.honest import HonestServer
from fedpriv.behaviors.properties import PropertyInference
from fedpriv.behaviors.thieves import Thief
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Dispatch, Server
from fedpriv.federation.messages import Assignment
from fedpriv.federation.threat import Threat
from fedpriv.federation.views import Prior, SeenUpdate
from fedpriv.privacy.workload import Ints


def single_out(choice: object, server: Server, threat: Threat, prior: Prior) -> Server:
    """The running `server` of this `choice`, with the trick that the threat gives it."""
    if threat.server == "none":
        return server
    watches_all = not isinstance(choice, Thief) and getattr(choice, "victims", ()) is None
    if watches_all or isinstance(choice, HonestServer | PropertyInference):
        raise UserError(
            f"threat.server: {threat.server} needs a server that picks victims out of a cohort. "
            "Use a thief such as server=imprint, or server=membership with server.victims."
        )
    return Sybils(server) if threat.server == "sybils" else DeadModels(server, DeadModel.of(prior))


@dataclass(frozen=True, eq=False)
class Sybils:
    """It gives every other seat to a device of its own (Boenisch et al. 2023). Only the victims' noise is left."""

    server: Server

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        wish = self.server.dispatch(round, cohort, weights)
        others = _others(cohort, wish)
        return replace(wish, sybils=others, discard=wish.watch) if others else wish

    def observe(self, seen: SeenUpdate) -> None:
        self.server.observe(seen)


@dataclass(frozen=True, eq=False)
class DeadModels:
    """It sends everyone else weights that give no update. Their noise still arrives."""

    server: Server
    dead: DeadModel

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        wish = self.server.dispatch(round, cohort, weights)
        if not (others := _others(cohort, wish)):
            return wish
        crafted = Assignment(self.dead.weights, np.array(others)), *wish.crafted
        return replace(wish, crafted=crafted, muted=others, discard=wish.watch)

    def observe(self, seen: SeenUpdate) -> None:
        self.server.observe(replace(seen, update=self.dead.clean(seen)))


def _others(cohort: Ints, wish: Dispatch) -> tuple[int, ...]:
    """Nobody, in a round without a victim."""
    return tuple(np.setdiff1d(cohort, wish.watch).tolist()) if np.isin(cohort, wish.watch).any() else ()
