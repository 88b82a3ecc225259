"""Layers of settings to a `Config`, and back. A later layer wins."""

import re
from collections.abc import Sequence
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment.keys import choices, own
from fedpriv.experiment.keys.choosing import choose
from fedpriv.experiment.keys.config import KEYS, Config
from fedpriv.experiment.keys.expect import read_expectations
from fedpriv.experiment.keys.layers import NESTED, Layer
from fedpriv.experiment.keys.parties import ROLES, WHEN, WHO, Party
from fedpriv.experiment.staging import guest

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
    values["algorithm"] = choose("algorithm", Config().algorithm, layers)  # first: a hosted app has other defaults
    defaults, groups = guest.defaults_for(values["algorithm"]), [group for group in NESTED if group not in values]
    values |= {group: choose(group, getattr(defaults, group), layers) for group in groups}
    values |= {"parties": _parties(layers), "expect": read_expectations(layers)}
    return guest.welcome(Config(**values))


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
    roles = [role for role in ROLES if any(part.names(role) for part in parts)]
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
    choice = choose(role, getattr(Config(), role), parts)
    return None if choice is None else Party(**{role: choice}, **general)


def describe(config: Config) -> dict[str, Any]:
    """The settings that resolve to this configuration."""
    values = {key: getattr(config, key) for key in KEYS}
    values |= {key: choices.describe(key, values[key]) for key in NESTED}
    values["parties"] = {name: _describe_party(party) for name, party in config.parties.items()}
    return {key: value for key, value in values.items() if value or key not in _OMITTED_IF_EMPTY}


def _describe_party(party: Party) -> dict[str, Any]:
    given = {key: list(value) if key == "ids" else value for key, value in vars(party).items() if value is not None}
    return given | {party.role: choices.describe(party.role, party.choice)}
