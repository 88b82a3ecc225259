"""The server's side of a round: the one path that every algorithm, behavior and placement takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.federation.aggregation import Aggregation
from fedpriv.federation.behavior import Dispatch, Server
from fedpriv.federation.messages import Assignment, Diagnostics, Exchange, Order, nobody
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.summation import Arrival, collect
from fedpriv.federation.terms import Terms
from fedpriv.federation.views import SeenUpdate
from fedpriv.privacy.channel import add_up
from fedpriv.privacy.discrete import DiscreteChannel
from fedpriv.privacy.workload import Ints, Ledger
from fedpriv.rng import Key


@dataclass(frozen=True, eq=False)
class Coordinator:
    """`model`, `ledger` and the rule in `aggregation` are all that a round changes."""

    terms: Terms
    model: GlobalModel
    ledger: Ledger
    behaviors: Sequence[Server]
    key: Key
    aggregation: Aggregation | None = None  # in place of the weighted mean
    public_key: Key | None = None  # in place of `key`, for a run that must have the waves and graphs of another

    @property
    def weights(self) -> Tensor:
        return self.model.weights

    @property
    def released(self) -> Tensor:
        return self.model.released

    @property
    def reads_each(self) -> bool:
        """Whether the model is made from single updates, and not from their sum."""
        return self.aggregation is not None and not self.aggregation.on_mean

    @property
    def _public_key(self) -> Key:
        return self.public_key or self.key

    def play(self, cohort: Ints, exchange: Exchange) -> Diagnostics:
        """A round. Its clients train in one wave, or under DSSGD in many, and each wave ends in a release."""
        self.ledger.charge(cohort)  # first, so that a round that fails halfway is still paid for
        diagnostics, round = Diagnostics(), self.ledger.rounds
        for number, wave in enumerate(self.terms.plan.waves(cohort, self._public_key.child("waves", round))):
            diagnostics.add(self._wave(number, wave, exchange))
        self.model.end_round(round, self.terms.plan)
        return diagnostics

    def _wave(self, number: int, clients: Ints, exchange: Exchange) -> Diagnostics:
        plan, ledger = self.terms.plan, self.ledger
        weights = self.weights.clone()  # views keep it, and the optimizer works in place
        dispatches = [behavior.dispatch(ledger.rounds, clients.copy(), weights) for behavior in self.behaviors]
        discarded = _among(clients, [dispatch.discard for dispatch in dispatches])
        ledger.acted_on_updates |= any(dispatch.informed for dispatch in dispatches)
        order = self._order(number, clients, weights, dispatches)
        arrival = collect(self.terms, order, exchange, self._public_key.child("summation", order.round, number))

        if arrival.total is not None:
            muted = _among(clients, [dispatch.muted for dispatch in dispatches])
            for behavior, dispatch in zip(self.behaviors, dispatches, strict=True):
                for seen in self._view(order, weights, _among(clients, [dispatch.watch]), muted, arrival):
                    behavior.observe(seen)
        # Also for a wave that is given up: correlated noise is accounted by its place in the run.
        noise = self._noise(order)
        is_given_up = arrival.total is None or arrival.is_garbled or (self.terms.secure and len(discarded) > 0)
        self._note_cover(order, arrival, is_published=not is_given_up)
        events = arrival.diagnostics.events
        events.update(dropped_sums=int(arrival.total is None), garbled_sums=int(arrival.is_garbled))
        if is_given_up or arrival.total is None:
            ledger.gave_up_a_round = True
        else:
            kept = [message for client, message in arrival.apart.items() if client not in discarded]
            if not self.terms.secure:
                kept = list(map(plan.channel.admit, kept))
            total, events["wrapped"] = plan.decode(add_up(plan, [arrival.total, *kept]))
            contributors = np.setdiff1d(arrival.delivered, discarded, assume_unique=True)
            self._step(order, total.add_(noise), contributors, kept, arrival.votes)
        return arrival.diagnostics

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
        assignments.append(Assignment(weights, rest))
        sybils = _among(clients, [dispatch.sybils for dispatch in dispatches])
        real = np.setdiff1d(clients, sybils, assume_unique=True)
        colluders = self.terms.threat.colluding(real, work.clients)
        wanted = [(*dispatch.watch, *dispatch.discard) for dispatch in dispatches]
        needs_all = self.terms.plan.last_cut or self.reads_each
        apart = nobody() if self.terms.secure else real if needs_all else _among(real, wanted)
        pooled = np.setdiff1d(real, np.append(apart, colluders), assume_unique=True)
        return Order(self.ledger.rounds, tuple(assignments), apart, pooled, number, self.model.clip, sybils, colluders)

    def _view(
        self, order: Order, weights: Tensor, watched: Ints, muted: Ints, arrival: Arrival
    ) -> Iterator[SeenUpdate]:
        """Each watched client's own message where the server can read it, and the sum that holds the others."""
        if not len(watched):
            return
        plan, whole = self.terms.plan, [each for each in order.assignments if each.coordinates is None]
        watched = watched[watched < self.terms.honest]  # no guarantee covers the others, so none is attacked alone
        received = [
            (np.array([each]), nobody(), arrival.apart[each]) for each in watched.tolist() if each in arrival.apart
        ]
        summed = np.setdiff1d(np.intersect1d(arrival.delivered, order.pooled), list(arrival.apart))
        if arrival.total is not None and np.isin(watched, senders := np.setdiff1d(summed, muted)).any():
            received.append((senders, np.intersect1d(summed, muted), arrival.total))
        for clients, silent, message in received:
            sent = next((each.weights for each in whole if np.isin(clients, each.clients).all()), weights)
            mean = plan.decode(message)[0] / (float(plan.weights[clients].sum()) * plan.stretch(order.clip))
            recipe = self.terms.recipe(clients.tolist(), silent.tolist())
            recipe = replace(recipe, update_clip=order.clip or plan.update_clip)
            yield SeenUpdate(order.round, tuple(clients.tolist()), sent, mean, recipe)

    def _note_cover(self, order: Order, arrival: Arrival, is_published: bool) -> None:
        """Tell the ledger how many shares of distributed noise hid each honest client."""
        threat, plan, ledger = self.terms.threat, self.terms.plan, self.ledger
        if not isinstance(plan.channel, DiscreteChannel):
            return
        honest = self.terms.honest
        for crowd in arrival.crowds:
            ledger.note_cover(ledger.server_cover, crowd[crowd < honest], int((crowd < honest).sum()))
        if is_published:
            real = np.setdiff1d(arrival.delivered, order.sybils)
            shares = len(real) - len(threat.withholding(real, plan.work.clients))
            ledger.note_cover(ledger.public_cover, real[real < honest], shares)

    def _noise(self, order: Order) -> Tensor | float:
        plan = self.terms.plan
        noise = plan.channel.server_noise(plan.noise_key(self.key.child("noise", order.round, order.wave)))
        if plan.toeplitz is None or self.model.past_noise is None or isinstance(noise, float):
            return noise
        return plan.toeplitz.correlate(noise, self.model.past_noise)

    def _step(self, order: Order, total: Tensor, clients: Ints, kept: list[Tensor], votes: float) -> None:
        """From the noisy `total` of these clients. The messages that came apart are `kept`."""
        plan, model = self.terms.plan, self.model
        if plan.adaptive is not None and model.clip is not None:
            key = plan.noise_key(self.key.child("votes", order.round, order.wave))
            model.clip = plan.adaptive.next(model.clip, votes, key)
        if plan.work.sharing is not None:
            # Counters show in later downloads, so they may use a client's own message only if its noise is in it.
            own = plan.last_cut is not None and not self.terms.secure and kept
            model.count(own or [total], plan.work.sharing.upload.count * len(clients))
        if (denominator := plan.denominator(clients)) == 0:
            return
        model.step(self._aggregate(order, total.div_(denominator * plan.stretch(order.clip)), clients, kept))
        if not self.weights.sum().isfinite():
            raise RunError(
                f"Round {order.round}: the global model is no longer finite. Lower algorithm.lr or algorithm.server_lr."
            )

    def _aggregate(self, order: Order, mean: Tensor, clients: Ints, kept: list[Tensor]) -> Tensor:
        if self.aggregation is None:
            return mean
        updates, shares = mean[None], torch.ones(1)
        if self.reads_each:  # then every message came apart, and `kept` is in the order of `clients`
            shares = torch.from_numpy(self.terms.plan.weights[clients]).to(mean)
            updates = torch.stack(kept).to(mean) / shares[:, None]
        return self.aggregation.apply(order.round, self.model, updates, shares, self.key.child("rule", order.round))


def _among(cohort: Ints, wishes: Sequence[Sequence[int]]) -> Ints:
    return np.intersect1d(cohort, np.array([client for wish in wishes for client in wish], np.int64))
