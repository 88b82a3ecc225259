"""The server's side of a round: the one path that every algorithm, behavior and placement takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.federation.aggregation import Aggregation
from fedpriv.federation.behavior import Dispatch, Server
from fedpriv.federation.messages import Assignment, Diagnostics, Exchange, Order, nobody
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.sight import seen_updates
from fedpriv.federation.summation import Arrival, collect
from fedpriv.federation.terms import Terms
from fedpriv.privacy.channel import add_up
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
        terms, ledger = self.terms, self.ledger
        weights = self.weights.clone()  # views keep it, and the optimizer works in place
        dispatches = [behavior.dispatch(ledger.rounds, clients.copy(), weights) for behavior in self.behaviors]
        ledger.acted_on_updates |= any(dispatch.informed for dispatch in dispatches)
        order = self._order(number, clients, weights, dispatches)
        arrival = collect(terms, order, exchange, self._public_key.child("summation", order.round, number))
        if arrival.total is not None:
            muted = _among(clients, [dispatch.muted for dispatch in dispatches])
            for behavior, dispatch in zip(self.behaviors, dispatches, strict=True):
                for seen in seen_updates(terms, order, arrival, weights, _among(clients, [dispatch.watch]), muted):
                    behavior.observe(seen)
        self._release(order, arrival, discarded=_among(clients, [dispatch.discard for dispatch in dispatches]))
        return arrival.diagnostics

    def _release(self, order: Order, arrival: Arrival, discarded: Ints) -> None:
        """Add the server's noise and step, or give the wave up."""
        plan, secure, events = self.terms.plan, self.terms.secure, arrival.diagnostics.events
        noise = self._noise(order)  # also for a wave that is given up: correlated noise is accounted by its place
        events.update(dropped_sums=int(arrival.total is None), garbled_sums=int(arrival.is_garbled))
        if arrival.total is None or arrival.is_garbled or (secure and len(discarded)):
            self._note_cover(order, arrival, is_published=False)
            self.ledger.gave_up_a_round = True
            return
        self._note_cover(order, arrival, is_published=True)
        kept = [message for client, message in arrival.apart.items() if client not in discarded]
        if not secure:
            kept = list(map(plan.channel.admit, kept))
        total, events["wrapped"] = plan.decode(add_up(plan, [arrival.total, *kept]))
        contributors = np.setdiff1d(arrival.delivered, discarded, assume_unique=True)
        self._step(order, total.add_(noise), contributors, kept, arrival.votes)

    def _order(self, number: int, clients: Ints, weights: Tensor, dispatches: Sequence[Dispatch]) -> Order:
        terms, assignments = self.terms, self._assignments(number, clients, weights, dispatches)
        sybils = _among(clients, [dispatch.sybils for dispatch in dispatches])
        real = np.setdiff1d(clients, sybils, assume_unique=True)
        colluders = terms.threat.colluding(real, terms.plan.work.clients)
        if terms.secure:
            apart = nobody()
        elif terms.plan.last_cut or self.reads_each:
            apart = real
        else:
            apart = _among(real, [(*dispatch.watch, *dispatch.discard) for dispatch in dispatches])
        pooled = np.setdiff1d(real, np.append(apart, colluders), assume_unique=True)
        return Order(self.ledger.rounds, assignments, apart, pooled, number, self.model.clip, sybils, colluders)

    def _assignments(
        self, number: int, clients: Ints, weights: Tensor, dispatches: Sequence[Dispatch]
    ) -> tuple[Assignment, ...]:
        """Who is sent crafted weights, who a part of the global model, and who all of it."""
        assignments, rest, work = [], clients, self.terms.plan.work
        for crafted in (each for dispatch in dispatches for each in dispatch.crafted):
            assignments.append(Assignment(crafted.weights.detach(), np.intersect1d(rest, crafted.clients)))
            rest = np.setdiff1d(rest, crafted.clients)
        if work.sharing is not None and work.has_own_models:
            returning = self.ledger.turns[rest] > 1  # a first download is whole
            part = self.model.most_updated(work.sharing.download, self.key.child("ties", self.ledger.rounds, number))
            assignments.append(Assignment(weights[part], rest[returning], part))
            rest = rest[~returning]
        return *assignments, Assignment(weights, rest)

    def _note_cover(self, order: Order, arrival: Arrival, is_published: bool) -> None:
        """Tell the ledger how many shares of distributed noise hid each honest client."""
        threat, plan, ledger = self.terms.threat, self.terms.plan, self.ledger
        if not plan.discrete:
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
    wished = [client for wish in wishes for client in wish]
    return np.intersect1d(cohort, np.array(wished, np.int64)) if wished else nobody()
