"""`key=value` arguments, in Hydra's grammar."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from fedpriv.errors import UserError


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The settings of one run. Of a key given twice the last counts, as in Hydra."""
    settings: dict[str, Any] = {}
    for argument in arguments:
        key, _, text = argument.partition("=")
        if _is_path(key) and text and text[0] not in "'\"" and text != "null":
            settings[key] = text  # a file's name may hold anything, and 007 is not 7
            continue
        override = parse_one(argument)
        if override.is_sweep_override():
            raise UserError(f"{key}: several values need `fedpriv run -m`, for a run each. Write one list as [{text}].")
        settings[override.key_or_group] = override.value()
    return settings


def parse_one(argument: str) -> Override:
    if "=" not in argument or argument[0] in "-~=":
        raise UserError(f"{argument}: expected key=value, such as privacy=central or privacy.epsilon=2.")
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException as error:
        raise UserError(
            f"{argument}: cannot be read ({str(error).splitlines()[0]}). Write a list as [1,2], and put text in quotes."
        ) from error


def _is_path(key: str) -> bool:
    return key in ("out", "scenario", "data.test") or key.endswith(".path")
