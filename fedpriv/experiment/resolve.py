"""Layers of settings to a `Config`. A later layer wins: the scenario, then the arm, then the caller."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment import catalog, choices, guest, own
from fedpriv.experiment.config import Config
from fedpriv.models.supplied import Supplied

_NESTED = (*catalog.GROUPS, "record", "tolerance", "threat", "personal", "loss", "aggregator")
_KEYS = {key: kind for key, kind in choices.keys_of(Config).items() if key != "partition_is_chosen"}


@dataclass(eq=False)
class Layer:
    """Settings by dotted key. Several arms may share a layer, so a key is wrong only if none of them can take it."""

    settings: dict[str, Any]
    taken: set[str] = field(default_factory=set)
    refusals: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(nested: Mapping[str, Any]) -> "Layer":
        flat: dict[str, Any] = {}
        for key, value in nested.items():
            if key in _NESTED and isinstance(value, Mapping):
                entries = {key if name == "name" else f"{key}.{name}": each for name, each in value.items()}
            else:
                entries = {str(key): value}
            if twice := flat.keys() & entries.keys():
                raise UserError(f"{min(twice)}: it is given twice, nested and dotted. Keep one.")
            flat |= entries
        return Layer(flat)

    def check_all_taken(self) -> None:
        for key in self.settings:
            if key not in self.taken:
                raise UserError(f"{key}: {self.refusals.get(key) or _no_such_key(key)}")


def resolve(layers: Sequence[Layer]) -> Config:
    """Marks in each layer the keys that it took. Call `check_all_taken` once every arm is resolved."""
    values = {"algorithm": _choose("algorithm", Config().algorithm, layers)}
    types, defaults = _KEYS, guest.defaults_for(values["algorithm"])
    values |= {group: _choose(group, getattr(defaults, group), layers) for group in _NESTED if group not in values}
    given = {key: value for layer in layers for key, value in layer.settings.items() if key in types}
    for layer in layers:
        layer.taken |= given.keys()
    for group, choice in values.items():
        if not isinstance(choice, types[group]):
            raise UserError(f"{group}: a {type(choice).__name__} cannot serve here. {_options(group)}")
    values |= {key: choices.checked(key, types[key], given[key]) for key in given.keys() - _NESTED}
    return guest.welcome(Config(**values, partition_is_chosen=_is_mentioned("partition", layers)))


def _is_mentioned(group: str, layers: Sequence[Layer]) -> bool:
    return any(key.partition(".")[0] == group for layer in layers for key in layer.settings)


def _choose(group: str, default: object, layers: Sequence[Layer]) -> Any:
    if not _is_mentioned(group, layers):
        return default
    chosen, chosen_in = default, 0
    factory: choices.Factory | None = None if default is None else type(default)
    for position, layer in enumerate(layers):
        if (target := f"{group}._target_") in layer.settings:
            layer.taken.add(target)
            chosen, chosen_in, factory = None, position, choices.locate(group, layer.settings[target])
        elif group in layer.settings:
            chosen, chosen_in = layer.settings[group], position
            if group in catalog.GROUPS and isinstance(chosen, str | None):
                chosen, factory = None, choices.named(group, "none" if chosen is None else chosen)
            else:
                factory = None if chosen is None else type(chosen)
    if wrapped := own.supplied(group, factory if chosen is None else chosen):
        return _with_arguments(wrapped, layers, chosen_in)
    is_object = chosen is not None and chosen is not default
    if is_object and not dataclasses.is_dataclass(chosen):
        return chosen

    settings = choices.settings_of(chosen) if is_object else {}
    for position, layer in enumerate(layers):
        for key, value in layer.settings.items():
            prefix, dot, name = key.partition(".")
            if prefix != group or not dot:
                continue
            if name in choices.keys_of(factory):
                layer.taken.add(key)
                if not (is_object and position < chosen_in):  # an object comes with all its settings
                    settings[name] = value
            elif position < chosen_in and _belonged(group, name, layer):  # to a choice that was replaced
                layer.taken.add(key)
            else:
                layer.refusals[key] = _no_such_setting(group, name, factory)
    paths = {name: os.fspath(value) for name, value in settings.items() if isinstance(value, os.PathLike)}
    return choices.build(group, factory, settings | paths)


def _with_arguments(choice: Supplied, layers: Sequence[Layer], chosen_in: int) -> Supplied:
    arguments = dict(choice.arguments)
    for position, layer in enumerate(layers):
        for key, value in layer.settings.items():
            group, dot, name = key.partition(".")
            if group != choice.key or not dot:
                continue
            if choice.takes(name) and name not in ("_target_", own.IN_PYTHON):
                layer.taken.add(key)
                arguments[name] = value
            elif position < chosen_in and _belonged(group, name, layer):
                layer.taken.add(key)
            else:
                layer.refusals[key] = choice.refusal(name)
    return dataclasses.replace(choice, arguments=arguments)


def _belonged(group: str, name: str, layer: Layer) -> bool:
    """Whether it is a setting at all. A misspelled one must not pass for a leftover."""
    if f"{group}.{own.IN_PYTHON}" in layer.settings:
        return True
    ours = (choices.named(group, each) for each in catalog.files(group))
    return f"{group}._target_" in layer.settings or any(name in choices.keys_of(factory) for factory in ours)


def _no_such_setting(group: str, name: str, factory: choices.Factory | None) -> str:
    if name == own.IN_PYTHON:
        return f"that run's {group} was a Python object, which its folder cannot hold. Give {group}= again, in Python."
    ours = {each: choices.named(group, each) for each in catalog.files(group)}
    label = next((f"{group}={each}" for each, made in ours.items() if made is factory), group)
    if owners := [each for each, made in ours.items() if name in choices.keys_of(made)]:
        return f"{label} has no such setting. It goes with {group}={' or '.join(owners)}."
    known = sorted({f"{group}.{each}" for made in (factory, *ours.values()) for each in choices.keys_of(made)})
    return f"{label} has no such setting. {catalog.suggest(f'{group}.{name}', known) if known else _options(group)}"


def _no_such_key(key: str) -> str:
    known = [*_KEYS, "scenario", "arms", "repeats", "out"]
    for group in catalog.GROUPS:
        if any(key in choices.keys_of(choices.named(group, name)) for name in catalog.files(group)):
            return f"there is no such key. Did you mean {group}.{key}?"
    return f"there is no such key. {catalog.suggest(key, known)}"


def _options(group: str) -> str:
    if group == "loss":
        return "Give loss._target_=module.name."
    if group == "aggregator":
        return "Name a strategy, such as aggregator=fedmedian, or give aggregator._target_=module.name."
    if group == "personal":
        return "Use personal.hold_back and personal.models."
    if group in ("tolerance", "threat"):
        return f"Use {', '.join(f'{group}.{name}' for name in choices.keys_of(choices.keys_of(Config)[group]))}."
    if group == "record":
        return "Use record.rounds and record.clients."
    return f"Choose {group} from: {', '.join(catalog.files(group))}."


def describe(config: Config) -> dict[str, Any]:
    """The settings that resolve to this configuration."""
    values = {key: getattr(config, key) for key in _KEYS}
    return {key: choices.describe(key, value) if key in _NESTED else value for key, value in values.items()}
