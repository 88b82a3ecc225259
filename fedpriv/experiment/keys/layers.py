"""One layer of settings, by dotted key: a scenario's, an arm's, or the caller's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog, choices
from fedpriv.experiment.keys.config import KEYS
from fedpriv.experiment.keys.parties import WHEN, WHO, Party

NESTED = (*catalog.GROUPS, "record", "tolerance", "threat", "personal", "loss", "aggregator")


@dataclass(eq=False)
class Layer:
    """Several arms may share a layer, so a key is wrong only if none of them can take it."""

    settings: dict[str, Any]
    taken: set[str] = field(default_factory=set)
    refusals: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(nested: Mapping[str, Any]) -> "Layer":
        flat: dict[str, Any] = {}
        for key, value in nested.items():
            entries = _entries(str(key), value)
            if twice := flat.keys() & entries.keys():
                raise UserError(f"{min(twice)}: it is given twice, nested and dotted. Keep one.")
            flat |= entries
        return Layer(flat)

    def mentions(self, group: str) -> bool:
        return any(key.partition(".")[0] == group for key in self.settings)

    def names(self, group: str) -> bool:
        """Whether it says which choice the group takes."""
        return group in self.settings or f"{group}._target_" in self.settings

    def under(self, prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): value for key, value in self.settings.items() if key.startswith(prefix)}

    def check_all_taken(self) -> None:
        for key in self.settings:
            if key not in self.taken:
                raise UserError(f"{key}: {self.refusals.get(key) or _no_such_key(key)}")


def _entries(key: str, value: Any) -> dict[str, Any]:
    path = key.split(".")
    if isinstance(value, Party) and path[0] == "parties":  # an object comes whole, so it first removes the old one
        return {key: None} | {f"{key}.{name}": each for name, each in vars(value).items() if each is not None}
    if not isinstance(value, Mapping):
        return {key: value}
    if path[0] == "expect" or (path[0] == "parties" and len(path) < 3):
        return Layer.of({f"{key}.{name}": each for name, each in value.items()}).settings
    if key in NESTED or (path[0] == "parties" and len(path) == 3):
        return {key if name == "name" else f"{key}.{name}": each for name, each in value.items()}
    return {key: value}


def _no_such_key(key: str) -> str:
    known = [*KEYS, "scenario", "arms", "repeats", "workers", "out"]
    for group in catalog.GROUPS:
        if any(key in choices.keys_of(factory) for factory in choices.all_named(group).values()):
            return f"there is no such key. Did you mean {group}.{key}?"
    if key in (*WHO, *WHEN):
        return f"there is no such key. Did you mean parties.NAME.{key}?"
    return f"there is no such key. {catalog.suggest(key, known)}"
