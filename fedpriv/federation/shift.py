"""A node's clients during one wave: they train, or deviate, and their updates are bounded."""

from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fedpriv.data import Records
from fedpriv.engine import Group, Updates
from fedpriv.engine.loop import Rows
from fedpriv.errors import RunError
from fedpriv.federation.behavior import Turn
from fedpriv.federation.defense import defend
from fedpriv.federation.messages import Assignment, Diagnostics, Order
from fedpriv.privacy.adaptive import votes_of
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

if TYPE_CHECKING:
    from fedpriv.federation.node import Node

Memory = MutableMapping[int, dict[str, Tensor]]

OWN_MODEL = "own model"  # its name in a client's memory
_DEFENSE = "defense: "  # begins the names of what a defense keeps there
_BLOCK_FLOATS = 2**22  # of the updates that are built in full at once


@dataclass(eq=False)
class Shift:
    node: "Node"
    order: Order
    memory: Memory
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    votes: float = 0.0

    @property
    def round(self) -> int:
        return self.order.round

    def messages(self, assignment: Assignment) -> Tensor:
        """The sum of these clients' messages, before noise."""
        channel = self.node.plan.channel
        chunks = self._updates(assignment)
        return add_up(channel, (channel.encode(each, self._scales(who, each), keys) for who, keys, each in chunks))

    def each_message(self, assignment: Assignment) -> Iterator[tuple[int, Tensor]]:
        """Their real-valued messages one by one, before noise. They still train together."""
        for client, _, row, scale in self._rows(assignment):
            yield client, row.mul_(scale) if scale else row.zero_()

    def each_encoded(self, assignment: Assignment) -> Iterator[tuple[int, Tensor]]:
        """The same, as the channel sends them."""
        for client, key, row, scale in self._rows(assignment):
            yield client, self.node.plan.channel.encode(_as_updates(row[None]), scale[None], [key])

    def _rows(self, assignment: Assignment) -> Iterator[tuple[int, Key, Tensor, Tensor]]:
        for clients, keys, updates in self._updates(assignment):
            scales = self._scales(clients, updates)
            for block in self._blocks(updates):
                for position, row in zip(block.tolist(), updates.full(block).cpu(), strict=True):
                    yield int(clients[position]), keys[position], row, scales[position]

    def miss(self, assignment: Assignment) -> None:
        """These clients vanish before they train, but keep what they downloaded."""
        if self.node.plan.work.has_own_models:
            for client in assignment.clients.tolist():
                self.memory.setdefault(client, {})[OWN_MODEL] = self._start(client, assignment).clone()

    def _blocks(self, updates: Updates) -> Sequence[Tensor]:
        return torch.split(torch.arange(len(updates.groups)), max(1, _BLOCK_FLOATS // self.node.plan.work.dimension))

    def _scales(self, clients: Ints, updates: Updates) -> Tensor:
        plan = self.node.plan
        scales, broken = plan.scales(updates, clients, self.order.clip)
        if len(broken) and plan.claim is None:
            raise RunError(
                f"Round {self.round}: the update of client {broken[0]} is not finite. "
                "Lower algorithm.lr, or check that client's records."
            )
        self.diagnostics.events["non_finite"] += len(broken) + int(updates.dropped.sum())
        if self.order.clip is not None:
            self.votes += votes_of(updates.norms().cpu(), self.order.clip)
        return scales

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
        for trained in self.node.train(starts, groups) if groups else ():
            self.diagnostics.loss += float(trained.losses.sum())
            self._keep_models(honest[trained.groups], assignment, trained)
            for chunk, updates in self._defended(trained, honest, groups):
                keys = [groups[index].key for index in chunk.tolist()]
                yield honest[chunk], keys, self._cut(updates, keys)

    def _start(self, client: int, assignment: Assignment) -> Tensor:
        if assignment.coordinates is None:
            return assignment.weights
        return self.memory[client][OWN_MODEL].index_copy(0, assignment.coordinates, assignment.weights)

    def _keep_models(self, clients: Ints, assignment: Assignment, updates: Updates) -> None:
        if self.node.plan.work.has_own_models:
            for client, update in zip(clients.tolist(), updates.full().cpu(), strict=True):
                self.memory.setdefault(client, {})[OWN_MODEL] = self._start(client, assignment) - update

    def _train_on(self, client: int, weights: Tensor, key: Key, x: Tensor, y: Tensor) -> Tensor:
        group = self.node.plan.group(client, np.arange(len(y)), key)
        return next(self.node.train(weights, [group], Records(x, y))).full()[0].cpu()

    def _defended(self, updates: Updates, clients: Ints, groups: Sequence[Group]) -> Iterator[tuple[Ints, Updates]]:
        if (defense := self.node.defense) is None:
            yield updates.groups, updates
            return
        plan = self.node.plan
        for block in self._blocks(updates):
            chunk, rows = updates.groups[block.numpy()], updates.full(block).cpu()
            for at, row in zip(chunk.tolist(), rows, strict=True):
                if not row.isfinite().all():
                    if plan.claim is None:
                        continue  # it stops the run, and a defense must not hide it
                    self.diagnostics.events["non_finite"] += 1
                    row.zero_()  # before the defense, which may be what adds the noise
                with self._memory(int(clients[at]), _DEFENSE) as memory:
                    row.copy_(defend(defense, row.clone(), plan.noise_key(groups[at].key.child("defense")), memory))
            yield chunk, _as_updates(rows)

    @contextmanager
    def _memory(self, client: int, prefix: str) -> Iterator[dict[str, Tensor]]:
        """The defense's part of a client's memory or, with no prefix, the rest."""
        whole = self.memory.setdefault(client, {})
        names = [name for name in whole if name.startswith(_DEFENSE) == bool(prefix)]
        part = {name.removeprefix(prefix): whole.pop(name) for name in names}
        yield part
        if not all(isinstance(kept, Tensor) for kept in part.values()):
            raise RunError(
                f"Round {self.round}: client {client} can remember only tensors. Wrap a number in torch.tensor."
            )
        whole.update({f"{prefix}{name}": kept.detach() for name, kept in part.items()})

    def _cut(self, updates: Updates, keys: Sequence[Key]) -> Updates:
        if (cut := self.node.plan.first_cut) is None:
            return updates
        rows = zip(updates.full().cpu(), keys, strict=True)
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
            memory={},
            train=lambda start: next(self.node.train(start, [group])).full()[0].cpu(),
            train_on=partial(self._train_on, client, weights, group.key.child("other records")),
            note=lambda event: self.diagnostics.events.update([event]),
            clip=self.order.clip,
        )
        with self._memory(client, "") as memory:
            update = self.node.behavior.act(replace(turn, memory=memory))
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
