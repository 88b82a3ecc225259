"""A server that asks whether given records, or given users' records, are behind the updates that it receives."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.devices import moved
from fedpriv.attacks.limits import Limits, noise_overall
from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing import Ascent, Background, Evidence, Network, Sum, weigh
from fedpriv.behaviors.targets import attendance, check_attending, named
from fedpriv.engine import Layout
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Briefing, Dispatch, Server
from fedpriv.federation.messages import Assignment
from fedpriv.federation.optimizer import Descent, ServerOptimizer
from fedpriv.federation.views import SeenUpdate
from fedpriv.privacy.workload import Floats, Ints
from fedpriv.settings import Count, Index

_LIMIT_BYTES = 2 * 2**30


@dataclass(frozen=True, kw_only=True)
class MembershipServer(Ascent):
    """It watches `victims` (how many, from client 0 on, or a list of ids) in `rounds`, by default in all.

    With `ascent` it raises the targets' loss in the model that it sends. With `isolate` each victim gets a model that
    only its own updates move. With `unit="user"` a target is a whole client, of whose records it has `known`.
    """

    victims: Count | tuple[Index, ...] | None = None
    rounds: Count | tuple[Count, ...] | None = None
    targets: Count | None = None  # a quarter of the victims' records, or of the victims, from 100 to 1,000
    ascent: bool = False
    isolate: bool = False
    unit: Literal["record", "user"] = "record"
    known: Count = 32

    def start(self, briefing: Briefing) -> Server:
        raise UserError("server: this attack has not been given its targets. Play it through `fedpriv.run`.")


@dataclass(frozen=True, eq=False)
class BriefedServer:
    """A choice that has been told its question, and the run's public facts."""

    choice: MembershipServer
    targets: Targets
    holders: Tensor  # for each record, the client that holds it if anyone does
    weights: Floats  # of each client's update in a sum
    pulls: Floats  # for each client, the expected factor of a record's gradient in its update
    optimizer: ServerOptimizer

    def start(self, briefing: Briefing) -> "TracingServer":
        choice, victims = self.choice, self.holders.unique().tolist()
        if choice.isolate and briefing.secure:
            raise UserError(
                "server.isolate: under secure aggregation the server never sees a victim's own update, so it cannot "
                "keep a model for it. Use server.ascent=true alone, or run without secure aggregation."
            )
        size = 4 * Layout.of(briefing.prior.model).size * len(victims)
        if (choice.isolate or choice.ascent) and not briefing.secure and size > _LIMIT_BYTES:
            raise UserError(
                f"server.victims: a model for each of {len(victims)} victims would take {size / 2**30:.1f} GiB, and "
                f"the limit is {_LIMIT_BYTES / 2**30:.0f}. Choose fewer."
            )
        chosen = list(attendance(briefing.cohorts(), briefing.rounds, choice.rounds, "server.rounds"))
        if isinstance(choice.victims, tuple):
            named(chosen, victims, once=True, key="server.victims")
        check_attending(np.isin(victims, np.concatenate([cohort for _, cohort in chosen])), "server.victims")
        rounds = {round for round, cohort in chosen if np.isin(victims, cohort).any()}
        return TracingServer(self, briefing, rounds)


class TracingServer:
    """It keeps three numbers for each target, and no update."""

    def __init__(self, told: BriefedServer, briefing: Briefing, rounds: set[int]) -> None:
        self.evidence = Evidence.none(len(told.targets))
        self.turns = self.ascents = 0  # the models that it crafted, and those in which it raised a loss
        self._told, self._briefing, self._rounds = told, briefing, rounds
        self._network = Network(briefing.prior, "server")
        self._layout = Layout.of(briefing.prior.model)
        self._background: Background | None = None
        self._is_stale = True  # whether the global model has moved since that was fitted
        self._has_observed = False
        self._isolated: dict[int, Descent] = {}  # of each isolated victim's model

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        choice = self._told.choice
        victims = np.intersect1d(cohort, self._told.holders.numpy())
        if round not in self._rounds or not len(victims):
            return Dispatch()
        watched, self._is_stale = tuple(victims.tolist()), True
        if not (choice.ascent or choice.isolate):
            return Dispatch(watch=watched)
        # Under secure aggregation the cohort is one sender, so all of it gets the same model.
        senders = [cohort] if self._briefing.secure else list(victims[:, None])
        crafted = tuple(Assignment(self._craft(clients, weights), clients) for clients in senders)
        # An ascent is aimed by every victim's updates. Isolation alone shows a victim nothing but its own.
        informed = choice.ascent and self._has_observed
        return Dispatch(crafted, watched, discard=watched if choice.isolate else (), informed=informed)

    def observe(self, seen: SeenUpdate) -> None:
        told, prior, clients = self._told, self._briefing.prior, np.array(seen.clients)
        self._has_observed = True
        asked = self._held_by(clients)
        if not asked.any():  # its victims dropped out of the sum
            return
        holders = told.holders[asked].numpy()
        parts = told.weights[holders] / told.weights[clients].sum()
        holder = replace(self._briefing.recipe([int(holders[0])]), update_clip=seen.recipe.update_clip)
        total = Sum(
            update=seen.update,
            noise=noise_overall(seen.recipe),
            weights=seen.weights,
            reach=1 - 1 / seen.recipe.steps,
            holder=holder,
            pull=float(np.average(told.pulls[holders], weights=parts)),
            share=float(parts.mean()),
            limits=Limits.of(seen.update, seen.recipe),
        )
        # Victims that train near the same weights share one, as it is most of the work.
        if self._background is None or self._is_stale or told.choice.isolate:
            self._background = total.background(self._network, prior.x, prior.y, told.targets)
            self._is_stale = False
        found = weigh(self._network, self._background, total, told.targets, asked)
        self.evidence = self.evidence.then(found)
        if told.choice.isolate:
            self._isolated[seen.clients[0]].step(seen.update)

    def state_dict(self) -> dict[str, Any]:
        kept = {name: getattr(self, name) for name in ("evidence", "turns", "ascents", "_background", "_has_observed")}
        isolated = {client: (each.weights, each.state_dict()) for client, each in self._isolated.items()}
        return {"kept": kept, "isolated": isolated}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["kept"])
        self._background = moved(self._background, self._network.device)
        for client, (model, optimizer) in state["isolated"].items():
            self._isolate(client, model).load_state_dict(optimizer)

    def _isolate(self, client: int, model: Tensor) -> Descent:
        self._isolated[client] = self._told.optimizer.start(model, self._layout)
        return self._isolated[client]

    def _craft(self, clients: Ints, weights: Tensor) -> Tensor:
        told, first = self._told, int(clients[0])
        model = weights.clone()
        self.turns += 1
        if told.choice.isolate:
            if first not in self._isolated:
                self._isolate(first, model)
            model = self._isolated[first].weights
        if told.choice.ascent:
            if self._background is None:
                prior, clip = self._briefing.prior, self._briefing.recipe([first]).record_clip
                self._background = Background.of(self._network, model, prior.x, prior.y, told.targets, clip, signal=1)
            asked = self._held_by(clients)
            raised = told.choice.ascend(self._network, self._background, model, told.targets, asked, self.evidence)
            self.ascents += not raised.equal(model)
            model.copy_(raised)
        return model.clone()

    def _held_by(self, clients: Ints) -> Tensor:
        return torch.isin(self._told.holders, torch.from_numpy(clients))
