"""Private selective sharing: the sparse vector technique, as Lyu, Su and Li (2017, Algorithm 7) prove it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fedpriv.engine.work import Rule
from fedpriv.errors import UserError
from fedpriv.privacy.accounting import Claim
from fedpriv.privacy.channel import GaussianChannel
from fedpriv.privacy.events import PureEvent
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.placements import DEFAULT_EPSILON, within_budget
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.sampling import Scheduled
from fedpriv.privacy.selection import Selection
from fedpriv.privacy.workload import Workload
from fedpriv.rng import Key
from fedpriv.settings import Probability

_PAPERS_BOUND = 1e-3


@dataclass(frozen=True, kw_only=True)
class NoisySelection(Selection):
    """It is (`choosing` + `telling`)-DP between any two updates."""

    bound: float
    choosing: float
    telling: float

    @property
    def noise(self) -> float:
        return math.sqrt(2) * self._value_scale

    def apply(self, update: Tensor, key: Key) -> Tensor:
        generator = key.generator()
        values = update.clamp(-self.bound, self.bound).double().numpy(force=True)
        # A magnitude lies between 0 and the bound, which is therefore its sensitivity.
        on_threshold = self.choosing / (1 + (2 * self.count) ** (2 / 3))
        bar = self.threshold + generator.laplace(scale=self.bound / on_threshold)
        blur = generator.laplace(scale=2 * self.count * self.bound / (self.choosing - on_threshold), size=len(values))
        # The first hits of a pass in random order are a random subset of all the hits.
        hits = np.flatnonzero(np.abs(values) + blur >= bar)
        chosen = generator.choice(hits, min(self.count, len(hits)), replace=False, shuffle=False)
        sent = np.zeros_like(values)
        sent[chosen] = values[chosen] + generator.laplace(scale=self._value_scale, size=len(chosen))
        return torch.from_numpy(sent).clamp_(-self.bound, self.bound).to(update)

    @property
    def _value_scale(self) -> float:
        return 2 * self.bound * self.count / self.telling


@dataclass(frozen=True, kw_only=True)
class SparseVector:
    """Local DP at user level for DSSGD, with delta 0.

    `epsilon` is the total over all parameters and turns. `per_parameter` is the paper's figure: what one turn may
    spend on each value that it can upload. Given both, the run stops before it would exceed the total.
    """

    unit: ClassVar[Unit] = "user"

    epsilon: Annotated[float, Field(ge=1e-6, le=1e12)] | None = None
    per_parameter: Annotated[float, Field(ge=1e-12, le=1e6)] | None = None
    selection_share: Probability = 0.5  # of the budget; the rest goes to the values

    def plan(self, work: Workload) -> Plan:
        if work.sharing is None:
            raise UserError("privacy: sparse_vector chooses what DSSGD uploads. Add algorithm=dssgd.")
        sampler, plain = Scheduled(work.clients, work.cohort), work.sharing.upload
        if self.per_parameter is None:
            per_turn = (
                (self.epsilon or DEFAULT_EPSILON) / work.most_turns * (1 - 1e-12)
            )  # so that the sum rounds below it
        else:
            per_turn = self.per_parameter * plain.count
        noisy = NoisySelection(
            count=plain.count,
            bound=plain.bound or _PAPERS_BOUND,
            threshold=plain.threshold,
            ranked=False,
            choosing=per_turn * self.selection_share,
            telling=per_turn * (1 - self.selection_share),
        )
        event, ones = PureEvent(per_turn), np.ones(work.clients)
        claim = Claim(
            *("local", self.unit, "replace-one", 0.0, noisy.noise / noisy.bound, noisy.bound),
            *(ones, ones.astype(np.int64), event, event, event),
            per_parameter_epsilon=per_turn / plain.count,
        )
        work = replace(work, sharing=replace(work.sharing, upload=noisy))
        plan = Plan(work, sampler, Rule(work.lr), GaussianChannel(work.dimension), ones, claim=claim)
        return plan if self.epsilon is None else within_budget(plan, self.epsilon)
