"""Code of the user's own: telling it from ours, and reporting its failures in one line."""

import inspect
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedpriv.errors import RunError, UserError

_LIBRARIES = (str(Path(__file__).parent), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


def is_own(thing: object) -> bool:
    """Whether it, or its class, is the user's. A subclass of one of ours is."""
    return _source(thing).__module__.partition(".")[0] not in ("fedpriv", "builtins")


def _source(thing: Any) -> Any:
    return thing if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)


@contextmanager
def blaming(key: str, thing: object, kind: type[Exception] = RunError) -> Iterator[None]:
    """An exception in the user's `thing` becomes a `kind` that names the key, and the last line of theirs."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | RunError) or not is_own(thing):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        name = _source(thing).__name__
        if not theirs:
            raise kind(f"{key}: {name} cannot be used: {error!r}. Check what its methods take and return.") from error
        place = f"{Path(theirs[-1].filename).name}, line {theirs[-1].lineno}"
        raise kind(f"{key}: {name} failed at {place}, with {error!r}. Correct it.") from error
