"""Sending one message to a user's app, as Flower's runtime would."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, EvaluateIns, FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.compat.common import recorddict_compat as legacy
from torch import Tensor

from fedpriv.flower.grid import FIRST_NODE, RUN
from fedpriv.flower.guest.loading import Settings, trace_of
from fedpriv.flower.isolation import foreign_code
from fedpriv.rng import Key


class AppError(Exception):
    """The app raised, or gave a reply that cannot be used. The message completes "The app ..."."""


@dataclass(frozen=True, eq=False)
class Answer:
    arrays: dict[str, Tensor]
    examples: float | None  # as the app counts them


@dataclass(frozen=True, eq=False)
class Caller:
    app: ClientApp
    clients: int
    run_config: Settings
    config: Settings
    record_keys: tuple[str, str]

    def train(self, arrays: Mapping[str, Tensor], round: int, client: int, state: RecordDict, key: Key) -> Answer:
        content = self.send(MessageType.TRAIN, arrays, round, client, state, key)
        if self._is_legacy:
            result = legacy.recorddict_to_fitres(content, keep_input=True)
            if result.status.code != Code.OK:
                raise AppError(f"does not train: {result.status.message}.")
            values = parameters_to_ndarrays(result.parameters)
            if len(values) != len(arrays):
                raise AppError(f"returns {len(values)} arrays for the {len(arrays)} of its model's state_dict.")
            return Answer(dict(zip(arrays, map(torch.tensor, values), strict=True)), result.num_examples)
        if len(content.array_records) != 1:
            raise AppError(f"replies with {len(content.array_records)} ArrayRecords, where a strategy takes one.")
        (record,) = content.array_records.values()
        counts = (each.get("num-examples") for each in content.metric_records.values())
        examples = next((count for count in counts if isinstance(count, int | float)), None)
        return Answer({name: torch.tensor(array.numpy()) for name, array in record.items()}, examples)

    def send(
        self, kind: str, arrays: Mapping[str, Tensor], round: int, client: int, state: RecordDict, key: Key
    ) -> RecordDict:
        """The reply's content. `state` is the client's own, and changes in place."""
        node, partition = FIRST_NODE + client, {"partition-id": client, "num-partitions": self.clients}
        context = Context(RUN, node, dict(partition), state, dict(self.run_config))
        with foreign_code(key), torch.enable_grad():
            message = Message(self._content(kind, arrays, round), node, kind, group_id=str(round))
            try:
                reply = self.app(message, context)
            except Exception as error:
                raise AppError(f"raised an exception.\n{trace_of(error)}") from error
        if not isinstance(reply, Message):
            raise AppError(f"returns a {type(reply).__name__}, and not a Message.")
        if reply.has_error():
            raise AppError(f"replies with an error: {reply.error.reason}")
        if context.state is not state:
            state.clear()
            state.update(context.state)
        return reply.content

    @property
    def _is_legacy(self) -> bool:
        return self.app._call is not None  # nothing public tells whether it was made from a `client_fn`

    def _content(self, kind: str, arrays: Mapping[str, Tensor], round: int) -> RecordDict:
        values = {name: np.asarray(tensor.numpy(force=True)) for name, tensor in arrays.items()}
        config = {**self.config, "server-round": round}
        if not self._is_legacy:
            records = ArrayRecord({name: Array(each) for name, each in values.items()}), ConfigRecord({**config})
            return RecordDict(dict(zip(self.record_keys, records, strict=True)))
        parameters = ndarrays_to_parameters(list(values.values()))
        if kind == MessageType.TRAIN:
            return legacy.fitins_to_recorddict(FitIns(parameters, {**config}), keep_input=True)
        return legacy.evaluateins_to_recorddict(EvaluateIns(parameters, {**config}), keep_input=True)
