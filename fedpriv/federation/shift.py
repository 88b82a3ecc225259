"""A node's clients during one wave: each trains or deviates, and applies its defense. `outbox` takes it from there."""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fedpriv.data import Records
from fedpriv.engine import Group, Updates
from fedpriv.engine.loop import Rows
from fedpriv.errors import RunError
from fedpriv.federation.behavior import Turn
from fedpriv.federation.defense import Defense, defend
from fedpriv.federation.messages import Assignment, Diagnostics, Order
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

if TYPE_CHECKING:
    from fedpriv.federation.node import Node

Memory = MutableMapping[int, dict[str, Tensor]]

OWN_MODEL = "own model"  # its name in a client's memory
_DEFENSE = "defense: "  # begins the names of what a defense keeps there
_BLOCK_FLOATS = 2**22  # of the updates that are built in full at once


@dataclass(frozen=True, eq=False)
class Chunk:
    """The updates of some clients, and the key of each one's turn."""

    clients: Ints
    keys: Sequence[Key]
    updates: Updates
    dimension: int

    @staticmethod
    def of(clients: Ints, keys: Sequence[Key], rows: Tensor) -> "Chunk":
        return Chunk(clients, keys, as_updates(rows), rows.shape[1])

    def blocks(self) -> Iterator[tuple[list[int], Tensor]]:
        """A few positions at a time, with their updates in full, on the host."""
        for block in torch.arange(len(self.clients)).split(max(1, _BLOCK_FLOATS // self.dimension)):
            yield block.tolist(), self.updates.full(block).cpu()

    def rows(self) -> Iterator[tuple[int, Tensor]]:
        for positions, rows in self.blocks():
            yield from zip(positions, rows, strict=True)


@dataclass(eq=False)
class Shift:
    node: "Node"
    order: Order
    memory: Memory
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    def updates(self, assignment: Assignment) -> Iterator[Chunk]:
        """As they are just before the clip. A chunk is valid until the next is asked for."""
        deviant = []
        for client in self.node.behavior.plays(assignment.clients).tolist():
            group = self.node.group(self.order.round, client)
            if (update := self._act(client, group, self._start(client, assignment))) is not None:
                deviant.append(client)
                chunk = Chunk.of(np.array([client]), [group.key], update[None])
                self._keep_models(chunk, assignment)
                yield self._cut(chunk)
        honest = np.setdiff1d(assignment.clients, deviant, assume_unique=True)
        for chunk in self._train(assignment.of(honest)) if len(honest) else ():
            self._keep_models(chunk, assignment)
            defense = self.node.defense
            yield from map(self._cut, [chunk] if defense is None else self._defended(chunk, defense))

    def withhold(self, assignment: Assignment) -> None:
        """These clients have no masks to send under. They still train, so that they remember what they would have."""
        for _ in self.updates(assignment):
            pass

    def miss(self, assignment: Assignment) -> None:
        """These clients vanish before they train, but keep what they downloaded."""
        if self.node.plan.work.has_own_models:
            for client in assignment.clients.tolist():
                self.memory.setdefault(client, {})[OWN_MODEL] = self._start(client, assignment).clone()

    def _train(self, assignment: Assignment) -> Iterator[Chunk]:
        clients, starts = assignment.clients, assignment.weights
        groups = [self.node.group(self.order.round, client) for client in clients.tolist()]
        self.diagnostics.records += sum(len(batch) for group in groups for batch in group.batches)
        if assignment.coordinates is not None:
            starts = torch.stack([self._start(client, assignment) for client in clients.tolist()])
        for updates in self.node.train(starts, groups):
            self.diagnostics.loss += float(updates.losses.sum())
            keys = [groups[index].key for index in updates.groups.tolist()]
            yield Chunk(clients[updates.groups], keys, updates, self.node.plan.work.dimension)

    def _start(self, client: int, assignment: Assignment) -> Tensor:
        if assignment.coordinates is None:
            return assignment.weights
        return self.memory[client][OWN_MODEL].index_copy(0, assignment.coordinates, assignment.weights)

    def _keep_models(self, chunk: Chunk, assignment: Assignment) -> None:
        if self.node.plan.work.has_own_models:
            for position, update in chunk.rows():
                client = int(chunk.clients[position])
                self.memory.setdefault(client, {})[OWN_MODEL] = self._start(client, assignment) - update

    def _defended(self, chunk: Chunk, defense: Defense) -> Iterator[Chunk]:
        plan = self.node.plan
        for positions, rows in chunk.blocks():
            clients, keys = chunk.clients[positions], [chunk.keys[position] for position in positions]
            for client, key, row in zip(clients.tolist(), keys, rows, strict=True):
                if not row.isfinite().all():
                    if plan.claim is None:
                        continue  # it stops the run, and a defense must not hide it
                    self.diagnostics.events["non_finite"] += 1
                    row.zero_()  # before the defense, which may be what adds the noise
                with self._memory(client, _DEFENSE) as memory:
                    row.copy_(defend(defense, row.clone(), plan.noise_key(key.child("defense")), memory))
            yield Chunk.of(clients, keys, rows)

    def _cut(self, chunk: Chunk) -> Chunk:
        if (cut := self.node.plan.first_cut) is None:
            return chunk
        rows = [cut.apply(row, chunk.keys[position].child("selection")) for position, row in chunk.rows()]
        return Chunk.of(chunk.clients, chunk.keys, torch.stack(rows))

    def _act(self, client: int, group: Group, weights: Tensor) -> Tensor | None:
        """The update that the client's behavior makes up, or None if it trains honestly."""
        node, rows = self.node, self.node.holdings.rows_of(client)

        def train(start: Tensor, group: Group = group, records: Records | None = None) -> Tensor:
            return next(node.train(start, [group], records)).full()[0].cpu()

        def train_on(x: Tensor, y: Tensor) -> Tensor:
            other = node.plan.group(client, np.arange(len(y)), group.key.child("other records"))
            return train(weights, other, Records(x, y))

        turn = Turn(
            round=self.order.round,
            client=client,
            weights=weights,
            x=node.records.x[rows],
            y=node.records.y[rows],
            key=group.key.child("behavior"),
            memory={},
            train=train,
            train_on=train_on,
            note=lambda event: self.diagnostics.events.update([event]),
            clip=self.order.clip,
        )
        with self._memory(client, "") as memory:
            update = node.behavior.act(replace(turn, memory=memory))
        if update is None:
            return None
        if update.shape != weights.shape:
            raise RunError(
                f"Round {turn.round}: client {client} gave an update of shape {tuple(update.shape)}, "
                f"not {tuple(weights.shape)}."
            )
        if node.plan.claim is not None and not update.isfinite().all():
            turn.note("non_finite")
            return torch.zeros_like(weights)
        return update.detach().to(weights)

    @contextmanager
    def _memory(self, client: int, prefix: str) -> Iterator[dict[str, Tensor]]:
        """The defense's part of a client's memory or, with no prefix, the rest."""
        whole = self.memory.setdefault(client, {})
        names = [name for name in whole if name.startswith(_DEFENSE) == bool(prefix)]
        part = {name.removeprefix(prefix): whole.pop(name) for name in names}
        yield part
        if not all(isinstance(kept, Tensor) for kept in part.values()):
            raise RunError(
                f"Round {self.order.round}: client {client} can remember only tensors. Wrap a number in torch.tensor."
            )
        whole.update({f"{prefix}{name}": kept.detach() for name, kept in part.items()})


def as_updates(rows: Tensor) -> Updates:
    return Rows(np.arange(len(rows)), torch.zeros(len(rows)), torch.zeros(len(rows), dtype=torch.int64), rows)
