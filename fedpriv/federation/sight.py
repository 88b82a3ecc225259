"""What a server learns of the clients that it watches in one wave."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from fedpriv.federation.messages import Order, nobody
from fedpriv.federation.summation import Arrival
from fedpriv.federation.terms import Terms
from fedpriv.federation.views import SeenUpdate
from fedpriv.privacy.workload import Ints


def seen_updates(
    terms: Terms, order: Order, arrival: Arrival, weights: Tensor, watched: Ints, muted: Ints
) -> Iterator[SeenUpdate]:
    """Each watched client's own message where the server can read it, and the sum that holds the others.

    `weights` is the global model. The `muted` were sent weights that give no update.
    """
    watched = watched[watched < terms.honest]  # no guarantee covers the others, so none is attacked alone
    if not len(watched):
        return
    plan, whole = terms.plan, [each for each in order.assignments if each.coordinates is None]

    def seen(message: Tensor, clients: Ints, silent: Ints) -> SeenUpdate:
        sent = next((each.weights for each in whole if np.isin(clients, each.clients).all()), weights)
        mean = plan.decode(message)[0] / (float(plan.weights[clients].sum()) * plan.stretch(order.clip))
        recipe = replace(terms.recipe(clients.tolist(), silent.tolist()), update_clip=order.clip or plan.update_clip)
        return SeenUpdate(order.round, tuple(clients.tolist()), sent, mean, recipe)

    for client in watched.tolist():
        if client in arrival.apart:
            yield seen(arrival.apart[client], np.array([client]), nobody())
    summed = np.setdiff1d(np.intersect1d(arrival.delivered, order.pooled), list(arrival.apart))
    if arrival.total is not None and np.isin(watched, senders := np.setdiff1d(summed, muted)).any():
        yield seen(arrival.total, senders, np.intersect1d(summed, muted))
