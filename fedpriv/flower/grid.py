"""A Flower grid whose nodes live in this process: no Ray, no socket and no telemetry."""

import copy
import math
import time
from collections.abc import Iterable, Sequence
from itertools import count

from flwr.app import Context, Error, Message, RecordDict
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

    def __init__(self, app: ClientApp, nodes: int, states: Sequence[RecordDict] = (), copies: bool = True) -> None:
        self._app, self._copies = app, copies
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

    def deliver(self, messages: Iterable[Message]) -> list[Message]:
        # A copy, as a network would give: strategies share one content among all recipients. Array bytes stay shared.
        arriving = map(copy.deepcopy, messages) if self._copies else messages
        return [self._app(each, self._contexts[each.metadata.dst_node_id]) for each in arriving]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        replies = {next(self._ids): reply for reply in self.deliver(messages)}
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


def identify() -> None:
    """Let this process make a server's messages, unless Flower's own runtime already has."""
    try:
        _ = TaskIdentity.run_id
    except RuntimeError:
        TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN, _SERVER, 1


def run_in_process(
    server: ServerApp, client: ClientApp, nodes: int, states: Sequence[RecordDict] = (), copies: bool = True
) -> None:
    """The nodes keep their state in `states`, if it is given. A server that packs each message anew needs no copies."""
    serve(server, InProcessGrid(client, nodes, states, copies))


def serve(server: ServerApp, grid: Grid) -> None:
    """Run it in this thread."""
    identify()
    server(grid, Context(RUN, _SERVER, {}, RecordDict(), {}))


def gather(grid: Grid, messages: Sequence[Message], poll: float, timeout: float = math.inf) -> list[Message]:
    """The reply to each message, or an error in its place. Flower's `send_and_receive` sleeps up to 3 s at a time."""
    sent, deadline = list(grid.push_messages(messages)), time.monotonic() + timeout
    replies: dict[str, Message] = {}
    while (waiting := [each for each in sent if each and each not in replies]) and time.monotonic() < deadline:
        time.sleep(poll)
        replies |= {reply.metadata.reply_to_message_id: reply for reply in grid.pull_messages(waiting)}
    late = Error(0, f"no reply within {timeout:g} s")
    return [replies.get(each.metadata.message_id) or Message(late, reply_to=each) for each in messages]
