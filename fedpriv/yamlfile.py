"""Reading a YAML file of keys and values."""

from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from fedpriv.errors import UserError


def read_yaml(path: Path) -> dict[str, Any]:
    """Through OmegaConf, which reads 1e-5 as a number and refuses a key given twice. `${...}` stays text."""
    try:
        with path.open("rb") as file:
            content = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"{path} cannot be read as YAML: {' '.join(str(error).split())}") from error
    if not content or not isinstance(content, dict):
        raise UserError(f"{path} {'holds a list' if content else 'is empty'}. Write it as lines of `key: value`.")
    return cast(dict[str, Any], content)
