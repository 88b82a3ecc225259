"""Guarantees that rest on their author's word: a user's own noise, plan or defense."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import torch
from torch import Tensor

from fedpriv.errors import UserError
from fedpriv.privacy.channel import GaussianChannel
from fedpriv.privacy.events import Event
from fedpriv.privacy.guarantee import Placement
from fedpriv.privacy.placements import Central, Local, Private
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Workload
from fedpriv.rng import Key

_SAMPLE = 100_000  # coordinates, from which the noise's variance is estimated for the attacks


@dataclass(frozen=True, kw_only=True)
class NoisePlan(Private):
    """User-level DP with noise of the user's own. Clipping, public cohorts, calibration and the ledger stay ours."""

    placement: ClassVar[Placement] = "local"  # or central

    @abstractmethod
    def noise(self, multiplier: float, dimension: int, key: Key) -> Tensor:
        """One draw for an update whose L2 norm is at most 1. A larger multiplier must give a smaller epsilon."""

    def event(self, multiplier: float, dimension: int) -> Event | None:
        """What one such release costs. Without it there is no guarantee."""
        return None

    def plan(self, work: Workload) -> Plan:
        if self.unit != "user" or self.placement not in ("local", "central"):
            raise UserError("privacy: a NoisePlan is local or central, at user level. Leave out privacy.unit.")
        if self.event(1.0, work.dimension) is None and (self.noise_multiplier is None or self.epsilon is not None):
            raise UserError(
                f"privacy.epsilon: {type(self).__name__} has no event, so no noise is proven to reach an epsilon. "
                "Give privacy.noise_multiplier alone, or define event."
            )
        plan = super().plan(work)
        assert isinstance(plan.channel, _OwnChannel)
        shape = getattr(plan.channel.draw(Key.from_seed(0)), "shape", None)
        if shape != (work.dimension,):  # a single number would be added to every coordinate
            raise UserError(f"privacy: noise gave shape {shape}. Return a tensor of {work.dimension} values.")
        return plan

    def with_noise(self, work: Workload, multiplier: float) -> Plan:
        is_local, delta, clip = self.placement == "local", self.delta, self.clip
        usual = Local(delta=delta, clip=clip) if is_local else Central(delta=delta, clip=clip, cohorts="public")
        plan, event = usual.with_noise(work, multiplier), self.event(multiplier, work.dimension)
        assert plan.claim is not None
        draw = partial(self.noise, multiplier, work.dimension)
        channel = _OwnChannel(work.dimension, server_clip=None if is_local else clip, draw=draw, clip=clip)
        if event is None:
            return replace(plan, channel=channel, claim=None)
        claim = replace(plan.claim, server=event if is_local else None, clients=event, public=event)
        return replace(plan, channel=channel, claim=claim)


@dataclass(frozen=True, eq=False, kw_only=True)
class _OwnChannel(GaussianChannel):
    """The server adds the noise if it is the one that clips. The law of a sum is unknown, so each client draws."""

    draw: Callable[[Key], Tensor]
    clip: float

    def client_noise(self, clients: Ints, key: Key) -> Tensor | float:
        if self.server_clip is not None:
            return 0.0
        return sum((self.clip * self.draw(key.child("client", client)).double() for client in clients.tolist()), 0.0)

    def client_variance(self, clients: Ints) -> float:
        return 0.0 if self.server_clip is not None else len(clients) * self._variance

    def server_noise(self, key: Key) -> Tensor | float:
        return 0.0 if self.server_clip is None else self.clip * self.draw(key).double()

    @cached_property
    def _variance(self) -> float:
        keys = (Key.from_seed(0).child("variance", at) for at in range(-(-_SAMPLE // self.dimension)))
        return self.clip**2 * float(torch.cat([self.draw(key) for key in keys]).double().square().mean())


def vouched_for(plan: Plan, author: str) -> Plan:
    """The plan, with any guarantee marked as resting on this code."""
    return plan if plan.claim is None else replace(plan, claim=replace(plan.claim, vouched_by=author))


def with_event(plan: Plan, event: Event) -> Plan:
    """A plan without a guarantee, with that of a defense which each client applies in each turn."""
    claim = Local().with_noise(plan.work, 1.0).claim
    assert claim is not None
    stated = replace(claim, server=event, clients=event, public=event, noise_multiplier=None, clip=None)
    return replace(plan, claim=stated)
