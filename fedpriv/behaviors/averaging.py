"""How updates become a global step, as far as a client can know it from the run's public settings."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.limits import noise_overall
from fedpriv.federation.defense import Defense
from fedpriv.federation.optimizer import ServerOptimizer
from fedpriv.federation.terms import Terms
from fedpriv.privacy.channel import GaussianChannel
from fedpriv.privacy.correlated import BUFFERS, Toeplitz
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.selection import Selection
from fedpriv.privacy.workload import Floats, Ints
from fedpriv.rng import Key

_LONGEST_ECHO = 1000


@dataclass(frozen=True, eq=False)
class Averaging:
    """Under DSSGD a round's "mean" is the sum of its uploads."""

    shares: Floats  # of each client's update in a round's mean; expected values where cohorts differ in weight
    pull: float  # the expected factor of a record's gradient in its holder's update
    noise: float  # drawn for each coordinate of a round's mean, at the first clip
    echo: Floats  # the factor of that draw in its own round and in each later one
    rate: float | None  # the server's; None if its step is no multiple of the mean
    momentum: float
    defense: Defense | None
    selection: Selection | None  # under DSSGD, without any noise of its own

    @staticmethod
    def of(terms: Terms, optimizer: ServerOptimizer, honest: Ints) -> "Averaging":
        plan, work = terms.plan, terms.plan.work
        by_server = plan.channel.server_std if isinstance(plan.channel, GaussianChannel) else 0.0
        if work.sharing is None:
            beside = (work.cohort - 1) * (plan.weights.sum() - plan.weights) / (work.clients - 1)
            shares, selection = plan.weights / (plan.fixed_denominator or plan.weights + beside), None
            by_clients = plan.client_noise_std(np.arange(work.clients)) * math.sqrt(work.clients / work.cohort)
            by_server /= work.cohort * plan.weights.mean()
        else:
            upload = work.sharing.upload
            shares, selection = plan.weights, Selection(upload.count, upload.bound, upload.threshold, upload.ranked)
            by_clients = noise_overall(terms.recipe([int(honest[0])])) * math.sqrt(work.cohort)
            by_server *= math.sqrt(work.cohort // work.together)
        return Averaging(
            shares=shares,
            pull=float(np.average(pulls(plan)[honest], weights=shares[honest])),
            noise=math.hypot(by_clients, by_server),
            echo=np.ones(1) if plan.toeplitz is None else _echo(plan.toeplitz),
            rate=optimizer.rate if optimizer.is_heavy_ball else None,
            momentum=optimizer.momentum,
            defense=terms.defense,
            selection=selection,
        )

    @property
    def takes_turns(self) -> bool:
        """Whether the model moves within a round, so that no two clients are sent the same."""
        return self.selection is not None

    def noise_over(self, rounds: int) -> float:
        """In the sum of so many means in a row."""
        return self.noise * float(np.linalg.norm(np.convolve(self.echo, np.ones(rounds))))

    def selected(self, update: Tensor, key: Key) -> Tensor:
        """What is left of an update after the selection, and so passes a second one as it is."""
        return update if self.selection is None else self.selection.apply(update, key)


def pulls(plan: Plan) -> Floats:
    """For each client, the expected factor of a record's gradient in its update."""
    return plan.rule.lr * plan.work.steps / plan.work.sizes


def _echo(toeplitz: Toeplitz) -> Floats:
    buffers, rounds = torch.zeros(BUFFERS, 1), range(min(toeplitz.rounds, _LONGEST_ECHO))
    return np.array([float(toeplitz.correlate(torch.tensor([float(round == 0)]), buffers)) for round in rounds])
