"""Between a choice's settings and the typed object that they describe."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_type_hints

from hydra.utils import get_object
from pydantic import ConfigDict, TypeAdapter, ValidationError

from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog, own
from fedpriv.foreign import blaming, is_own
from fedpriv.models.supplied import Supplied
from fedpriv.yamlfile import read_yaml

Factory = Callable[..., Any]

_MADE_BY = "_fedpriv_made_by"


def locate(group: str, target: object) -> Factory:
    try:
        found: Factory = get_object(str(target))
    except Exception as error:  # importing runs the user's module, which may fail in any way
        cause = error.__cause__ or error
        raise UserError(
            f"{group}._target_: cannot import {target} ({type(cause).__name__}: {cause}). Give `module.Class`, "
            "with the module installed, in the current folder, or beside the scenario file."
        ) from error
    if not callable(found):
        raise UserError(f"{group}._target_: {target} is a {type(found).__name__}. Give `module.Class`.")
    return found


@cache
def named(group: str, name: str) -> Factory | None:
    return None if (target := _target(group, name)) is None else locate(group, target)


def all_named(group: str) -> dict[str, Factory | None]:
    return {name: named(group, name) for name in catalog.files(group)}


@cache
def _target(group: str, name: str) -> object:
    return read_yaml(catalog.find(group, name))["_target_"]


def name_of(group: str, choice: object) -> str | None:
    """Its name in `conf/`, if it is one of ours."""
    factory = None if choice is None else type(choice)
    ending = "None" if factory is None else f".{factory.__name__}"  # so that no other choice's module is imported
    alike = (name for name in catalog.files(group) if str(_target(group, name)).endswith(ending))
    return next((name for name in alike if named(group, name) is factory), None)


@cache
def keys_of(factory: Factory | None) -> dict[str, Any]:
    """Each setting that it takes, with its type."""
    if factory is None:
        return {}
    declares = factory.__init__ if inspect.isclass(factory) and not dataclasses.is_dataclass(factory) else factory
    hints = get_type_hints(declares, include_extras=True)
    return {name: hints.get(name, Any) for name in _parameters(factory)}


def _parameters(factory: Factory) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(factory).parameters.items()
    return {name: each for name, each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def checked(key: str, annotation: Any, value: Any) -> Any:
    """The value as its type, or an error that names the key."""
    try:
        (converted,) = _adapter(annotation).validate_python([value])
    except ValidationError as error:
        reasons = dict.fromkeys(each["msg"].removeprefix("Input ") for each in error.errors())
        raise UserError(f"{key}: {value!r} will not do. It {', or '.join(reasons)}.") from error
    if isinstance(value, bool) and not isinstance(converted, bool):
        raise UserError(f"{key}: {value!r} will not do. It should be a number.")
    return converted


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    # In a list, because pydantic takes no configuration for a bare dataclass.
    return TypeAdapter(list[annotation], config=ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True))


def build(group: str, factory: Factory | None, settings: Mapping[str, Any]) -> Any:
    if factory is None:
        return None
    for name, parameter in _parameters(factory).items():
        if parameter.default is parameter.empty and name not in settings:
            raise UserError(f"{group}.{name}: this choice needs it. Add {group}.{name}=...")
    types = keys_of(factory)
    values = {name: checked(f"{group}.{name}", types[name], value) for name, value in settings.items()}
    with blaming(group, factory, UserError):
        made = factory(**values)
    if not dataclasses.is_dataclass(made) and hasattr(made, "__dict__"):  # nothing else would tell how it was made
        object.__setattr__(
            made, _MADE_BY, {"_target_": f"{factory.__module__}.{factory.__qualname__}", **_plain(values)}
        )
    return made


def likeness(choice: object) -> object:
    """Equal for equal choices, and for objects of the user's own that one `_target_` made from equal plain settings."""
    made_by = getattr(choice, _MADE_BY, None)
    return choice if made_by is None or "<" in repr(made_by) else made_by


def settings_of(choice: object) -> dict[str, Any]:
    if not dataclasses.is_dataclass(choice):
        return {}
    return {field.name: getattr(choice, field.name) for field in dataclasses.fields(choice) if field.init}


def describe(group: str, choice: object) -> dict[str, Any]:
    """A choice as `config.yaml` holds it."""
    if isinstance(choice, Supplied):
        return {name: _plain(value) for name, value in own.settings_of(choice).items()}
    settings = {name: _plain(value) for name, value in settings_of(choice).items()}
    if group not in catalog.GROUPS:
        return settings
    if made_by := getattr(choice, _MADE_BY, None):
        return dict(made_by)
    name, kind = name_of(group, choice), type(choice)
    if not name and not dataclasses.is_dataclass(choice) and is_own(choice) and _parameters(kind):
        return {own.IN_PYTHON: kind.__name__}  # its class alone would rebuild it with other settings
    return ({"name": name} if name else {"_target_": f"{kind.__module__}.{kind.__qualname__}"}) | settings


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
