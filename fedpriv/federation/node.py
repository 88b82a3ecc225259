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
from fedpriv.federation.messages import Diagnostics, Order, Reply
from fedpriv.federation.outbox import Outbox
from fedpriv.federation.shift import Memory, Shift
from fedpriv.federation.threat import Threat
from fedpriv.federation.views import CPU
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

        shift, invited = Shift(self, order, memory), order.clients
        sending = willing = self._staying(invited, Stage.UPDATE, order)
        if len(willing) < len(invited):
            for part in order.assignments_of(np.setdiff1d(invited, willing)):
                shift.miss(part)
        if request is None:
            reply = self._send(node, shift, sending)
        else:
            masks, sending = mask(self.plan, order, willing, host, self.bind_masks)
            for part in order.assignments_of(np.setdiff1d(willing, sending)):
                shift.withhold(part)
            # Masks add up like the messages, so the shard's sum of masked vectors is the one sum plus the other.
            reply = masks.cover(self._send(node, shift, sending))
        reply.diagnostics.events["dropouts"] = len(invited) - len(willing)
        leaving = len(sending) - len(self._staying(sending, Stage.UNMASKING, order))
        return replace(reply, absent=np.setdiff1d(invited, sending, assume_unique=True), leaving=leaving)

    def _send(self, node: int, shift: Shift, clients: Ints) -> Reply:
        plan, order, outbox = self.plan, shift.order, Outbox(shift)
        real = np.setdiff1d(clients, order.sybils, assume_unique=True)
        if len(colluders := np.intersect1d(real, order.colluders, assume_unique=True)):
            outbox.apart[int(colluders[0])] = outbox.send(colluders)
        total = outbox.send(np.setdiff1d(real, colluders, assume_unique=True))
        if plan.ring_bits is None and plan.last_cut is None and node == 0:
            # Nobody sees these clients apart, so one draw serves for the noise of all, on any node.
            key = plan.noise_key(self.key.child("pooled noise", order.round, order.wave))
            total.add_(plan.channel.client_noise(self._staying(order.pooled, Stage.UPDATE, order), key))
        return Reply(node, total, outbox.apart, shift.diagnostics, outbox.votes)

    def _staying(self, clients: Ints, stage: Stage, order: Order) -> Ints:
        if not self.threat.dropouts:
            return clients
        staying = self.threat.staying(clients, stage, (self.dropout_key or self.key).child("dropouts", order.round))
        return np.union1d(staying, np.intersect1d(clients, order.sybils))
