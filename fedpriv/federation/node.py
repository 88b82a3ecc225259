"""The clients' side of a round. One node hosts a shard of them, and trains them together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedpriv.data import Holdings, Records
from fedpriv.engine import Engine, Group, Updates
from fedpriv.engine.work import Seat
from fedpriv.federation.behavior import Client
from fedpriv.federation.defense import Defense
from fedpriv.federation.masking import mask
from fedpriv.federation.messages import Assignment, Diagnostics, Order, Reply, nobody
from fedpriv.federation.shift import Memory, Shift
from fedpriv.federation.threat import Threat
from fedpriv.federation.views import CPU
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.secagg import Host, Stage


@dataclass(frozen=True, eq=False)
class Node:
    """Every stream derives from the round and the client, so a run does not depend on how it is sharded."""

    records: Records
    holdings: Holdings
    plan: Plan
    engine: Engine
    behavior: Client
    defense: Defense | None
    key: Key
    threat: Threat = field(default_factory=Threat)
    bind_masks: bool = False
    dropout_key: Key | None = None  # in place of `key`, for a run that must lose the same clients as another
    device: torch.device = CPU  # the engine's

    def train(self, weights: Tensor, groups: Sequence[Group], records: Records | None = None) -> Iterator[Updates]:
        """The groups' updates, on the device. They train on the node's own records, unless others are given."""
        x, y = self._resident if records is None else (records.x.to(self.device), records.y.to(self.device))
        return self.engine.train(weights.to(self.device), x, y, groups, self.plan.rule)

    @cached_property
    def _resident(self) -> tuple[Tensor, Tensor]:
        return self.records.x.to(self.device), self.records.y.to(self.device)

    def group(self, round: int, client: int) -> Group:
        key = self.key.child("turn", round, client)
        return self.plan.group(client, self.holdings.rows_of(client), key, Seat(round, client, self._run))

    @cached_property
    def _run(self) -> Key:
        return self.key.child("run")

    def remembering(self, clients: Ints) -> Ints:
        """Those that may keep something from turn to turn."""
        return clients if self.plan.work.has_own_models or self.defense is not None else self.behavior.plays(clients)

    def work(self, node: int, order: Order, memory: Memory, host: Host | None = None) -> Reply:
        """Under the masking protocol, `host` keeps the clients' secrets from one stage to the next."""
        request, host = order.request, host or Host()
        if request is not None and request.stage != Stage.UPDATE:
            present = self._staying(np.array(list(request.mail), np.int64), request.stage, order)
            mail = host.answer(replace(request, mail={client: request.mail[client] for client in present.tolist()}))
            return Reply(node, torch.empty(0), {}, Diagnostics(), mail=mail)

        present = willing = self._staying(order.clients, Stage.UPDATE, order)
        if request is None:
            reply = self._train(node, order, present, memory, silent=nobody())
        else:
            # Masks add up like the messages, so the shard's sum of masked vectors is the one sum plus the other.
            masks, present = mask(self.plan, order, willing, host, self.bind_masks)
            reply = masks.cover(self._train(node, order, willing, memory, silent=np.setdiff1d(willing, present)))
        reply.diagnostics.events["dropouts"] = len(order.clients) - len(willing)
        leaving = len(present) - len(self._staying(present, Stage.UNMASKING, order))
        return replace(reply, absent=np.setdiff1d(order.clients, present, assume_unique=True), leaving=leaving)

    def _staying(self, clients: Ints, stage: Stage, order: Order) -> Ints:
        if not self.threat.dropouts:
            return clients
        staying = self.threat.staying(clients, stage, (self.dropout_key or self.key).child("dropouts", order.round))
        return np.union1d(staying, np.intersect1d(clients, order.sybils))

    def _train(self, node: int, order: Order, present: Ints, memory: Memory, silent: Ints) -> Reply:
        """The `silent` have no masks to send under. They still train, so that they remember what they would have."""
        shift, apart = Shift(self, order, memory), dict[int, Tensor]()

        def among(clients: Ints) -> Iterator[Assignment]:
            parts = (replace(each, clients=each.clients[np.isin(each.clients, clients)]) for each in order.assignments)
            return (part for part in parts if len(part.clients))

        def summed(clients: Ints) -> Iterator[Tensor]:
            for client, message in (each for part in among(clients) for each in self._messages(shift, part)):
                if client is not None and client in order.apart:
                    apart[client] = message
                else:
                    yield message

        if len(present) < len(order.clients):
            for part in among(np.setdiff1d(order.clients, present)):
                shift.miss(part)
        for part in among(silent):
            shift.messages(part)
        shift.votes = 0.0  # theirs do not arrive either
        sending = np.setdiff1d(present, np.append(order.sybils, silent), assume_unique=True)
        if len(colluders := np.intersect1d(sending, order.colluders, assume_unique=True)):
            apart[int(colluders[0])] = add_up(self.plan, summed(colluders))
        total = add_up(self.plan, summed(np.setdiff1d(sending, colluders, assume_unique=True)))
        if self.plan.ring_bits is None and self.plan.last_cut is None and node == 0:
            # Nobody sees these clients apart, so one draw serves for the noise of all, on any node.
            key = self.plan.noise_key(self.key.child("pooled noise", order.round, order.wave))
            total.add_(self.plan.channel.client_noise(self._staying(order.pooled, Stage.UPDATE, order), key))
        return Reply(node, total, apart, shift.diagnostics, shift.votes)

    def _messages(self, shift: Shift, assignment: Assignment) -> Iterator[tuple[int | None, Tensor]]:
        """Each client's finished message, or under None a sum of several."""
        plan, order, clients = self.plan, shift.order, assignment.clients
        if plan.fixed_point is not None:
            for client, message in shift.each_message(assignment):
                encoded, saturated = plan.fixed_point.encode(self._finish(message, order, client))
                shift.diagnostics.events["saturated"] += saturated
                yield client, encoded
            return
        # A selection that follows the noise needs each client's own draw.
        is_alone = np.isin(clients, order.apart) | (plan.last_cut is not None)
        if not is_alone.all():
            total = shift.messages(replace(assignment, clients=clients[~is_alone]))
            if plan.ring_bits is not None:  # its own share from each, so that any way of summing gives these integers
                for client in np.intersect1d(clients, np.append(order.pooled, order.colluders)).tolist():
                    self._finish(total, order, client)
            yield None, total
        if is_alone.any():
            for client, message in shift.each_encoded(replace(assignment, clients=clients[is_alone])):
                yield client, self._finish(message, order, client)

    def _finish(self, message: Tensor, order: Order, client: int) -> Tensor:
        """Add this client's noise in place, and make its selection."""
        plan, alone = self.plan, np.array([client])
        key = plan.noise_key(self.key.child("noise", order.round, client))
        if not (self.threat.withholders and len(self.threat.withholding(alone, plan.work.clients))):
            message.add_(plan.channel.client_noise(alone, key))
        return message if plan.last_cut is None else plan.last_cut.apply(message, key.child("selection"))
