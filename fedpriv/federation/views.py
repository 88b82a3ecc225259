"""What an adversary receives, and what it is declared to know beforehand.

Nothing here holds a private record, a seed or a draw of noise.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from fedpriv.models import Loss, standard_loss
from fedpriv.rng import Key
from fedpriv.space import Space

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Recipe:
    """The public settings by which an update was made.

    The sender takes `steps` steps of SGD at rate `lr`, on batches of `batch_size` out of its `records` records, and
    sends `weights before - weights after`. FedSGD is one step at rate 1, so its update is the batch's mean gradient.

    A secure sum is given as the mean of its terms, and described as if one client had held all of their records:
    `records` and `batch_size` are totals. Under Poisson sampling both are expectations.
    """

    records: int
    batch_size: int
    steps: int = 1
    lr: float = 1.0
    record_clip: float | None = None  # each record's gradient was scaled down to at most this norm
    update_clip: float | None = None  # each client's update was
    noise: float = 0.0  # standard deviation on each coordinate of the update as seen, rounding included
    keep: float = 1.0  # each client sent only this share of its coordinates, or fewer
    sparse: bool = False  # a coordinate that is exactly zero was withheld
    ranked: bool = True  # those withheld are the smallest; otherwise any may be
    bound: float | None = None  # each client's values were cut off at this size
    defended: bool = False  # by a defense that `keep` does not describe


@dataclass(frozen=True)
class SeenUpdate:
    """One update as the server receives it: a client's own, or all that secure aggregation shows of a cohort."""

    round: int
    clients: tuple[int, ...]
    weights: Tensor  # the flat model that those clients were sent
    update: Tensor
    recipe: Recipe
    labels: Tensor | None = None  # sorted; only when the experimenter chose to give them away


class KnownDefense(Protocol):
    """The run's defense, which an adversary may try on updates of its own."""

    def transform(self, update: Tensor, key: Key, memory: dict[str, Tensor]) -> Tensor: ...

    def surrogate(self, update: Tensor) -> Tensor | None: ...


@dataclass(frozen=True)
class Prior:
    """The architecture, and auxiliary records from the same distribution that no client holds."""

    model: nn.Module  # the adversary's own copy, with the initial weights
    space: Space
    x: Tensor  # as model inputs
    y: Tensor
    loss: Loss = standard_loss  # that the clients train on
    defense: KnownDefense | None = None
    device: torch.device = CPU  # where heavy work belongs; the model and the records are on the host
