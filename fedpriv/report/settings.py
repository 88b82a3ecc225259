"""A run's configuration, as far as a page may show it."""

from collections.abc import Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

Settings = Mapping[str, Any]  # by dotted key

TUNED = (".lr", ".server_lr", ".clip")  # the ends of the keys whose best values depend on the protection


def public_settings(config: Mapping[str, Any]) -> Settings:
    """Without any seed, from which the noise could be recomputed and subtracted."""
    return _flatten({key: value for key, value in config.items() if key not in ("about", "expect", "show_records")})


def _flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if "seed" in key:
            continue
        if isinstance(value, Mapping):
            for name, each in _flatten(value).items():
                flat[key if name in ("name", "_target_") else f"{key}.{name}"] = each  # these two name the choice
        else:
            flat[key] = value
    return flat


def group_of(key: str) -> str:
    return key.partition(".")[0]


def differing(arms: Sequence[Settings]) -> list[str]:
    """The keys with several values. One that comes and goes with a choice, like `privacy.bits`, is not among them."""
    keys = dict.fromkeys(key for settings in arms for key in settings)
    return [key for key in keys if len({repr(settings[key]) for settings in arms if key in settings}) > 1]


def value_text(value: Any) -> str:
    """As on the command line, but an absolute path keeps only its last part."""
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, str) and (path := PureWindowsPath(value)).root:  # this flavor reads both kinds of slash
        return f"…/{path.name}"
    return str(value)


def without_folders(note: str) -> str:
    """A reader's note may begin with its file's path."""
    place, colon, rest = note.partition(": ")
    return value_text(place) + colon + rest if colon else note


def assignments(settings: Settings, keys: Sequence[str]) -> list[str]:
    return [f"{key}={value_text(settings[key])}" for key in keys if key in settings]
