"""The clients' app as it travels to Ray's workers, and runs there."""

import io
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType, ModuleType

import cloudpickle
import torch
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from fedpriv.errors import UserError
from fedpriv.federation.node import Node
from fedpriv.flower.apps import client_app


def check_portable(own: Mapping[str, object]) -> None:
    for key, thing in own.items():
        try:
            cloudpickle.dumps(thing)
        except Exception as error:
            raise UserError(
                f"{key}: it cannot be pickled for Ray's workers ({error}). Remove that part, or use runtime=local."
            ) from error


@dataclass(frozen=True, eq=False)
class Worker:
    node: Node
    own: Mapping[str, object]  # the user's objects among those of `node`, by their keys
    threads: int
    # A fresh process would take cuDNN's coarse default, under which an update may exceed its clip.
    allow_tf32: bool = field(default_factory=lambda: torch.backends.cudnn.allow_tf32)

    def __call__(self) -> ClientApp:
        """The clients' app, with two queries by which the experimenter checkpoints the nodes."""
        torch.set_num_threads(self.threads)
        torch.backends.cudnn.allow_tf32 = self.allow_tf32
        app = client_app(self.node, [self._unchanged])

        @app.query("load")
        def load(message: Message, context: Context) -> Message:
            context.state.update(message.content)
            return Message(RecordDict(), reply_to=message)

        @app.query("save")
        def save(message: Message, context: Context) -> Message:
            return Message(RecordDict(dict(context.state.array_records)), reply_to=message)

        return app

    def _unchanged(self, message: Message, context: Context, call: ClientAppCallable) -> Message:
        before = {key: _snapshot(thing) for key, thing in self.own.items()}
        reply = call(message, context)
        if key := next((key for key, thing in self.own.items() if _snapshot(thing) != before[key]), None):
            raise UserError(
                f"{key}: it changed its own attributes in a turn, and each of Ray's workers has only a copy of it. "
                "Keep that state in turn.memory, or use runtime=local."
            )
        return reply


class _OwnPart(pickle.Pickler):
    """Leaves out code, and our own objects, whose caches fill as a run goes."""

    def persistent_id(self, thing: object) -> int | None:
        is_ours = type(thing).__module__.partition(".")[0] == "fedpriv"
        return 0 if is_ours or isinstance(thing, type | FunctionType | ModuleType) else None


def _snapshot(thing: object) -> bytes:
    _OwnPart(stream := io.BytesIO()).dump(thing)
    return stream.getvalue()
