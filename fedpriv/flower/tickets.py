"""Lets each version of a SuperNode's state serve one message.

Flower gives every message a copy of the state, and keeps whichever copy comes back last. So a server that sends two at
once could have one set of masks cover two updates, or learn both secrets of a neighbor, or set a client's memory back.
Here a state is valid only with its ticket, an empty file, and of all who try to delete that file only one can.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flwr.app import ConfigRecord, RecordDict
from platformdirs import user_state_path

from fedpriv.flower.refusal import RefusalError

_TICKET = "ticket"


@contextmanager
def used_once(state: RecordDict) -> Iterator[None]:
    """An empty state needs no ticket: what starts from it draws fresh secrets."""
    if state:
        _redeem(state)
    try:
        yield
    finally:
        if state:
            state[_TICKET] = ConfigRecord({"file": str(_issue())})


def _redeem(state: RecordDict) -> None:
    try:
        Path(str(state.config_records.pop(_TICKET)["file"])).unlink()
    except (KeyError, OSError) as error:
        state.clear()
        raise RefusalError("it answers one message at a time, and its state has served another") from error


def _issue() -> Path:
    folder = user_state_path("fedpriv") / "tickets"
    folder.mkdir(0o700, parents=True, exist_ok=True)  # whoever can write here can forge one
    (ticket := folder / secrets.token_hex(16)).touch()
    return ticket
