"""From a node's updates to its messages: clip, weigh, encode, add the clients' noise, and sum."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.federation.messages import Assignment, Order
from fedpriv.federation.shift import Chunk, Shift, as_updates
from fedpriv.privacy.adaptive import votes_of
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key


@dataclass(eq=False)
class Outbox:
    """What a node sends in one wave. A message is built on its own only where something needs it so."""

    shift: Shift
    apart: dict[int, Tensor] = field(default_factory=dict)  # the messages that the order wants one by one
    votes: float = 0.0  # on an adaptive clip

    @property
    def _plan(self) -> Plan:
        return self.shift.node.plan

    @property
    def _order(self) -> Order:
        return self.shift.order

    def send(self, clients: Ints) -> Tensor:
        """Trains these clients, and gives the sum of those of their messages that do not go into `apart`.

        It lacks the real-valued noise of the pooled clients, for which the node makes one draw.
        """
        parts = self._order.assignments_of(clients)
        return add_up(self._plan, (message for part in parts for message in self._summands(part)))

    def _summands(self, assignment: Assignment) -> Iterator[Tensor]:
        plan, clients = self._plan, assignment.clients
        # Fixed-point rounding and a last cut both follow the noise, and so need each client's own draw.
        is_alone = np.isin(clients, self._order.apart) | (plan.fixed_point is not None or plan.last_cut is not None)
        if not is_alone.all():
            yield self._pooled(assignment.of(clients[~is_alone]))
        if is_alone.any():
            for client, message in self._singly(assignment.of(clients[is_alone])):
                if client in self._order.apart:
                    self.apart[client] = message
                else:
                    yield message

    def _pooled(self, assignment: Assignment) -> Tensor:
        """The engine sums these updates without building them."""
        channel, order = self._plan.channel, self._order
        chunks = self.shift.updates(assignment)
        total = add_up(channel, (channel.encode(each.updates, self._scales(each), each.keys) for each in chunks))
        if self._plan.discrete:  # its own share from each, so that any way of summing gives these integers
            for client in np.intersect1d(assignment.clients, np.append(order.pooled, order.colluders)).tolist():
                self._add_noise(total, client)
        return total

    def _singly(self, assignment: Assignment) -> Iterator[tuple[int, Tensor]]:
        """Each client's finished message. They still train together."""
        plan = self._plan
        for chunk in self.shift.updates(assignment):
            scales = self._scales(chunk)
            for position, row in chunk.rows():
                client, scale = int(chunk.clients[position]), scales[position]
                if plan.fixed_point is None:
                    message = plan.channel.encode(as_updates(row[None]), scale[None], [chunk.keys[position]])
                else:
                    message = row.mul_(scale) if scale else row.zero_()
                self._add_noise(message, client)
                if plan.last_cut is not None:
                    message = plan.last_cut.apply(message, self._key(client).child("selection"))
                if plan.fixed_point is not None:
                    message, saturated = plan.fixed_point.encode(message)
                    self.shift.diagnostics.events["saturated"] += saturated
                yield client, message

    def _scales(self, chunk: Chunk) -> Tensor:
        plan, order = self._plan, self._order
        scales, broken = plan.scales(chunk.updates, chunk.clients, order.clip)
        if len(broken) and plan.claim is None:
            raise RunError(
                f"Round {order.round}: the update of client {broken[0]} is not finite. "
                "Lower algorithm.lr, or check that client's records."
            )
        self.shift.diagnostics.events["non_finite"] += len(broken) + int(chunk.updates.dropped.sum())
        if order.clip is not None:
            self.votes += votes_of(chunk.updates.norms().cpu(), order.clip)
        return scales

    def _add_noise(self, message: Tensor, client: int) -> None:
        threat, alone = self.shift.node.threat, np.array([client])
        if not (threat.withholders and len(threat.withholding(alone, self._plan.work.clients))):
            message.add_(self._plan.channel.client_noise(alone, self._key(client)))

    def _key(self, client: int) -> Key:
        return self._plan.noise_key(self.shift.node.key.child("noise", self._order.round, client))
