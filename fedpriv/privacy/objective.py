"""Objective perturbation of softmax regression, and what it costs. docs/privacy.md has the derivation."""

import math
from dataclasses import dataclass, replace

from scipy.special import ndtri_exp

from fedpriv.engine.solver import COVER, TOLERANCE, radius
from fedpriv.errors import UserError
from fedpriv.privacy.channel import GaussianChannel
from fedpriv.privacy.events import Spend
from fedpriv.privacy.placements import DEFAULT_EPSILON, Local
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Workload


@dataclass(frozen=True)
class ObjectiveEvent:
    """A minimizer of an objective with a random linear term of `multiplier` times the bound on a record's gradient.

    A record's gradient depends on the noise, but stays in the hull of one fixed vector for each class. So the privacy
    loss is at most the largest of as many Gaussian ones, plus `curvature` for the change of variables.
    """

    multiplier: float
    classes: int
    curvature: float

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        from dp_accounting import get_epsilon_gaussian  # slow to import

        if self.multiplier < 1e-6 or delta == 0:
            return math.inf
        records = 2 if replace else 1
        shift = records * math.hypot(1, 2 * TOLERANCE / COVER) * math.sqrt(spend.steps) / self.multiplier
        log_delta = math.log(delta) - records * spend.steps * math.log(self.classes)
        if log_delta > -700:
            return spend.steps * self.curvature + float(get_epsilon_gaussian(1 / shift, math.exp(log_delta)))
        # Too small for a float. The loss's own tail is a slightly weaker bound.
        return spend.steps * self.curvature + shift**2 / 2 - shift * float(ndtri_exp(log_delta))


def curvature(work: Workload, clip: float) -> float:
    """How far one record of the smallest client can raise the log-determinant of that client's Hessian."""
    return (work.classes - 1) * math.log1p(radius(clip) ** 2 * work.lr / (work.classes * int(work.sizes.min())))


@dataclass(frozen=True, kw_only=True)
class InObjective(Local):
    """Local DP at instance level, with the noise in each client's objective and none in the channel."""

    def plan(self, work: Workload) -> Plan:
        floor, target = work.most_turns * curvature(work, self.clip), self.epsilon or DEFAULT_EPSILON
        if self.noise_multiplier is None and floor >= target:
            raise UserError(
                f"algorithm.lr: whatever the noise, the loss's curvature costs an epsilon of {floor:.3g}, and the "
                f"target is {target:g}. Lower algorithm.lr, privacy.clip or rounds (one is usual)."
            )
        return super().plan(work)

    def with_noise(self, work: Workload, multiplier: float) -> Plan:
        event = ObjectiveEvent(multiplier, work.classes, curvature(work, self.clip))
        claim = self._claim(work, multiplier, "add-remove", event, event, event)
        plan = self._scheduled(work, GaussianChannel(work.dimension), work.shares, claim)
        return replace(plan, rule=replace(plan.rule, noise=multiplier * self.clip))
