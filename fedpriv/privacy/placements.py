"""The choices of the `privacy` key: who adds the noise, and what it hides."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Protocol, runtime_checkable

import numpy as np
from pydantic import Field

from fedpriv.engine.work import Rule
from fedpriv.errors import UserError
from fedpriv.privacy.accounting import Claim, calibrate
from fedpriv.privacy.adaptive import AdaptiveClip
from fedpriv.privacy.channel import Channel, GaussianChannel
from fedpriv.privacy.correlated import CorrelatedEvent, Toeplitz
from fedpriv.privacy.discrete import DiscreteChannel
from fedpriv.privacy.events import Event, GaussianEvent
from fedpriv.privacy.guarantee import Placement, Relation, Unit
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.sampling import Poisson, Scheduled
from fedpriv.privacy.shares import Law
from fedpriv.privacy.workload import Floats, Workload
from fedpriv.settings import Probability

DEFAULT_EPSILON = 2.0


@runtime_checkable
class PrivacyChoice(Protocol):
    def plan(self, work: Workload) -> Plan:
        """The plan for this work. It has fewer rounds if a budget allows no more."""


@dataclass(frozen=True)
class NoPrivacy:
    """Updates are sent as they are, and weighted by their clients' sizes."""

    def plan(self, work: Workload) -> Plan:
        sampler = Scheduled(work.clients, work.cohort)
        return Plan(work, sampler, Rule(work.lr), GaussianChannel(work.dimension), work.shares)


@dataclass(frozen=True, kw_only=True)
class Private(ABC):
    """What the three placements share. `clip` bounds a user's update, or at instance level a record's gradient."""

    placement: ClassVar[Placement]

    unit: Unit = "user"
    epsilon: Annotated[float, Field(gt=0, le=1e6)] | None = None
    noise_multiplier: Annotated[float, Field(ge=0, le=1e7)] | None = None
    delta: Annotated[float, Field(ge=1e-12, lt=1)] | None = None
    clip: Annotated[float, Field(ge=1e-9, le=1e12)] = 1.0

    @abstractmethod
    def with_noise(self, work: Workload, multiplier: float) -> Plan:
        """The mechanism and its claim, at one noise multiplier."""

    def plan(self, work: Workload) -> Plan:
        if self.noise_multiplier is None:
            return self._calibrated(work, self.epsilon or DEFAULT_EPSILON)
        plan = self.with_noise(work, self.noise_multiplier)
        return plan if self.epsilon is None else within_budget(plan, self.epsilon)

    def _calibrated(self, work: Workload, target: float) -> Plan:
        multiplier = calibrate(lambda z: _epsilon_after(self.with_noise(work, z), max(work.rounds, 1)), target)
        if multiplier is None:
            raise UserError(
                f"privacy.epsilon: no amount of noise is proven to reach {target:g} here. "
                f"Raise it{' or privacy.bits' * isinstance(self, Distributed)}."
            )
        return self.with_noise(work, multiplier)

    def _scheduled(self, work: Workload, channel: Channel, weights: Floats, claim: Claim) -> Plan:
        user = self.unit == "user"
        rule = Rule(work.lr, record_clip=None if user else self.clip)
        sampler = Scheduled(work.clients, work.cohort)
        return Plan(work, sampler, rule, channel, weights, update_clip=self.clip if user else None, claim=claim)

    def _claim(
        self, work: Workload, multiplier: float, relation: Relation, server: Event | None, clients: Event, public: Event
    ) -> Claim:
        """For public cohorts: a user is in the release of each turn, a record in a sample of its client's steps."""
        if self.unit == "user":
            units, rates, releases = work.clients, np.ones(work.clients), np.ones(work.clients, np.int64)
        else:
            units, rates, releases = int(work.sizes.sum()), work.batches / work.sizes, work.steps
        delta = self.delta or min(1e-5, 0.1 / units)
        if delta >= 1 / units:
            raise UserError(
                f"privacy.delta: {delta:g} would allow publishing one of the {units} protected units outright. "
                f"Use a value well below {1 / units:.2g}, or leave it out."
            )
        return Claim(
            self.placement, self.unit, relation, delta, multiplier, self.clip, rates, releases, server, clients, public
        )

    def _summing_weights(self, work: Workload) -> Floats:
        """The weights under which one unit moves a shared sum by at most the clip."""
        if self.unit == "user":
            return np.ones(work.clients)
        if work.sharing is not None:
            raise UserError(
                f"privacy={self.placement} with privacy.unit=instance is unsound for DSSGD: in a model trained without "
                "noise, every later gradient, and the choice of what to upload, depends on every record. "
                "Use privacy.unit=user, privacy=local or algorithm=fedsgd."
            )
        if work.steps.max() > 1:
            raise UserError(
                f"privacy={self.placement} with privacy.unit=instance is unsound for several local steps: after a step "
                "without noise, one record changes every later gradient. "
                "Use algorithm=fedsgd, privacy.unit=user or privacy=local."
            )
        return work.batches / work.lr


@dataclass(frozen=True, kw_only=True)
class Local(Private):
    """Each client adds all the noise: to its clipped update, or at instance level to each step (DP-SGD)."""

    placement = "local"

    def with_noise(self, work: Workload, multiplier: float) -> Plan:
        std, event = multiplier * self.clip, GaussianEvent(multiplier)
        if self.unit == "user":
            # The server knows who attends, so there is no absence to hide in: any two data sets are neighbors.
            claim = self._claim(work, multiplier, "replace-one", event, event, event)
            weights = np.ones(work.clients)
            return self._scheduled(work, GaussianChannel(work.dimension, weights * std), weights, claim)
        claim = self._claim(work, multiplier, "add-remove", event, event, event)
        weights = work.shares
        stds = weights * work.lr * std / work.batches
        if work.steps.max() == 1 and work.sharing is None:
            # No step follows the noise, so it can be added last, and drawn once for clients that nobody sees apart.
            return self._scheduled(work, GaussianChannel(work.dimension, stds), weights, claim)
        # Steps are noised in float32. A trace more, in float64, hides the gaps in that noise's last bits.
        plan = self._scheduled(work, GaussianChannel(work.dimension, stds / 1000), weights, claim)
        return replace(plan, rule=replace(plan.rule, noise=std))


@dataclass(frozen=True, kw_only=True)
class Central(Private):
    """A trusted server adds the noise to the sum. There is no guarantee against that server."""

    placement = "central"

    cohorts: Literal["auto", "secret", "public"] = "auto"  # auto is secret wherever that lowers epsilon
    correlated: bool = False
    clip_quantile: Probability | None = None  # if given, `clip` is only the first one
    clip_rate: Annotated[float, Field(gt=0, le=10)] = 0.2

    def with_noise(self, work: Workload, multiplier: float) -> Plan:
        weights, adaptive, toeplitz = self._summing_weights(work), self._adaptive(work, multiplier), self._fit(work)
        event: Event = GaussianEvent(multiplier) if toeplitz is None else CorrelatedEvent(multiplier, toeplitz)
        is_secret, user = self._is_secret(work), self.unit == "user"
        claim = self._claim(
            work, multiplier, "zero-out" if user and not is_secret else "add-remove", None, event, event
        )
        std = (multiplier if adaptive is None else adaptive.update_multiplier) * self.clip
        channel = GaussianChannel(work.dimension, server_std=std, server_clip=self.clip if user else None)
        plan = replace(self._scheduled(work, channel, weights, claim), adaptive=adaptive, toeplitz=toeplitz)
        if toeplitz is not None:
            sampler = Scheduled(work.clients, work.cohort, cyclic=True)
            return replace(plan, sampler=sampler, claim=replace(claim, rates=np.ones(work.clients)))
        if not is_secret:
            return plan
        rate = work.cohort / work.clients
        claim = replace(claim, rates=np.full(work.clients, rate))
        return replace(plan, sampler=Poisson(work.clients, rate), fixed_denominator=work.cohort, claim=claim)

    def _is_secret(self, work: Workload) -> bool:
        # Secret cohorts would not multiply into the records' rate: a record's batch-mates give its client away.
        helps = self.unit == "user" and not self.correlated and work.sharing is None
        if self.cohorts == "secret" and not helps:
            raise UserError(
                "privacy.cohorts: no credit for secret cohorts is proven at instance level, for correlated noise or "
                "for DSSGD. Leave it out."
            )
        return helps and self.cohorts != "public"

    def _adaptive(self, work: Workload, multiplier: float) -> AdaptiveClip | None:
        if self.clip_quantile is None:
            return None
        if self.unit == "instance":
            raise UserError("privacy.clip_quantile: it follows the norms of users' updates. Use privacy.unit=user.")
        return AdaptiveClip(self.clip_quantile, self.clip_rate, work.together, multiplier)

    def _fit(self, work: Workload) -> Toeplitz | None:
        if not self.correlated:
            return None
        if work.sharing is not None:
            raise UserError(
                "privacy.correlated: it is accounted for one release a round, and DSSGD makes many. "
                "Leave it out, or use algorithm=fedavg."
            )
        return Toeplitz.fit(max(work.rounds, 1), work.clients // work.cohort, work.most_turns)


@dataclass(frozen=True, kw_only=True)
class Distributed(Private):
    """Each client adds a share of discrete noise, and the server learns only the sum, modulo 2 to the `bits`.

    The shares are sized so that those of the fewest honest clients that the tolerance allows make up the whole noise.
    """

    placement = "distributed"

    bits: Annotated[int, Field(ge=2, le=32)] = 22
    noise: Law = "skellam"

    def with_noise(self, work: Workload, multiplier: float) -> Plan:
        if work.together < 2:
            fix = "Raise it" if work.cohort < 2 else "Add algorithm.schedule=asynchronous"
            raise UserError(f"cohort: distributed DP needs at least 2 clients at a time. {fix}, or use privacy=local.")
        if (honest := work.fewest_honest) < 2:
            raise UserError(
                f"tolerance: of {work.together} clients it leaves fewer than 2 to add the noise. "
                "Lower tolerance.dropouts or tolerance.colluders, raise cohort, or use privacy=local."
            )
        most = work.most_together
        terms = most if self.unit == "user" else float(np.sort(work.batches)[-most:].sum())
        std = multiplier * self.clip
        channel = DiscreteChannel(work.dimension, self.unit, self.clip, std, honest, self.bits, law=self.noise)
        channel = channel.fit(most, terms)
        whole, without_own = channel.event(honest), channel.event(honest - 1)
        relation: Relation = "zero-out" if self.unit == "user" else "add-remove"
        claim = self._claim(work, multiplier, relation, whole, without_own, whole)
        return self._scheduled(work, channel, self._summing_weights(work), claim)


def _epsilon_after(plan: Plan, rounds: int) -> float:
    return plan.epsilon(plan.sampler.worst_case(rounds))


def within_budget(plan: Plan, budget: float) -> Plan:
    rounds = bisect_right(range(1, plan.work.rounds + 1), budget, key=lambda played: _epsilon_after(plan, played))
    if rounds == 0 < plan.work.rounds:
        cost = _epsilon_after(plan, 1)
        raise UserError(
            f"privacy.epsilon: the first round alone costs {cost:.3g}, and the budget is {budget:g}. "
            "Raise it or privacy.noise_multiplier, or give only one of the two."
        )
    return replace(plan, work=replace(plan.work, rounds=rounds))
