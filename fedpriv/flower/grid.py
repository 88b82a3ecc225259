"""A Flower grid whose nodes live in this process: no Ray, no socket and no telemetry."""

import copy
from collections.abc import Iterable, Sequence
from itertools import count

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

# Not public, but no message can be made until the first is set, and a grid must hold the second.
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN = 1
_SERVER = 1  # the node id of Flower's SuperLink
FIRST_NODE = _SERVER + 1


class InProcessGrid(Grid):
    """Delivers each message as it is pushed. An exception in a client reaches the server's caller as it is."""

    def __init__(self, app: ClientApp, nodes: int, states: Sequence[RecordDict] = ()) -> None:
        self._app = app
        self._run = Run.create_empty(RUN)
        states = states or [RecordDict() for _ in range(nodes)]
        self._contexts = {
            node: Context(RUN, node, {"partition-id": index, "num-partitions": nodes}, states[index], {})
            for index, node in enumerate(range(FIRST_NODE, FIRST_NODE + nodes))
        }
        self._ids = map(str, count())
        self._replies: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        # A copy, as a network would give: strategies share one content among all recipients. Array bytes stay shared.
        replies = {
            next(self._ids): self._app(copy.deepcopy(message), self._contexts[message.metadata.dst_node_id])
            for message in messages
        }
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


def identify() -> None:
    """Let this process make a server's messages."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN, _SERVER, 1


def run_in_process(server: ServerApp, client: ClientApp, nodes: int, states: Sequence[RecordDict] = ()) -> None:
    """The nodes keep their state in `states`, if it is given."""
    identify()
    server(InProcessGrid(client, nodes, states), Context(RUN, _SERVER, {}, RecordDict(), {}))
