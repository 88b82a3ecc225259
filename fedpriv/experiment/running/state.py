"""All that the rounds change in a set-up run. No generator is among it, since randomness is keyed."""

import hashlib
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeGuard

from torch import Tensor

from fedpriv.experiment.running.origin import is_foreign
from fedpriv.experiment.staging.setup import Setup
from fedpriv.federation.behavior import Resumable
from fedpriv.federation.messages import Diagnostics
from fedpriv.flower.state import NodeStates
from fedpriv.models.supplied import Supplied
from fedpriv.results.checkpoint import is_ours


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("fedpriv", "flwr", "torch", "numpy", "dp-accounting")}


@dataclass
class Tally:
    seconds: list[float] = field(default_factory=list)  # of each round
    total: Diagnostics = field(default_factory=Diagnostics)


@dataclass(frozen=True, eq=False)
class State:
    setup: Setup
    nodes: NodeStates
    tally: Tally

    @staticmethod
    def of(setup: Setup) -> "State":
        return State(setup, NodeStates.empty(setup.world.config.nodes), Tally())

    @property
    def rounds(self) -> int:
        return len(self.tally.seconds)

    @cached_property
    def unsaved(self) -> str | None:
        """The key of a choice that may hold state which it does not give."""
        members = {member.key: member for member in self.setup.running}
        for key, running in self._parties.items():
            member = members.get(key)
            if is_foreign(getattr(self.setup.world.config, key) if member is None else member.choice):
                # One of our classes knows nothing of what the user's object keeps elsewhere.
                if is_ours(type(running)) or not _is_resumable(running):
                    return key
            elif member and member.role == "server" and member.is_active and not _is_resumable(running):
                return key  # our clients keep theirs in their memory, and our other choices have none
        return None

    @cached_property
    def code(self) -> str:
        """A digest of the libraries' versions, of fedpriv's source, and of the files that define the user's objects."""
        world = self.setup.world
        own = [each.source if isinstance(each, Supplied) else each for each in vars(world.config).values()]
        things = [
            *own,
            *(member.choice for member in self.setup.running),
            *self._parties.values(),
            *world.model.modules(),
        ]
        modules = (sys.modules.get(getattr(each, "__module__", "")) for each in things)
        files = {Path(file) for module in modules if (file := getattr(module, "__file__", None))}
        return hashlib.sha256(repr(versions()).encode() + _our_source() + _digest(files)).hexdigest()

    def state_dict(self) -> dict[str, Any]:
        coordinator = self.setup.coordinator
        model = {name: value for name, value in vars(coordinator.model).items() if name != "optimizer"}
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        return {"model": model, "ledger": vars(coordinator.ledger), "tally": vars(self.tally), **parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        coordinator = self.setup.coordinator
        for name, value in state["model"].items():
            if isinstance(value, Tensor):  # in place, since the optimizer has views of the weights
                getattr(coordinator.model, name).copy_(value)
            else:
                setattr(coordinator.model, name, value)
        vars(coordinator.ledger).update(state["ledger"])
        vars(self.tally).update(state["tally"])
        for name, part in self._parts.items():
            part.load_state_dict(state[name])

    @property
    def _parties(self) -> dict[str, object]:
        setup, config = self.setup, self.setup.world.config
        running = {member.key: party for member, party in setup.running.items() if member.role != "observer"}
        running["record"] = setup.recorder
        return running | {key: getattr(config, key) for key in ("defense", "algorithm", "aggregator", "privacy")}

    @property
    def _parts(self) -> dict[str, Any]:
        parties = {key: running for key, running in self._parties.items() if _is_resumable(running)}
        return {"optimizer": self.setup.coordinator.model.optimizer, "nodes": self.nodes, **parties}


def _is_resumable(running: object) -> TypeGuard[Resumable]:
    """An inherited method does not count, since a subclass may keep more than its parent saves."""
    return {"state_dict", "load_state_dict"} <= vars(type(running)).keys()


@cache
def _our_source() -> bytes:
    return _digest(Path(__file__).parents[2].rglob("*.py"))


def _digest(files: Iterable[Path]) -> bytes:
    """Of their contents, wherever they lie."""
    return b"".join(sorted({hashlib.sha256(file.read_bytes()).digest() for file in files if file.is_file()}))
