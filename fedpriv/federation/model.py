"""The global model, and all else that the server carries from one release to the next."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.engine import Layout
from fedpriv.federation.algorithms import Algorithm
from fedpriv.federation.optimizer import Descent
from fedpriv.privacy.correlated import BUFFERS
from fedpriv.privacy.plan import Plan
from fedpriv.rng import Key


@dataclass(eq=False)
class GlobalModel:
    """A part that the run has no use for is None."""

    weights: Tensor
    optimizer: Descent  # on `weights`
    decay: float
    average: Tensor | None  # of the weights, over the rounds
    clip: float | None  # where it adapts
    past_noise: Tensor | None  # where the noise is correlated; as secret as the noise itself
    counters: Tensor | None  # of each coordinate's updates, where clients download only the most updated

    @staticmethod
    def start(layout: Layout, weights: Tensor, algorithm: Algorithm, plan: Plan) -> "GlobalModel":
        return GlobalModel(
            weights=weights,
            optimizer=algorithm.global_optimizer.start(weights, layout),
            decay=algorithm.average,
            average=weights.clone() if algorithm.average else None,
            clip=plan.update_clip if plan.adaptive else None,
            past_noise=weights.new_zeros(BUFFERS, len(weights), dtype=torch.float64) if plan.toeplitz else None,
            counters=torch.zeros_like(weights) if plan.work.has_own_models else None,
        )

    @property
    def released(self) -> Tensor:
        return self.weights if self.average is None else self.average

    def step(self, update: Tensor) -> None:
        self.optimizer.step(update)

    def end_round(self, round: int, plan: Plan) -> None:
        if self.average is not None:  # debiased as in Adam, so the initial weights count for nothing
            self.average.lerp_(self.weights, (1 - self.decay) / (1 - self.decay**round))
        if self.counters is not None and plan.work.sharing is not None:
            self.counters *= plan.work.sharing.decay

    def count(self, releases: Iterable[Tensor], most: int) -> None:
        """Note the coordinates that each release changed; of a noisy sum, which changes all, the `most` largest."""
        if self.counters is not None:
            for release in releases:
                sizes, coordinates = release.abs().topk(min(most, len(release)), sorted=False)
                self.counters[coordinates[sizes > 0]] += 1

    def most_updated(self, count: int, key: Key) -> Tensor:
        """Ties fall at random. Otherwise equal counters would keep the same coordinates from everyone, for good."""
        assert self.counters is not None
        order = torch.from_numpy(key.generator().permutation(len(self.counters))).to(self.counters.device)
        return order[self.counters[order].topk(count, sorted=False).indices].sort().values
