"""Finding a user's app: an object, a `module:attribute`, or a folder with a pyproject.toml."""

import pkgutil
import sys
import tomllib
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr.clientapp import ClientApp

from fedpriv.errors import UserError

Settings = dict[str, bool | int | float | str]


def load_app(source: str | ClientApp, run_config: Settings) -> tuple[ClientApp, Settings]:
    """The app, and the run config of its folder with these changes."""
    if isinstance(source, ClientApp):
        return source, run_config
    if source == f"<{ClientApp.__name__}>":  # as `config.yaml` holds an object
        raise UserError("algorithm.app: that run's app was a Python object. Repeat the run with its module:attribute.")
    if (folder := Path(source).expanduser()).is_dir():
        source, defaults = _read_project(folder)
        if unknown := sorted(run_config.keys() - defaults.keys()):
            raise UserError(
                f"algorithm.run_config: {folder / 'pyproject.toml'} has no {unknown[0]!r} in [tool.flwr.app.config]. "
                f"It has {', '.join(defaults) or 'nothing there'}."
            )
        app, run_config = _import_from(folder.resolve(), source), defaults | run_config
    elif ":" in source:
        app = find("algorithm.app", source)
    else:
        raise UserError(f"algorithm.app: there is no folder {source}. Give the app's folder, or module:attribute.")
    if not isinstance(app, ClientApp):
        raise UserError(f"algorithm.app: {source} is a {type(app).__name__}. Name a flwr.clientapp.ClientApp.")
    return app, run_config


def find(key: str, reference: str) -> Any:
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:  # importing runs the user's code
        raise UserError(f"{key}: cannot import {reference}. Give module:attribute.\n{trace_of(error)}") from error


def trace_of(error: BaseException) -> str:
    """As Python would print it, since the command line shows only a message."""
    return "".join(traceback.format_exception(error)).rstrip()


def _read_project(folder: Path) -> tuple[str, Settings]:
    from flwr.common.config import flatten_dict  # it brings urllib3, which opens a socket to look for IPv6

    path = folder / "pyproject.toml"
    try:
        table: Mapping[str, Any] = tomllib.loads(path.read_text("utf-8"))["tool"]["flwr"]["app"]
        return str(table["components"]["clientapp"]), flatten_dict(table.get("config"))
    except (KeyError, TypeError) as error:
        raise UserError(f"algorithm.app: {path} has no clientapp in [tool.flwr.app.components]. Add it.") from error
    except (OSError, ValueError) as error:
        raise UserError(f"algorithm.app: {path} cannot be read ({error}). Give a Flower app's folder.") from error


def _import_from(folder: Path, reference: str) -> Any:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))  # for good, since an app may import as it runs
    app, name = find("algorithm.app", reference), reference.partition(":")[0]
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "").resolve()
    if not file.is_relative_to(folder):
        raise UserError(
            f"algorithm.app: Python has {name} from {file}, and not from {folder}. "
            "Run two apps that share a package name in separate processes."
        )
    return app
