"""The server's way to SuperNodes that hold one client each, and may die."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedpriv.errors import RunError, UserError
from fedpriv.federation.messages import Diagnostics, Order, Reply, nobody
from fedpriv.federation.terms import Terms
from fedpriv.flower.grid import gather
from fedpriv.flower.mail import pack_request, unpack_mail
from fedpriv.flower.records import pack_order, unpack_reply
from fedpriv.flower.refusal import LOG, REFUSED
from fedpriv.flower.site import silence
from fedpriv.secagg import Stage

POLL_SECONDS = 0.2


@dataclass(eq=False)
class Sites:
    """A client that fails, or is silent for `timeout` seconds, is a dropout from then on."""

    grid: Grid
    terms: Terms
    timeout: float
    nodes: dict[int, int] = field(default_factory=dict)  # Flower's id of each client's node
    lost: dict[int, str] = field(default_factory=dict)  # when and how
    are_simulated: bool = False

    def meet(self, fingerprints: Mapping[str, str]) -> None:
        """Wait for every client, and check that each has these settings and its whole budget."""
        clients, deadline = self.terms.plan.work.clients, time.monotonic() + self.timeout
        LOG.info("Waiting for %s SuperNodes.", clients)
        while len(nodes := sorted(self.grid.get_node_ids())) < clients:
            if time.monotonic() > deadline:
                raise RunError(f"Only {len(nodes)} of {clients} SuperNodes connected in {self.timeout:g} s.")
            time.sleep(POLL_SECONDS)
        for node, reply in zip(nodes, self._send(MessageType.QUERY, nodes, lambda _: RecordDict()), strict=True):
            if reply.has_error():
                raise RunError(f"SuperNode {node} cannot take part: {reply.error.reason}.")
            about, theirs = cast(dict[str, Any], reply.content["about"]), reply.content.config_records["terms"]
            client = about["client"]
            if key := next((key for key, ours in fingerprints.items() if theirs.get(key) != ours), None):
                what = "test records or classes" if key == "data" else "settings"
                raise UserError(f"{key}: client {client} has other {what} than the server. Give all the same.")
            if client in self.nodes:
                raise UserError(f"Two SuperNodes are client {client}. Give each a number of its own in --node-config.")
            if about["spent"]:
                raise UserError(
                    f"Client {client} has spent {about['spent']} turn(s) of its budget in an earlier run. "
                    "To grant it a second budget, which adds to the first, its owner names a new ledger."
                )
            self.nodes[client] = node
            self.are_simulated |= about["simulated"]

    def exchange(self, order: Order) -> list[Reply]:
        if (request := order.request) is None or request.stage == Stage.UPDATE:
            return self._train(order)

        def content(client: int) -> RecordDict:
            return RecordDict({"request": pack_request(replace(request, mail={client: request.mail[client]}))})

        answers = self._ask(order.round, f"{MessageType.QUERY}.mail", list(request.mail), content)
        mails = {client: unpack_mail(answer.config_records["mail"]) for client, answer in answers.items()}
        mail = {client: mail[client] for client, mail in mails.items() if client in mail}
        return [Reply(0, torch.empty(0), {}, Diagnostics(), mail=mail)]

    def _train(self, order: Order) -> list[Reply]:
        def content(client: int) -> RecordDict:
            own = order.for_node(client, len(self.nodes))
            # These two would tell it the cohort, which may be secret.
            return pack_order(replace(own, apart=nobody(), pooled=nobody()), client)

        answers = self._ask(order.round, MessageType.TRAIN, order.clients.tolist(), content)
        missing = silence(self.terms, np.setdiff1d(order.clients, list(answers)).astype(np.int64))
        missing.diagnostics.events["dropouts"] = len(missing.absent)
        return [missing, *(self._read(client, unpack_reply(answer)) for client, answer in answers.items())]

    def _read(self, client: int, reply: Reply) -> Reply:
        if self.terms.masks:
            return reply
        # Only a message that comes apart is held to the server's clip.
        votes = float(np.clip(np.nan_to_num(reply.votes), -0.5, 0.5))
        return Reply(client, self.terms.plan.zero(), {client: reply.apart[client]}, reply.diagnostics, votes)

    def _ask(
        self, round: int, kind: str, clients: list[int], content: Callable[[int], RecordDict]
    ) -> dict[int, RecordDict]:
        asked, answers = {self.nodes[client]: client for client in clients if client not in self.lost}, {}
        replies = self._send(kind, list(asked), lambda node: content(asked[node]))
        for client, reply in zip(asked.values(), replies, strict=True):
            if not reply.has_error():
                answers[client] = reply.content
            elif reply.error.code == REFUSED:
                raise RunError(f"Round {round}: client {client} refused: {reply.error.reason}.")
            else:
                self.lost[client] = f"Client {client} dropped out in round {round}: {reply.error.reason}."
                LOG.warning("%s", self.lost[client])
        if len(self.lost) == len(self.nodes):
            raise RunError(f"Round {round}: no client is left. {' '.join(self.lost.values())}")
        return answers

    def _send(self, kind: str, nodes: list[int], content: Callable[[int], RecordDict]) -> list[Message]:
        messages = [Message(content(node), node, kind, ttl=self.timeout) for node in nodes]
        return gather(self.grid, messages, POLL_SECONDS, self.timeout) if messages else []
