"""Running several servers and groups of clients in one round, each within its own rounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedpriv.engine.seeding import seeded
from fedpriv.errors import RunError
from fedpriv.federation.behavior import Client, Dispatch, Server, Turn
from fedpriv.federation.defense import Defense, defend
from fedpriv.federation.messages import Assignment, nobody
from fedpriv.federation.views import SeenUpdate
from fedpriv.foreign import blaming, is_own
from fedpriv.models.snapshot import Snapshot
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key


def is_trusted(server: object) -> bool:
    """Whether central DP can rely on this running server to say when it acts on what it knows.

    Even holding back can give away an update or a cohort, so no test of a user's server's wishes would do.
    """
    return not is_own(server) or getattr(server, "passive", False) is True


@dataclass(frozen=True, eq=False)
class Guarded:
    """A running server whose choice is the user's. Its wishes are checked, and it cannot touch the global model."""

    key: str
    choice: object
    server: Server
    randomness: Key
    clients: int

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        with blaming(self.key, self.choice), seeded(self.randomness.child("dispatch", round, *cohort[:1])):
            wish: object = self.server.dispatch(round, cohort, weights.clone())
            if not isinstance(wish, Dispatch):
                raise RunError(f"{self.key}: dispatch gave {wish!r:.60} in round {round}. Return a fedpriv.Dispatch.")
            crafted = tuple(Assignment(each.weights.to(weights), np.array(_ids(each.clients))) for each in wish.crafted)
            ids = (_ids(each) for each in (wish.watch, wish.discard, wish.sybils, wish.muted))
            watch, discard, sybils, muted = ids
        if wrong := [tuple(each.weights.shape) for each in crafted if each.weights.shape != weights.shape]:
            raise RunError(
                f"{self.key}: it crafted weights of shape {wrong[0]} in round {round}. Give {tuple(weights.shape)}."
            )
        named = (*watch, *discard, *sybils, *muted, *(client for each in crafted for client in each.clients))
        if strangers := [client for client in named if not 0 <= client < self.clients]:
            raise RunError(
                f"{self.key}: it named client {strangers[0]} in round {round}. They count from 0 to {self.clients - 1}."
            )
        if is_own(self.server) and is_trusted(self.server) and (crafted or discard or sybils or muted):
            raise RunError(f"{self.key}: it is passive, but did more than watch in round {round}. Set passive = False.")
        informed = wish.informed or not is_trusted(self.server)
        return Dispatch(tuple(each for each in crafted if len(each.clients)), watch, discard, informed, sybils, muted)

    def observe(self, seen: SeenUpdate) -> None:
        with blaming(self.key, self.choice), seeded(self.randomness.child("observe", seen.round, *seen.clients[:1])):
            self.server.observe(replace(seen, weights=seen.weights.clone()) if is_own(self.server) else seen)


@dataclass(frozen=True, eq=False)
class GuardedDefense(Defense):
    """A user's defense as the clients apply it. Under a guarantee it is held to keeping nothing in itself.

    A copy for each turn would not do: it would silently undo error feedback, and repeat the draws of a generator.
    """

    defense: Defense
    is_private: bool

    def transform(self, update: Tensor, key: Key, memory: dict[str, Tensor]) -> Tensor:
        before = Snapshot(self.defense) if self.is_private else None
        with seeded(key.child("globals")):
            sent = defend(self.defense, update, key, memory)
        if before and (place := before.change()):
            raise RunError(
                f"defense: transform changed '{place}' of {type(self.defense).__name__}. One object serves every "
                "client, so that could carry one user's data into another's update, and epsilon would not hold. Keep "
                "state in memory, and draw randomness from key."
            )
        return sent


def _ids(clients: Sequence[int] | Ints) -> tuple[int, ...]:
    return tuple(map(int, clients))


@dataclass(frozen=True, eq=False)
class Scheduled:
    """A server that is honest outside its rounds."""

    key: str
    server: Server
    rounds: range
    crafters: dict[int, tuple[int, str]]  # shared by a run's servers: when each client last got weights, and from whom

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        if round not in self.rounds:
            return Dispatch()
        wish = self.server.dispatch(round, cohort, weights)
        for client in (client for each in wish.crafted for client in np.intersect1d(each.clients, cohort).tolist()):
            when, who = self.crafters.get(client, (0, self.key))
            if when == round and who != self.key:
                raise RunError(
                    f"{self.key}: it and {who} both craft weights for client {client} in round {round}, and only one "
                    "model can be sent. Give them other victims, or other rounds."
                )
            self.crafters[client] = round, self.key
        return wish

    def observe(self, seen: SeenUpdate) -> None:
        self.server.observe(seen)


@dataclass(frozen=True, eq=False)
class Group:
    key: str
    behavior: Client
    clients: Ints
    rounds: range

    def plays(self, clients: Ints) -> Ints:
        with blaming(self.key, self.behavior):
            mine = np.intersect1d(clients, self.clients)
            return np.intersect1d(mine, self.behavior.plays(mine)).astype(np.int64)

    def act(self, turn: Turn) -> Tensor | None:
        if turn.round not in self.rounds:
            return None
        if not is_own(self.behavior):
            return self.behavior.act(turn)
        with blaming(self.key, self.behavior), seeded(turn.key.child("globals")):
            update: object = self.behavior.act(replace(turn, weights=turn.weights.clone()))
        if update is None or isinstance(update, Tensor):
            return update
        raise RunError(
            f"{self.key}: act gave a {type(update).__name__} in round {turn.round}. Return a tensor or None."
        )


@dataclass(frozen=True, eq=False)
class Groups:
    """Client behaviors on disjoint sets of clients, as one."""

    groups: Sequence[Group]

    def plays(self, clients: Ints) -> Ints:
        return np.sort(np.concatenate([nobody(), *(group.plays(clients) for group in self.groups)]))

    def act(self, turn: Turn) -> Tensor | None:
        return next(group for group in self.groups if turn.client in group.clients).act(turn)
