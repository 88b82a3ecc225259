"""The clients' side of a round. One node hosts a shard of them, and trains them together."""

from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.data import Holdings, Records
from fedpriv.engine import Engine, Group, Updates
from fedpriv.engine.loop import Rows
from fedpriv.errors import RunError
from fedpriv.federation.behavior import Client, Defense, Turn
from fedpriv.federation.messages import Assignment, Diagnostics, Order, Reply
from fedpriv.privacy.adaptive import votes_of
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

Memory = MutableMapping[int, dict[str, Tensor]]

OWN_MODEL = "own model"  # its name in a client's memory
_DEFENDED_FLOATS = 2**22


@dataclass(frozen=True, eq=False)
class Node:
    """Every stream derives from the round and the client, so a run does not depend on how it is sharded."""

    records: Records
    holdings: Holdings
    plan: Plan
    engine: Engine
    behavior: Client
    defense: Defense | None
    key: Key

    def group(self, round: int, client: int) -> Group:
        return self.plan.group(client, self.holdings.rows_of(client), self.key.child("turn", round, client))

    def work(self, node: int, order: Order, memory: Memory) -> Reply:
        shift = _Shift(self, order, memory, Diagnostics())
        sums, apart = [], {}
        for assignment in order.assignments:
            # A selection that follows the noise needs each client's own draw.
            is_alone = np.isin(assignment.clients, order.apart) | (self.plan.last_cut is not None)
            if not is_alone.all():
                sums.append(shift.messages(replace(assignment, clients=assignment.clients[~is_alone])))
            for client in assignment.clients[is_alone].tolist():
                message = self._finish(shift.messages(replace(assignment, clients=np.array([client]))), order, client)
                if client in order.apart:
                    apart[client] = message
                else:
                    sums.append(message)
        total = add_up(self.plan.channel, sums)
        if self.plan.last_cut is None:
            self._noise(total, order.pooled, self.key.child("pooled noise", order.round, order.wave))
        return Reply(node, total, apart, shift.diagnostics, shift.votes)

    def _finish(self, message: Tensor, order: Order, client: int) -> Tensor:
        key = self.key.child("noise", order.round, client)
        self._noise(message, np.array([client]), key)
        cut = self.plan.last_cut
        return message if cut is None else cut.apply(message, self.plan.noise_key(key).child("selection"))

    def _noise(self, message: Tensor, clients: Ints, key: Key) -> None:
        message.add_(self.plan.channel.client_noise(clients, self.plan.noise_key(key)))


@dataclass(eq=False)
class _Shift:
    """A node during one wave."""

    node: Node
    order: Order
    memory: Memory
    diagnostics: Diagnostics
    votes: float = 0.0

    @property
    def round(self) -> int:
        return self.order.round

    def messages(self, assignment: Assignment) -> Tensor:
        """The sum of these clients' messages, before noise."""
        return add_up(self.node.plan.channel, (self._encode(*chunk) for chunk in self._updates(assignment)))

    def _encode(self, clients: Ints, keys: Sequence[Key], updates: Updates) -> Tensor:
        plan = self.node.plan
        scales, broken = plan.scales(updates, clients, self.order.clip)
        if len(broken) and plan.claim is None:
            raise RunError(
                f"Round {self.round}: the update of client {broken[0]} is not finite. "
                "Lower algorithm.lr, or check that client's records."
            )
        self.diagnostics.events["non_finite"] += len(broken) + int(updates.dropped.sum())
        if self.order.clip is not None:
            self.votes += votes_of(updates.norms(), self.order.clip)
        return plan.channel.encode(updates, scales, keys)

    def _updates(self, assignment: Assignment) -> Iterator[tuple[Ints, Sequence[Key], Updates]]:
        deviant = []
        for client in self.node.behavior.plays(assignment.clients).tolist():
            update = self._act(client, self._start(client, assignment))
            if update is not None:
                deviant.append(client)
                keys, updates = [self.node.group(self.round, client).key], _as_updates(update[None])
                self._keep_models(np.array([client]), assignment, updates)
                yield np.array([client]), keys, self._cut(updates, keys)

        honest = np.setdiff1d(assignment.clients, deviant, assume_unique=True)
        groups = [self.node.group(self.round, client) for client in honest.tolist()]
        self.diagnostics.records += sum(len(batch) for group in groups for batch in group.batches)
        starts = assignment.weights
        if assignment.coordinates is not None and groups:
            starts = torch.stack([self._start(client, assignment) for client in honest.tolist()])
        for trained in self._train(starts, groups) if groups else ():
            self.diagnostics.loss += float(trained.losses.sum())
            self._keep_models(honest[trained.groups], assignment, trained)
            for chunk, updates in self._defended(trained):
                keys = [groups[index].key for index in chunk.tolist()]
                yield honest[chunk], keys, self._cut(updates, keys)

    def _start(self, client: int, assignment: Assignment) -> Tensor:
        if assignment.coordinates is None:
            return assignment.weights
        return self.memory[client][OWN_MODEL].index_copy(0, assignment.coordinates, assignment.weights)

    def _keep_models(self, clients: Ints, assignment: Assignment, updates: Updates) -> None:
        if self.node.plan.work.has_own_models:
            for client, update in zip(clients.tolist(), updates.full(), strict=True):
                self.memory.setdefault(client, {})[OWN_MODEL] = self._start(client, assignment) - update

    def _train(self, weights: Tensor, groups: Sequence[Group]) -> Iterator[Updates]:
        return self.node.engine.train(weights, self.node.records.x, self.node.records.y, groups, self.node.plan.rule)

    def _defended(self, updates: Updates) -> Iterator[tuple[Ints, Updates]]:
        if self.node.defense is None:
            yield updates.groups, updates
            return
        for block in torch.arange(len(updates.groups)).split(max(1, _DEFENDED_FLOATS // self.node.plan.work.dimension)):
            yield updates.groups[block.numpy()], _as_updates(self.node.defense.apply(updates.full(block)))

    def _cut(self, updates: Updates, keys: Sequence[Key]) -> Updates:
        if (cut := self.node.plan.first_cut) is None:
            return updates
        rows = zip(updates.full(), keys, strict=True)
        return _as_updates(torch.stack([cut.apply(row, key.child("selection")) for row, key in rows]))

    def _act(self, client: int, weights: Tensor) -> Tensor | None:
        group = self.node.group(self.round, client)
        rows = self.node.holdings.rows_of(client)
        turn = Turn(
            round=self.round,
            client=client,
            weights=weights,
            x=self.node.records.x[rows],
            y=self.node.records.y[rows],
            key=group.key.child("behavior"),
            memory=self.memory.setdefault(client, {}),
            train=lambda start: next(self._train(start, [group])).full()[0],
            note=lambda event: self.diagnostics.events.update([event]),
            clip=self.order.clip,
        )
        update = self.node.behavior.act(turn)
        if update is None:
            return None
        if update.shape != weights.shape:
            raise RunError(
                f"Round {self.round}: client {client} gave an update of shape {tuple(update.shape)}, "
                f"not {tuple(weights.shape)}."
            )
        if self.node.plan.claim is not None and not update.isfinite().all():
            turn.note("non_finite")
            return torch.zeros_like(weights)
        return update.detach().to(weights)


def _as_updates(rows: Tensor) -> Updates:
    return Rows(np.arange(len(rows)), torch.zeros(len(rows)), torch.zeros(len(rows), dtype=torch.int64), rows)
