"""What a server or a client may do in a round. Implement one of these to script your own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from fedpriv.federation.messages import Assignment
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key


@dataclass(frozen=True)
class Briefing:
    """What a server knows before round 1."""

    prior: Prior
    key: Key  # its own
    clients: int
    rounds: int
    cohorts: Callable[[], Iterator[Ints]]  # from round 1 on, since it is the server that samples them
    recipe: Callable[[Sequence[int]], Recipe]  # of one client's update, or of the sum of several
    secure: bool  # it will see only sums
    # Of a cohort and the clients that it watches: those whose sum that will be, given its colluders and its tricks.
    crowd: Callable[[Ints, Sequence[int]], Ints] = lambda cohort, watched: cohort
    honest: int | None = None  # only the clients below this id can be victims: the others collude or withhold noise


@dataclass(frozen=True)
class Dispatch:
    """A server's wishes for one round. Under secure aggregation, watching or discarding anyone means everyone."""

    crafted: tuple[Assignment, ...] = ()  # the other clients get the global model
    watch: tuple[int, ...] = ()
    discard: tuple[int, ...] = ()  # kept out of the global model
    informed: bool = False  # these wishes depend on updates that the server saw, which voids a central guarantee
    sybils: tuple[int, ...] = ()  # under secure aggregation: their seats go to the server's own devices
    muted: tuple[int, ...] = ()  # they were sent weights that give no update, so a sum is taken for the others'


class Server(Protocol):
    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch: ...

    def observe(self, seen: SeenUpdate) -> None:
        """Receive an update that `dispatch` asked to watch."""


class Resumable(Protocol):
    """A running server, client or defense that can be saved. A run with any other is resumed from round 1."""

    def state_dict(self) -> Any:
        """All that the rounds have changed in it: numbers, text, tensors and arrays, in lists, sets and dicts."""

    def load_state_dict(self, state: Any) -> None:
        """Called on one that has just been started."""


@runtime_checkable
class ServerChoice(Protocol):
    def start(self, briefing: Briefing) -> Server:
        """Raise `UserError` if this behavior cannot apply to the run."""


@dataclass(frozen=True)
class ClientBriefing:
    """What a client knows before round 1: the run's public settings, but not who will attend."""

    prior: Prior
    key: Key  # its own
    clients: int
    cohort: int
    rounds: int
    recipe: Callable[[Sequence[int]], Recipe]
    players: Ints  # the clients of its own party


@dataclass(frozen=True)
class Turn:
    """What a client has when it is called to a round."""

    round: int
    client: int
    weights: Tensor  # shared with other clients: do not change them in place
    x: Tensor
    y: Tensor
    key: Key
    memory: dict[str, Tensor]  # its own, kept from turn to turn
    train: Callable[[Tensor], Tensor]  # the honest update from these weights
    train_on: Callable[[Tensor, Tensor], Tensor]  # the update from `weights` if it held this x and y instead
    note: Callable[[str], None]  # counts an event for the experimenter
    clip: float | None = None  # of its update in this turn, where that adapts


class Client(Protocol):
    def plays(self, clients: Ints) -> Ints:
        """Those of these clients that behave in this way. The others are honest."""

    def act(self, turn: Turn) -> Tensor | None:
        """The update to send, or None for the honest one.

        At user level it is clipped and noised like any other. At instance level the bound comes from clipping during
        training, so whatever an update of its own reveals of this client's records is outside the guarantee.
        """


@runtime_checkable
class ClientChoice(Protocol):
    def start(self, briefing: ClientBriefing) -> Client:
        """Raise `UserError` if this behavior cannot apply to the run."""


@dataclass(frozen=True)
class Observer:
    """Whoever gets the released model, and takes no part in training. Attacks on that model derive from this."""
