"""Layers of settings to a `Config`. A later layer wins: the scenario, then the arm, then the caller."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment import catalog, choices, guest, own
from fedpriv.experiment.config import KEYS, Config
from fedpriv.experiment.expect import read_expectations
from fedpriv.experiment.layers import NESTED, Layer
from fedpriv.experiment.parties import ROLES, WHEN, WHO, Party
from fedpriv.models.supplied import Supplied

__all__ = ["Layer", "describe", "resolve"]

_BASES = {"server": "ScriptedServer", "client": "ScriptedClient", "observer": "Observer", "defense": "Defense"}
_OMITTED_IF_EMPTY = ("parties", "expect", "import_from")
_NOT_FOR_PARTIES = ("name", "against", "audit")  # they mean something else in a table of results


def resolve(layers: Sequence[Layer]) -> Config:
    """Marks in each layer the keys that it took. Call `check_all_taken` once every arm is resolved."""
    simple = KEYS.keys() - {*NESTED, "parties", "expect"}
    given = {key: value for layer in layers for key, value in layer.settings.items() if key in KEYS}
    for layer in layers:
        layer.taken |= given.keys()
    values = {key: choices.checked(key, KEYS[key], given[key]) for key in given.keys() & simple}
    targets = [value for layer in layers for key, value in layer.settings.items() if key.endswith("._target_")]
    own.make_importable(values.get("import_from"), targets)
    values["algorithm"] = _fitting("algorithm", _choose("algorithm", Config().algorithm, layers))
    defaults, groups = guest.defaults_for(values["algorithm"]), [group for group in NESTED if group not in values]
    values |= {group: _fitting(group, _choose(group, getattr(defaults, group), layers)) for group in groups}
    values |= {"parties": _parties(layers), "expect": read_expectations(layers)}
    return guest.welcome(Config(**values, partition_is_chosen=_is_mentioned("partition", layers)))


def _fitting(group: str, choice: object) -> object:
    if not isinstance(choice, KEYS[group]):
        base = f" Your own derives from fedpriv.{_BASES[group]}." if group in _BASES else ""
        raise UserError(f"{group}: a {type(choice).__name__} cannot serve here. {_options(group)}{base}")
    return choice


def _parties(layers: Sequence[Layer]) -> dict[str, Party]:
    names = []
    for key, value in (item for layer in layers for item in layer.settings.items()):
        path = key.split(".")
        if path[0] == "parties" and len(path) < 3 and value is not None:
            raise UserError(
                f"{key}: {value!r} will not do. Name a party and its role, as in parties.thief.server=imprint."
            )
        names += path[1:2] * (path[0] == "parties")
    for name in names:
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", name, re.ASCII) or name in _NOT_FOR_PARTIES:
            raise UserError(f"parties: {name!r} cannot name one. Choose another, of letters, digits and _.")
    # Sorted, since their order decides who draws first, and a file's order should not.
    return {name: party for name in sorted(set(names)) if (party := _party(f"parties.{name}", layers))}


def _party(key: str, layers: Sequence[Layer]) -> Party | None:
    """Its keys resolve as the plain ones do. A null in a later layer removes it."""
    removals = [at for at, layer in enumerate(layers) if layer.settings.keys() & {"parties", key}]
    parts = [Layer(layer.under(f"{key}.")) for layer in layers]
    since = max(removals, default=0)
    for part in parts[:since]:
        part.taken |= part.settings.keys()
    try:
        party = _from_parts(key, parts[since:])
    except UserError as error:
        raise UserError(f"{key}.{str(error).removeprefix(f'{key}.')}") from error
    for layer, part in zip(layers, parts, strict=True):
        layer.taken |= {key, *(f"{key}.{name}" for name in part.taken)}
        layer.refusals |= {f"{key}.{name}": reason for name, reason in part.refusals.items()}
    return party


def _from_parts(key: str, parts: Sequence[Layer]) -> Party | None:
    roles = [role for role in ROLES if any(part.settings.keys() & {role, f"{role}._target_"} for part in parts)]
    if len(roles) > 1:
        raise UserError(f"{roles[1]}: this party is a {roles[0]} already. Give each role a party of its own.")
    role, general = next(iter(roles), None), dict[str, Any]()
    takes = {"server": WHEN, "client": (*WHO, *WHEN)}.get(str(role), ())
    for part in parts:
        if len(sizes := [name for name in WHO if part.settings.get(name) is not None]) > 1:
            raise UserError(f"{sizes[1]}: {sizes[0]} says already who they are. Keep one.")
        general |= dict.fromkeys(WHO if sizes else ())
        for name, value in part.settings.items():
            if name in takes:
                general[name] = choices.checked(name, choices.keys_of(Party)[name], value)
                part.taken.add(name)
            elif name == role:
                part.taken.add(name)
            elif role is None:
                part.refusals[name] = f"this party has no role. Add {key}.server, .client or .observer."
            else:
                options = f"It takes {', '.join((role, *takes))}, and its behavior's settings as {key}.{role}.NAME."
                part.refusals[name] = f"a party with this role has no such key. {options}"
    if role is None:
        return None
    choice = _fitting(role, _choose(role, getattr(Config(), role), parts))
    return None if choice is None else Party(**{role: choice}, **general)  # type: ignore[arg-type]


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
    lost = f"{group}.{own.IN_PYTHON}"
    if any(lost in layer.settings for layer in layers) and not any(_names(group, each) for each in layers):
        raise UserError(f"{lost}: {_no_such_setting(group, own.IN_PYTHON, None)}")
    if wrapped := own.supplied(group, factory if chosen is None else chosen):
        return _with_arguments(wrapped, layers, chosen_in)
    is_object = chosen is not None and chosen is not default
    if is_object and not dataclasses.is_dataclass(chosen):
        for position, layer in enumerate(layers):
            for name in layer.under(f"{group}."):
                layer.refusals[f"{group}.{name}"] = (
                    "this choice is a Python object. Give the setting to its constructor."
                )
                if position < chosen_in:
                    layer.taken.add(f"{group}.{name}")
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


def _names(group: str, layer: Layer) -> bool:
    return bool(layer.settings.keys() & {group, f"{group}._target_"})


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
    if group in ("server", "client") and name in (*WHEN, *WHO * (group == "client")):
        return f"{label} has no such setting. Make it a party, and give parties.NAME.{name}."
    if owners := [each for each, made in ours.items() if name in choices.keys_of(made)]:
        return f"{label} has no such setting. It goes with {group}={' or '.join(owners)}."
    known = sorted({f"{group}.{each}" for made in (factory, *ours.values()) for each in choices.keys_of(made)})
    return f"{label} has no such setting. {catalog.suggest(f'{group}.{name}', known) if known else _options(group)}"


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
    values = {key: getattr(config, key) for key in KEYS}
    values |= {key: choices.describe(key, values[key]) for key in NESTED}
    values["parties"] = {name: _describe_party(party) for name, party in config.parties.items()}
    return {key: value for key, value in values.items() if value or key not in _OMITTED_IF_EMPTY}


def _describe_party(party: Party) -> dict[str, Any]:
    given = {key: list(value) if key == "ids" else value for key, value in vars(party).items() if value is not None}
    return given | {party.role: choices.describe(party.role, party.choice)}
