"""How a wave's messages reach the server: in the clear, as an ideal secure sum, or by the masking protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.federation.masking import Vector, bindings
from fedpriv.federation.messages import Diagnostics, Exchange, Order, Reply, nobody
from fedpriv.federation.terms import Terms
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.secagg import Aggregation, Graph, Mail, Request, Stage


@dataclass(frozen=True, eq=False)
class Arrival:
    """What the server has after a wave."""

    delivered: Ints
    total: Tensor | None  # of the messages that did not come apart. None if too many clients vanished
    apart: dict[int, Tensor]
    votes: float
    diagnostics: Diagnostics
    crowds: list[Ints]  # under secure aggregation: the groups of honest clients whose sums the server could learn
    is_garbled: bool = False  # by masks that were bound to different models


def collect(terms: Terms, order: Order, exchange: Exchange, key: Key) -> Arrival:
    if not terms.secure:
        return _plain(terms, order, exchange(order))
    arrival = _masked(terms, order, exchange, key) if terms.masks else _ideal(terms, order, exchange)
    bound = bindings(order, terms.bind_masks)
    if arrival.total is None or len({bound[client] for client in arrival.delivered.tolist()}) < 2:
        return arrival
    if terms.masks:
        return replace(arrival, is_garbled=True)
    # Masks that do not cancel leave every element of the ring as likely as any other.
    noise = key.child("garbled").generator().bit_generator.random_raw(len(arrival.total)).view(np.int64)
    return replace(arrival, total=torch.from_numpy(noise), is_garbled=True)


def _plain(terms: Terms, order: Order, replies: Sequence[Reply]) -> Arrival:
    replies = sorted(replies, key=lambda reply: reply.node)
    delivered = np.setdiff1d(order.clients, np.concatenate([reply.absent for reply in replies]), assume_unique=True)
    apart = dict(sorted(item for reply in replies for item in reply.apart.items()))
    diagnostics = Diagnostics(bytes_down=order.size(), bytes_up=terms.upload_size(delivered, apart))
    for reply in replies:
        diagnostics.add(reply.diagnostics)
    total = add_up(terms.plan, (reply.total for reply in replies))
    return Arrival(delivered, total, apart, sum(reply.votes for reply in replies), diagnostics, [])


def _ideal(terms: Terms, order: Order, exchange: Exchange) -> Arrival:
    """It fails just where the protocol does."""
    replies = exchange(order)
    arrival, quorum = _plain(terms, order, replies), terms.plan.work.tolerance.quorum(len(order.clients))
    if len(arrival.delivered) < quorum:
        return replace(arrival, total=None)
    arrival = replace(arrival, crowds=[np.intersect1d(arrival.delivered, order.pooled)])
    return (
        arrival if len(arrival.delivered) - sum(r.leaving for r in replies) >= quorum else replace(arrival, total=None)
    )


def _masked(terms: Terms, order: Order, exchange: Exchange, key: Key) -> Arrival:
    graph = Graph.draw(order.clients, terms.plan.work.tolerance, key.child("graph").generator())
    traffic = Diagnostics()

    def ask(request: Request) -> Mail:
        replies = exchange(Order(order.round, (), nobody(), nobody(), order.wave, sybils=order.sybils, request=request))
        answers = {client: letters for reply in replies for client, letters in reply.mail.items()}
        traffic.add(Diagnostics(bytes_down=_size(request.mail), bytes_up=_size(answers)))
        return answers

    # Whom the colluders' keys and shares would leave alone in a sum, the server can read apart.
    colluders = np.union1d(order.colluders, order.sybils)
    crowds = graph.crowds(order.pooled, colluders) if len(colluders) else []
    alone = np.concatenate([nobody(), *(crowd for crowd in crowds if len(crowd) == 1)])
    exposed = alone if len(crowds) > 1 else nobody()  # the only honest client's message is the sum itself
    aggregation = Aggregation.open(graph, ask)
    update = Request(Stage.UPDATE, graph.threshold, aggregation.inboxes)
    replies = exchange(replace(order, apart=exposed, pooled=np.setdiff1d(order.pooled, exposed), request=update))

    arrival, bound = _plain(terms, order, replies), bindings(order, terms.bind_masks)
    assert arrival.total is not None
    vector = Vector.of(arrival.total)
    is_whole = aggregation.unmask(vector.words, {client: bound[client] for client in arrival.delivered.tolist()})
    arrival.diagnostics.add(traffic)
    arrival.diagnostics.bytes_down += _size(aggregation.inboxes)
    if len(arrival.delivered) < graph.quorum:  # no share was revealed, but colluders may hold enough of their own
        return replace(arrival, total=None, crowds=list(np.intersect1d(alone, arrival.delivered)[:, None]))
    total, votes = vector.read()
    return replace(
        arrival, total=total if is_whole else None, votes=votes, crowds=graph.crowds(arrival.delivered, colluders)
    )


def _size(mail: Mail) -> int:
    return sum(len(letter) for letters in mail.values() for letter in letters.values())
