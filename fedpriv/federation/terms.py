"""The public rules of a run, and what follows from them for a message."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedpriv.federation.behavior import Defense
from fedpriv.federation.messages import Order, size_of
from fedpriv.federation.views import Recipe
from fedpriv.privacy.plan import Plan


@dataclass(frozen=True, eq=False)
class Terms:
    plan: Plan
    secure: bool
    defense: Defense | None

    def recipe(self, clients: Sequence[int]) -> Recipe:
        plan, ids = self.plan, np.array(clients)
        work, noise = plan.work, plan.client_noise_std(ids)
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
        )

    def upload_size(self, order: Order, apart: Mapping[int, Tensor]) -> int:
        """The bytes that the clients of this order send, each on its own."""
        plan, dimension = self.plan, self.plan.work.dimension
        if plan.last_cut and not self.secure:
            return sum(size_of(int(message.count_nonzero()), dimension) for message in apart.values())
        clients = np.concatenate([order.apart, order.pooled])
        is_dense = self._keep == 1 or self.secure or plan.channel.client_variance(clients) > 0
        each = plan.channel.message_size if is_dense else size_of(math.ceil(self._keep * dimension), dimension)
        return len(clients) * each

    @property
    def _keep(self) -> float:
        work = self.plan.work
        shared = work.sharing.upload.count / work.dimension if work.sharing else 1.0
        return min(shared, 1.0 if self.defense is None else self.defense.keep)
