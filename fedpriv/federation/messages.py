"""What passes between the server and a node in one round."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from fedpriv.privacy.workload import Ints
from fedpriv.secagg import Mail, Request


def nobody() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Assignment:
    """Clients that are sent the same flat weights."""

    weights: Tensor
    clients: Ints
    coordinates: Tensor | None = None  # where `weights` go in each client's own model, if they are not all of it

    def of(self, clients: Ints) -> "Assignment":
        return replace(self, clients=clients)


@dataclass(frozen=True, eq=False)
class Order:
    round: int
    assignments: tuple[Assignment, ...]
    apart: Ints  # clients whose messages come back one by one, each with its own noise
    pooled: Ints  # clients whose messages nobody sees apart
    wave: int = 0  # within the round
    clip: float | None = None  # where it adapts
    sybils: Ints = field(default_factory=nobody)  # seats that the server gave to devices of its own, which send zeros
    colluders: Ints = field(default_factory=nobody)  # they tell the server their messages, so it can subtract them
    request: Request | None = None  # a stage of the masking protocol; only `UPDATE` comes with assignments

    @property
    def clients(self) -> Ints:
        return np.sort(np.concatenate([nobody(), *(each.clients for each in self.assignments)]))

    def assignments_of(self, clients: Ints) -> list[Assignment]:
        parts = (each.of(each.clients[np.isin(each.clients, clients)]) for each in self.assignments)
        return [part for part in parts if len(part.clients)]

    def size(self) -> int:
        """The bytes that its clients receive, each on its own."""
        return sum(
            len(each.clients) * len(each.weights) * (4 if each.coordinates is None else 8) for each in self.assignments
        )

    def for_node(self, node: int, nodes: int) -> "Order":
        """Node `i` hosts every client whose id is `i` modulo `nodes`."""
        shard = [each.of(each.clients[each.clients % nodes == node]) for each in self.assignments]
        attending = tuple(each for each in shard if len(each.clients))
        if (request := self.request) is not None:
            request = replace(request, mail={to: mail for to, mail in request.mail.items() if to % nodes == node})
        return replace(self, assignments=attending, request=request)


@dataclass
class Diagnostics:
    """For the experimenter alone: these are not noised, and never enter a view."""

    loss: float = 0.0
    records: int = 0
    events: Counter[str] = field(default_factory=Counter)
    bytes_down: int = 0
    bytes_up: int = 0

    def add(self, other: "Diagnostics") -> None:
        self.loss += other.loss
        self.records += other.records
        self.events += other.events
        self.bytes_down += other.bytes_down
        self.bytes_up += other.bytes_up


@dataclass(frozen=True, eq=False)
class Reply:
    node: int
    total: Tensor  # the sum of the messages that do not come apart; under the masking protocol, with their masks
    apart: dict[int, Tensor]  # the sum of its colluders' messages stands under the first of them
    diagnostics: Diagnostics
    votes: float = 0.0  # on an adaptive clip, summed over its clients
    absent: Ints = field(default_factory=nobody)  # its clients that sent no message
    leaving: int = 0  # how many sent one, and will not stay for the unmasking
    mail: Mail = field(default_factory=dict)  # its clients' answers to a request


def size_of(values: int, dimension: int) -> int:
    """The bytes of so many values out of a vector: each with its index, or the whole vector if that is less."""
    return min(8 * values, 4 * dimension)


Exchange = Callable[[Order], Sequence[Reply]]
"""Sends each node its part of an order, and gives every node's reply, in any order."""
