"""The ServerApp and the ClientApp, on Flower's Message API."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import Mod
from flwr.serverapp import Grid, ServerApp
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.federation.messages import Order, Reply
from fedpriv.federation.node import Node
from fedpriv.flower.mail import keep_host, take_host
from fedpriv.flower.records import pack_order, pack_reply, pack_tensors, unpack_order, unpack_reply, unpack_tensors


@dataclass(frozen=True)
class Nodes:
    """The clients' nodes, as the server reaches them."""

    grid: Grid

    def exchange(self, order: Order) -> list[Reply]:
        def content(index: int, nodes: int) -> RecordDict:
            return pack_order(order.for_node(index, nodes), index)

        return [unpack_reply(reply) for reply in self._ask(MessageType.TRAIN, f"Round {order.round}", content)]

    def memories(self) -> dict[int, dict[str, Tensor]]:
        """What the adversarial clients remember, for the experimenter to score."""
        replies = self._ask(MessageType.QUERY, "After training", lambda index, nodes: RecordDict())
        return {int(client): unpack_tensors(kept) for reply in replies for client, kept in reply.array_records.items()}

    def _ask(self, kind: str, when: str, content: Callable[[int, int], RecordDict]) -> list[RecordDict]:
        nodes = sorted(self.grid.get_node_ids())
        messages = [Message(content(index, len(nodes)), node, kind, group_id=when) for index, node in enumerate(nodes)]
        replies = list(self.grid.send_and_receive(messages))
        # Going on without a node would leave out its share of the noise.
        for reply in replies:
            if reply.has_error():
                raise RunError(f"{when}: node {reply.metadata.src_node_id} failed: {reply.error.reason}")
        if len(replies) < len(nodes):
            raise RunError(f"{when}: only {len(replies)} of {len(nodes)} nodes replied.")
        return [reply.content for reply in replies]


def server_app(program: Callable[[Nodes], None]) -> ServerApp:
    """An app that runs `program`, which plays the rounds."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        program(Nodes(grid))

    return app


def work(node: Node, index: int, order: Order, state: RecordDict) -> Reply:
    """The node's work, with what its clients remember taken from `state` and put back."""
    stored, host = state.array_records, take_host(state)
    remembering = node.remembering(order.clients)
    memory = {each: unpack_tensors(stored[str(each)]) for each in remembering.tolist() if str(each) in stored}
    reply = node.work(index, order, memory, host)
    keep_host(state, host, order.request)
    for client, tensors in memory.items():
        if tensors or str(client) in stored:
            state[str(client)] = pack_tensors(tensors)
    return reply


def client_app(node: Node, mods: Sequence[Mod] = ()) -> ClientApp:
    """An app that trains whichever of its clients a message names. What they remember lives in the node's context."""
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message: Message, context: Context) -> Message:
        order, index = unpack_order(message.content)
        reply = work(node, index, order, context.state)
        return Message(pack_reply(reply, sparse=node.plan.last_cut is not None), reply_to=message)

    @app.query()
    def recall(message: Message, context: Context) -> Message:
        stored = context.state.array_records
        players = node.behavior.plays(np.array(sorted(map(int, stored)), np.int64))
        return Message(RecordDict({str(client): stored[str(client)] for client in players}), reply_to=message)

    return app
