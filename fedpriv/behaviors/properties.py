"""The `server=property` choice: a curious server that simulates clients with and without a property."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedpriv.attacks.devices import placed
from fedpriv.attacks.properties import Floats, Gauge, Reading, levels, read
from fedpriv.behaviors.targets import attendance, check_attending
from fedpriv.behaviors.traits import Bools, Trait, versions
from fedpriv.data import Iid, Natural, PartitionChoice, Records
from fedpriv.engine import Engine, Group, engine_for
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Briefing, Dispatch
from fedpriv.federation.defense import Defense, simulate
from fedpriv.federation.views import Prior, SeenUpdate
from fedpriv.privacy.channel import clip_scales
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.selection import Selection
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.settings import Count, Index, Share

_LIMIT_FLOATS = 2**28
_MOST_DEALS = 200
_MOST_USES = 20  # of a gauge, before a later wave of the round gets a new one
_TRIALS = 16


@dataclass(frozen=True, kw_only=True)
class PropertyInference:
    """The trait is the class `label`, a high value in `column`, or by default an image's being bright for its class."""

    column: Index | None = None
    label: Index | None = None
    share: Share = 1.0  # of a client's records that have the trait if it has the property, as far as it holds such
    victims: Count = 400  # at most so many clients are asked about
    rounds: Count | tuple[Count, ...] | None = None  # all
    simulations: Annotated[int, Field(ge=4)] = 64  # of each kind, in each round

    def start(self, briefing: Briefing) -> "Inquiry":
        raise UserError("server: property inference needs its question. Run it with fedpriv.run(server=...).")


@dataclass(frozen=True, eq=False)
class Question:
    """Which of `victims` have the property? The rest is public: what the trait is, and how the run works."""

    choice: PropertyInference
    victims: Ints
    trait: Trait
    plan: Plan
    partition: PartitionChoice
    defense: Defense | None

    def start(self, briefing: Briefing) -> "Inquiry":
        work, simulations = self.plan.work, self.choice.simulations
        if briefing.secure and work.together == work.clients:
            raise UserError(
                "server: under secure aggregation with every client in every round, each sum is the same whichever "
                "clients have the property, so none can be told apart. Lower cohort, or choose another server."
            )
        if 2 * simulations * work.dimension > _LIMIT_FLOATS:
            raise UserError(
                f"server.simulations: {simulations} of each kind take too much memory with {work.dimension:,} "
                f"parameters. Lower it to {_LIMIT_FLOATS // (2 * work.dimension)}, or use a smaller model."
            )
        rounds, turns = set(), np.zeros(work.clients, np.int64)
        for round, cohort in attendance(briefing.cohorts(), briefing.rounds, self.choice.rounds, "server.rounds"):
            turns[cohort] += 1
            if briefing.secure or np.isin(cohort, self.victims).any():
                rounds.add(round)
        check_attending(turns[self.victims] > 0, "server.rounds")
        inquiry = Inquiry(self, briefing, rounds, turns)
        inquiry.stand_ins(briefing.key.child("trial"))  # so that it refuses now
        return inquiry


@dataclass(eq=False)
class Inquiry:
    """The running server. It keeps a number for each update, and not the update."""

    question: Question
    briefing: Briefing
    rounds: set[int]
    turns: Ints  # of each client, in the watched rounds
    gauge: Gauge | None = None
    blur: float | None = None  # how far a message strays, where chance decides what is selected
    uses: int = 0  # the clients that the gauge has read
    readings: list[Reading] = field(default_factory=list)

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        watched = cohort if self.briefing.secure else np.intersect1d(cohort, self.question.victims)
        if round not in self.rounds or not len(watched):
            return Dispatch()
        # Under DSSGD the model moves after every turn, and a simulation for each would cost a hundred runs.
        if not self.readings or self.readings[-1].round < round or self.uses >= _MOST_USES:
            self.uses = 0
        return Dispatch(watch=tuple(watched.tolist()))

    def observe(self, seen: SeenUpdate) -> None:
        clients = np.array(seen.clients)
        parts = self._parts(clients)
        if not self.uses:
            key = self.briefing.key.child("simulation", seen.round, seen.clients[0])
            updates, self.blur = self._simulate(seen, key)
            # Noise averages out over a client's turns, while the quirks of its records stay.
            noise = self._noise(seen) / np.linalg.norm(parts) / self.turns[clients].mean() ** 0.5
            self.gauge = Gauge.fit(updates[0::2], updates[1::2], float(noise))
        self.uses += len(clients)
        if self.gauge is not None:
            value, variance = read(self.gauge, seen.update, parts, self._noise(seen))
            self.readings.append(Reading(seen.round, clients, parts, value, variance))

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("gauge", "blur", "uses", "readings")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def verdict(self) -> Floats:
        """A score for each victim. Above zero says that it has the property."""
        return levels(self.readings, self.briefing.clients)[self.question.victims]

    def stand_ins(self, key: Key) -> list[tuple[int, Group]]:
        """Auxiliary records, dealt as the clients' were. Each hand plays a client with the property, then without."""
        question, has = self.question, self._has_trait
        sizes, count = question.plan.work.sizes, question.choice.simulations
        partition = Iid() if isinstance(question.partition, Natural) else question.partition
        found: list[tuple[int, Group]] = []
        for deal in range(_MOST_DEALS):
            rng = key.child("draws", deal).generator()
            clients = rng.choice(question.victims, count)
            # Copies of the records, or hands from a small set would be more alike than real clients are.
            pool = np.resize(rng.permutation(len(has)), sizes[clients].sum())
            labels = Records(torch.empty(len(pool), 0), self.briefing.prior.y[pool])
            hands = partition.split(labels, count, key.child("deal", deal))
            like = np.empty_like(clients)
            like[hands.sizes.argsort()] = clients[sizes[clients].argsort()]
            for hand, client in enumerate(like.tolist()):
                rows = np.resize(pool[hands.rows_of(hand)], sizes[client])
                for version in versions(rows, has, question.choice.share) or ():
                    found.append((client, question.plan.group(client, version, key.child("turn", deal, hand))))
                if len(found) == 2 * count:
                    return found
        raise UserError(
            f"server: {has.sum():,} of the {len(has):,} auxiliary records have the trait, which leaves too few of one "
            "kind to simulate clients. Choose another server.column or server.label."
        )

    def _noise(self, seen: SeenUpdate) -> float:
        return seen.recipe.noise if self.blur is None else self.blur / len(seen.clients) ** 0.5

    def _simulate(self, seen: SeenUpdate, key: Key) -> tuple[Tensor, float | None]:
        """What stand-ins would send on average; and if chance decides what is selected, how far a message strays."""
        plan, defense, prior = self.question.plan, self.question.defense, self._placed
        clients, groups = zip(*self.stand_ins(key), strict=True)
        updates, blur = torch.empty(len(groups), len(seen.weights)), None
        weights, rule = seen.weights.to(prior.device), replace(plan.rule, noise=0.0)
        for chunk in self._engine.train(weights, prior.x, prior.y, groups, rule):
            rows = chunk.full().cpu()
            if defense is not None:
                rows = simulate(defense, rows, key.child("defense", chunk.groups[0]))
            updates[chunk.groups] = rows
        if plan.first_cut is not None:
            blur = _select(updates, plan.first_cut, 0.0, key)
        scales = clip_scales(updates.norm(dim=1), seen.recipe.update_clip)
        updates *= scales[:, None]
        if plan.last_cut is not None:
            blur = _select(updates, plan.last_cut, plan.client_noise_std(np.array(clients[:1])), key)
        elif blur is not None:
            blur = math.hypot(blur * float(scales.mean()), seen.recipe.noise * len(seen.clients) ** 0.5)
        return updates.div_(torch.from_numpy(self._lengths[list(clients)]).float()[:, None]), blur

    def _parts(self, clients: Ints) -> Floats:
        weights = self.question.plan.weights[clients]
        return np.asarray(weights / weights.sum() * self._lengths[clients])

    @cached_property
    def _lengths(self) -> Floats:
        """An update grows with its client's number of steps, unless it is clipped."""
        plan = self.question.plan
        return plan.work.steps.astype(float) if plan.update_clip is None else np.ones(plan.work.clients)

    @cached_property
    def _has_trait(self) -> Bools:
        return self.question.trait.among(Records(self.briefing.prior.x, self.briefing.prior.y))

    @cached_property
    def _placed(self) -> Prior:
        return placed(self.briefing.prior)

    @cached_property
    def _engine(self) -> Engine:
        return engine_for(self._placed.model, self._placed.x[:2], loss=self._placed.loss)


def _select(updates: Tensor, selection: Selection, noise: float, key: Key) -> float | None:
    """Turn each update into what is sent of it after this noise, in place.

    Where chance has a part in that, it becomes the multiple of itself that is sent on average, which a few trials
    show, and the standard deviation of the rest is returned.
    """
    if selection.ranked and not noise:
        updates.copy_(selection.apply(updates, key))
        return None
    noisy = updates[:_TRIALS] + noise * key.child("noise").normal(*updates[:_TRIALS].shape)
    sent = torch.stack([selection.apply(update, key.child("trial", at)) for at, update in enumerate(noisy)])
    if selection.bound is not None:
        updates.clamp_(-selection.bound, selection.bound)
    # Under heavy noise the trials can show less than nothing, and the share that is sent is a better guess.
    gain = float((sent * updates[:_TRIALS]).sum() / updates[:_TRIALS].square().sum().clamp(min=1e-30))
    updates *= gain if gain > 0 else selection.count / updates.shape[1]
    return float((sent - updates[:_TRIALS]).square().mean().sqrt())
