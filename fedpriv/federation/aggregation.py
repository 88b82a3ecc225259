"""A rule that takes the place of the weighted mean of a round's updates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from fedpriv.errors import RunError
from fedpriv.federation.model import GlobalModel
from fedpriv.rng import Key


@dataclass(frozen=True, eq=False)
class Intake:
    """What the server has to aggregate. A client's model is `weights - update`."""

    round: int
    weights: Tensor
    updates: Tensor  # a row for each client
    shares: Tensor  # the weight that each would have in the mean
    key: Key


class Rule(Protocol):
    def __call__(self, intake: Intake) -> Tensor:
        """The change to subtract from the weights."""


@dataclass(frozen=True, eq=False)
class Aggregation:
    """A rule in one run. If it is `on_mean`, it gets one row: the mean, with all its noise."""

    start: Callable[[], Rule]
    on_mean: bool

    @cached_property
    def _rule(self) -> Rule:
        return self.start()

    def apply(self, round: int, model: GlobalModel, updates: Tensor, shares: Tensor, key: Key) -> Tensor:
        """The update for the server's optimizer.

        The rule works at that optimizer's rate, so under plain SGD the next model is the rule's own.
        """
        rate = model.optimizer.rate
        change = self._rule(Intake(round, model.weights.clone(), updates * rate, shares.float(), key))
        if not isinstance(change, Tensor) or change.shape != model.weights.shape:
            found = f"shape {tuple(change.shape)}" if isinstance(change, Tensor) else f"a {type(change).__name__}"
            raise RunError(f"Round {round}: the aggregator gave {found}, not a tensor of {len(model.weights)} values.")
        return change.detach().to(torch.float32) / rate
