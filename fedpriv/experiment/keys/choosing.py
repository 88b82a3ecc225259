"""One group's keys, such as `privacy` and `privacy.epsilon`, to the object that they choose."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog, choices, own
from fedpriv.experiment.keys.config import KEYS
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.parties import WHEN, WHO

_BASES = {"server": "ScriptedServer", "client": "ScriptedClient", "observer": "Observer", "defense": "Defense"}
_USES = {
    "loss": "Give loss._target_=module.name.",
    "aggregator": "Name a strategy, such as aggregator=fedmedian, or give aggregator._target_=module.name.",
}
_OF_AN_OBJECT = "this choice is a Python object. Give the setting to its constructor."


def choose(group: str, default: object, layers: Sequence[Layer]) -> Any:
    """The last layer to name a choice decides which it is. Its settings may come from any layer."""
    choice = _built(group, default, layers) if any(layer.mentions(group) for layer in layers) else default
    if not isinstance(choice, KEYS[group]):
        base = f" Your own derives from fedpriv.{_BASES[group]}." if group in _BASES else ""
        raise UserError(f"{group}: a {type(choice).__name__} cannot serve here. {_options(group)}{base}")
    return choice


def _built(group: str, default: object, layers: Sequence[Layer]) -> Any:
    naming = [position for position, layer in enumerate(layers) if layer.names(group)]
    if not naming and any(f"{group}.{own.IN_PYTHON}" in layer.settings for layer in layers):
        raise UserError(f"{group}.{own.IN_PYTHON}: {_no_such_setting(group, None, own.IN_PYTHON)}")
    given, factory = default, _class_of(default)
    for position in naming:  # each, so that a wrong name is refused even where it is replaced
        given, factory = _named_in(layers[position], group)
    since = max(naming, default=0)
    take = partial(_take, group, layers, since)

    if supplied := own.supplied(group, factory if given is None else given):
        arguments = take(lambda name: supplied.takes(name) and name not in own.MARKERS, supplied.refusal)
        return dataclasses.replace(supplied, arguments=_merged([supplied.arguments, *arguments]))
    is_object = given is not None and given is not default
    if is_object and not dataclasses.is_dataclass(given):
        take(lambda name: False, lambda name: _OF_AN_OBJECT)
        return given
    settings = take(lambda name: name in choices.keys_of(factory), partial(_no_such_setting, group, factory))
    if is_object:  # it comes with all its settings, and only later ones change them
        settings[:since] = [choices.settings_of(given)]
    values = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in _merged(settings).items()}
    return choices.build(group, factory, values)


def _named_in(layer: Layer, group: str) -> tuple[object, choices.Factory | None]:
    """The object, if the layer gives one, and what makes such a choice."""
    if (target := f"{group}._target_") in layer.settings:
        layer.taken.add(target)
        return None, choices.locate(group, layer.settings[target])
    value = layer.settings[group]
    if group in catalog.GROUPS and isinstance(value, str | None):
        return None, choices.named(group, "none" if value is None else value)
    return value, _class_of(value)


def _class_of(choice: object) -> choices.Factory | None:
    return None if choice is None else type(choice)


def _take(
    group: str, layers: Sequence[Layer], since: int, takes: Callable[[str], bool], refusal: Callable[[str], str]
) -> list[dict[str, Any]]:
    """Each layer's settings for the choice that layer `since` made. Those of a choice that it replaced are dropped."""
    found = []
    for position, layer in enumerate(layers):
        settings = layer.under(f"{group}.")
        found.append({name: value for name, value in settings.items() if takes(name)})
        for name in settings:
            if name in found[-1] or (position < since and _is_a_setting(group, name, layer)):
                layer.taken.add(f"{group}.{name}")
            elif f"{group}.{name}" not in layer.taken:
                layer.refusals[f"{group}.{name}"] = refusal(name)
    return found


def _merged(settings: Sequence[Any]) -> dict[str, Any]:
    return {name: value for each in settings for name, value in each.items()}


def _is_a_setting(group: str, name: str, layer: Layer) -> bool:
    """Of any choice. A misspelled one must not pass for a leftover."""
    is_users = any(f"{group}.{marker}" in layer.settings for marker in own.MARKERS)
    return is_users or any(name in choices.keys_of(factory) for factory in choices.all_named(group).values())


def _no_such_setting(group: str, factory: choices.Factory | None, name: str) -> str:
    if name == own.IN_PYTHON:
        return f"that run's {group} was a Python object, which its folder cannot hold. Give {group}= again, in Python."
    ours = choices.all_named(group)
    label = next((f"{group}={each}" for each, made in ours.items() if made is factory), group)
    if group in ("server", "client") and name in (*WHEN, *WHO * (group == "client")):
        return f"{label} has no such setting. Make it a party, and give parties.NAME.{name}."
    if owners := [each for each, made in ours.items() if name in choices.keys_of(made)]:
        return f"{label} has no such setting. It goes with {group}={' or '.join(owners)}."
    known = sorted({f"{group}.{each}" for made in (factory, *ours.values()) for each in choices.keys_of(made)})
    return f"{label} has no such setting. {catalog.suggest(f'{group}.{name}', known) if known else _options(group)}"


def _options(group: str) -> str:
    if group in _USES:
        return _USES[group]
    if group in catalog.GROUPS:
        return f"Choose {group} from: {', '.join(catalog.files(group))}."
    return f"Use {', '.join(f'{group}.{name}' for name in choices.keys_of(KEYS[group]))}."
