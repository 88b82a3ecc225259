"""The public rules of a run, and what follows from them for a message."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from fedpriv.federation.defense import Defense
from fedpriv.federation.messages import size_of
from fedpriv.federation.threat import Threat
from fedpriv.federation.views import Recipe
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints


@dataclass(frozen=True, eq=False)
class Terms:
    plan: Plan
    secure: bool
    defense: Defense | None
    masks: bool = False  # the secure sum is found by the masking protocol, and not taken on trust
    bind_masks: bool = False
    threat: Threat = field(default_factory=Threat)

    @property
    def honest(self) -> int:
        """The clients below this id are the ones that a guarantee covers."""
        return self.threat.honest(self.plan.work.clients)

    def crowd(self, cohort: Ints, watched: Sequence[int]) -> Ints:
        return self.threat.crowd(cohort, watched, self.plan.work.clients)

    def recipe(self, clients: Sequence[int], muted: Sequence[int] = ()) -> Recipe:
        """Of the sum of these clients' updates. The `muted` add nothing to it but their noise."""
        plan, ids = self.plan, np.array(clients)
        work, senders = plan.work, np.array([*clients, *muted])
        withholders = self.threat.withholding(senders, work.clients)
        noise = plan.client_noise_std(ids, senders[~np.isin(senders, withholders)], len(withholders))
        upload = work.sharing and work.sharing.upload
        return Recipe(
            records=int(np.minimum(work.sizes[ids], work.batches[ids] * work.steps[ids]).sum()),
            batch_size=int(work.batches[ids].sum()),
            steps=round(float(np.average(work.steps[ids], weights=plan.weights[ids]))),
            lr=plan.rule.lr,
            record_clip=plan.rule.record_clip,
            update_clip=plan.update_clip,
            noise=math.hypot(noise, upload.noise / math.sqrt(len(ids))) if upload else noise,
            keep=self._keep,
            sparse=self._keep < 1 and len(ids) == 1 and (noise == 0 or plan.last_cut is not None),
            ranked=upload.ranked if upload else True,
            bound=upload.bound if upload else None,
            defended=self.defense is not None and self.defense.largest_share == 1,
        )

    def upload_size(self, clients: Ints, apart: Mapping[int, Tensor]) -> int:
        """The bytes that these clients send, each on its own."""
        plan, dimension = self.plan, self.plan.work.dimension
        if plan.last_cut and not self.secure:
            return sum(size_of(int(message.count_nonzero()), dimension) for message in apart.values())
        if plan.fixed_point is not None:
            return len(clients) * dimension * plan.fixed_point.bits // 8
        if self.secure or plan.channel.client_variance(clients) > 0:  # masks and noise fill every bit
            return len(clients) * plan.channel.message_size
        selected = size_of(plan.work.sharing.upload.count, dimension) if plan.work.sharing else 4 * dimension
        defended = selected if self.defense is None else self.defense.size(dimension)
        return len(clients) * (min(selected, defended) if plan.work.sharing else defended)

    @property
    def _keep(self) -> float:
        work = self.plan.work
        shared = work.sharing.upload.count / work.dimension if work.sharing else 1.0
        return min(shared, 1.0 if self.defense is None else self.defense.largest_share)
