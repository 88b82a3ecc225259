"""The server's side of a round: the one path that every algorithm, behavior and placement takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.federation.behavior import Dispatch, Server
from fedpriv.federation.messages import Assignment, Diagnostics, Exchange, Order, Reply
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.terms import Terms
from fedpriv.federation.views import SeenUpdate
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.workload import Ints, Ledger
from fedpriv.rng import Key


@dataclass(frozen=True, eq=False)
class Coordinator:
    """`model` and `ledger` are all that a round changes."""

    terms: Terms
    model: GlobalModel
    ledger: Ledger
    behaviors: Sequence[Server]
    key: Key

    @property
    def weights(self) -> Tensor:
        return self.model.weights

    @property
    def released(self) -> Tensor:
        return self.model.released

    def play(self, cohort: Ints, exchange: Exchange) -> Diagnostics:
        """A round. Its clients train in one wave, or under DSSGD in many, and each wave ends in a release."""
        self.ledger.charge(cohort)  # first, so that a round that fails halfway is still paid for
        diagnostics, round = Diagnostics(), self.ledger.rounds
        for number, wave in enumerate(self.terms.plan.waves(cohort, self.key.child("waves", round))):
            diagnostics.add(self._wave(number, wave, exchange))
        self.model.end_round(round, self.terms.plan)
        return diagnostics

    def _wave(self, number: int, clients: Ints, exchange: Exchange) -> Diagnostics:
        channel = self.terms.plan.channel
        weights = self.weights.clone()  # views keep it, and the optimizer works in place
        dispatches = [behavior.dispatch(self.ledger.rounds, clients.copy(), weights) for behavior in self.behaviors]
        discarded = _among(clients, [dispatch.discard for dispatch in dispatches])
        self.ledger.acted_on_updates |= any(dispatch.informed for dispatch in dispatches)
        order = self._order(number, clients, weights, dispatches)

        replies = sorted(exchange(order), key=lambda reply: reply.node)
        apart = dict(sorted(item for reply in replies for item in reply.apart.items()))
        kept = [channel.admit(message) for client, message in apart.items() if client not in discarded]
        total, wrapped = channel.decode(add_up(channel, [*(reply.total for reply in replies), *kept]))

        for behavior, dispatch in zip(self.behaviors, dispatches, strict=True):
            for seen in self._view(order, weights, _among(clients, [dispatch.watch]), apart, total):
                behavior.observe(seen)
        # Also for a wave that is given up: correlated noise is accounted by its place in the run.
        total.add_(self._noise(order))
        if self.terms.secure and len(discarded):
            self.ledger.gave_up_a_round = True
        else:
            self._step(order, total, np.setdiff1d(clients, discarded, assume_unique=True), kept, replies)

        diagnostics = Diagnostics(bytes_down=order.size(), bytes_up=self.terms.upload_size(order, apart))
        diagnostics.events["wrapped"] = wrapped
        for reply in replies:
            diagnostics.add(reply.diagnostics)
        return diagnostics

    def _order(self, number: int, clients: Ints, weights: Tensor, dispatches: Sequence[Dispatch]) -> Order:
        assignments, rest = [], clients
        for crafted in (each for dispatch in dispatches for each in dispatch.crafted):
            assignments.append(Assignment(crafted.weights.detach(), np.intersect1d(rest, crafted.clients)))
            rest = np.setdiff1d(rest, crafted.clients)
        work = self.terms.plan.work
        if work.sharing is not None and work.has_own_models:
            returning = self.ledger.turns[rest] > 1  # a first download is whole
            part = self.model.most_updated(work.sharing.download, self.key.child("ties", self.ledger.rounds, number))
            assignments.append(Assignment(weights[part], rest[returning], part))
            rest = rest[~returning]
        wanted = [(*dispatch.watch, *dispatch.discard) for dispatch in dispatches]
        apart = clients[:0] if self.terms.secure else clients if self.terms.plan.last_cut else _among(clients, wanted)
        pooled = np.setdiff1d(clients, apart, assume_unique=True)
        assignments.append(Assignment(weights, rest))
        return Order(self.ledger.rounds, tuple(assignments), apart, pooled, number, self.model.clip)

    def _view(
        self, order: Order, weights: Tensor, watched: Ints, apart: dict[int, Tensor], total: Tensor
    ) -> list[SeenUpdate]:
        if self.terms.secure:
            received = [(order.pooled, total)] if len(watched) else []
        else:
            received = [(np.array([client]), apart[client]) for client in watched.tolist()]
        plan, views = self.terms.plan, []
        whole = [each for each in order.assignments if each.coordinates is None]
        for clients, message in received:
            sent = next((each.weights for each in whole if np.isin(clients, each.clients).all()), weights)
            mean = message / (float(plan.weights[clients].sum()) * plan.stretch(order.clip))
            recipe = replace(self.terms.recipe(clients.tolist()), update_clip=order.clip or plan.update_clip)
            views.append(SeenUpdate(order.round, tuple(clients.tolist()), sent, mean, recipe))
        return views

    def _noise(self, order: Order) -> Tensor | float:
        plan = self.terms.plan
        noise = plan.channel.server_noise(plan.noise_key(self.key.child("noise", order.round, order.wave)))
        if plan.toeplitz is None or self.model.past_noise is None or isinstance(noise, float):
            return noise
        return plan.toeplitz.correlate(noise, self.model.past_noise)

    def _step(self, order: Order, total: Tensor, clients: Ints, kept: list[Tensor], replies: list[Reply]) -> None:
        """From the noisy `total` of these clients. The messages that came apart are `kept`."""
        plan, model = self.terms.plan, self.model
        if plan.adaptive is not None and model.clip is not None:
            key = plan.noise_key(self.key.child("votes", order.round, order.wave))
            model.clip = plan.adaptive.next(model.clip, sum(reply.votes for reply in replies), key)
        if plan.work.sharing is not None:
            # Counters show in later downloads, so they may use a client's own message only if its noise is in it.
            model.count(kept if plan.last_cut and kept else [total], plan.work.sharing.upload.count * len(clients))
        if (denominator := plan.denominator(clients)) == 0:
            return
        model.step(total.div_(denominator * plan.stretch(order.clip)))
        if not self.weights.sum().isfinite():
            raise RunError(
                f"Round {order.round}: the global model is no longer finite. Lower algorithm.lr or algorithm.server_lr."
            )


def _among(cohort: Ints, wishes: Sequence[Sequence[int]]) -> Ints:
    return np.intersect1d(cohort, np.array([client for wish in wishes for client in wish], np.int64))
