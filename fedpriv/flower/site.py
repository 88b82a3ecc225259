"""A real client's turn. It takes a model and mail from the server's order, and all else from its own terms."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from flwr.app import RecordDict

from fedpriv.federation.masking import Vector
from fedpriv.federation.messages import Diagnostics, Order, Reply, nobody
from fedpriv.federation.node import Node
from fedpriv.federation.terms import Terms
from fedpriv.flower.apps import work
from fedpriv.flower.mail import keep_host, take_host
from fedpriv.flower.records import pack_reply, unpack_order
from fedpriv.flower.refusal import LOG, RefusalError
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.secagg import Stage
from fedpriv.secagg.graph import degree_and_threshold

_CLIPS = 1e-20, 1e20  # an update is stretched by the ratio of two clips, which must stay a float32


@dataclass(frozen=True, eq=False)
class Site:
    client: int
    node: Node
    terms: Terms
    fingerprints: Mapping[str, str]  # of its public settings, by key
    spent: Callable[[], int]  # the turns in its ledger
    charge: Callable[[], None]  # enters one more, or raises `RefusalError`
    is_simulated: bool

    def take_turn(self, content: RecordDict, state: RecordDict) -> RecordDict:
        order = self._admit(unpack_order(content)[0])
        self._check_threshold(state, order)
        self.charge()
        # New in each turn and never stored, so no round number that the server repeats meets the same noise.
        node = replace(self.node, key=Key(secrets.token_bytes(32)))
        reply = work(node, self.client, order, state)
        if len(reply.absent):  # it has no masks to send under
            reply = silence(self.terms, reply.absent)
        elif self.terms.plan.claim is not None or self.terms.secure or self.terms.defense is not None:
            if events := +reply.diagnostics.events:
                LOG.warning("Round %s, which the server is not told: %s", order.round, dict(events))
            reply = replace(reply, diagnostics=Diagnostics())
        return pack_reply(reply, sparse=not self.terms.masks)

    def _admit(self, order: Order) -> Order:
        plan, alone, request = self.terms.plan, np.array([self.client]), order.request
        if len(order.assignments) != 1 or order.clients.tolist() != [self.client]:
            raise RefusalError(f"it is client {self.client}, and trains once for each order")
        sent = order.assignments[0]
        shape = (plan.work.dimension,) if sent.coordinates is None else sent.coordinates.shape
        # In a coarser type, rounding would break the bound on each record's part.
        if (sent.weights.dtype, sent.weights.shape) != (torch.float32, shape):
            raise RefusalError(f"its model has {plan.work.dimension} float32 weights")
        if self.terms.masks != (request is not None):
            raise RefusalError(f"by its settings it sends {'only' if self.terms.masks else 'no'} masked updates")
        if request is not None and request.stage != Stage.UPDATE:
            raise RefusalError("that stage comes with no model")
        if (order.clip is None) != (plan.adaptive is None) or not _CLIPS[0] < (order.clip or 1.0) < _CLIPS[1]:
            raise RefusalError(f"its settings do not allow the clip {order.clip}")
        apart, pooled = (nobody(), alone) if self.terms.masks else (alone, nobody())
        return Order(order.round, order.assignments, apart, pooled, order.wave, order.clip, request=request)

    def _check_threshold(self, state: RecordDict, order: Order) -> None:
        """The one that it shared its secrets under. With a lower one, its masks and noise have too few partners."""
        if not self.terms.masks:
            return
        work, host = self.terms.plan.work, take_host(state)
        sizes = range(work.together, work.most_together + 1)
        least = min(degree_and_threshold(size, work.tolerance)[1] for size in sizes)
        if any(member.threshold < least for member in host.members.values()):
            raise RefusalError(f"by its settings a secure sum has a threshold of at least {least}")
        keep_host(state, host, order.request)


def silence(terms: Terms, clients: Ints) -> Reply:
    """What arrives from clients that send nothing."""
    reply = Reply(-1, terms.plan.zero(), {}, Diagnostics(), absent=clients)
    return Vector.zero(terms.plan).cover(reply) if terms.masks else reply
