"""The choices of the `algorithm` key: FedSGD and FedAvg (McMahan et al. 2017), with a server optimizer."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, runtime_checkable

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from fedpriv.engine import Engine, engine_for
from fedpriv.federation.optimizer import ServerOptimizer
from fedpriv.models import Loss
from fedpriv.privacy import PrivacyChoice
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Workload
from fedpriv.settings import Count, Positive


@runtime_checkable
class Algorithm(Protocol):
    @property
    def average(self) -> float:
        """The decay of the moving average of the global model that is released. 0 releases the last model."""

    @property
    def global_optimizer(self) -> ServerOptimizer:
        """How the server steps."""

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        """What each client does in a turn."""

    def plan(self, privacy: PrivacyChoice, work: Workload) -> Plan:
        """How that work is protected."""

    def engine(self, model: nn.Module, example: Tensor, loss: Loss) -> Engine:
        """What does that work."""


@dataclass(frozen=True, kw_only=True)
class _Optimizing:
    """`optimizer` names a class of `torch.optim`, or is `momentum` for SGD with momentum 0.9."""

    lr: Positive = 0.1
    server_lr: Positive = 1.0
    optimizer: str = "sgd"
    optimizer_options: dict[str, Any] = field(default_factory=dict)
    average: Annotated[float, Field(ge=0, lt=1)] = 0.0

    def plan(self, privacy: PrivacyChoice, work: Workload) -> Plan:
        return privacy.plan(work)

    def engine(self, model: nn.Module, example: Tensor, loss: Loss) -> Engine:
        return engine_for(model, example, loss=loss)


@dataclass(frozen=True, kw_only=True)
class FedSgd(_Optimizing):
    """A client sends the mean gradient of one batch, by default all its records. The server steps at lr x server_lr."""

    batch_size: Count | None = None

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        return Workload(sizes, _batches(sizes, self.batch_size), np.ones_like(sizes), 1.0, cohort, rounds, dimension)

    @property
    def global_optimizer(self) -> ServerOptimizer:
        return ServerOptimizer(self.lr * self.server_lr, self.optimizer, self.optimizer_options)


@dataclass(frozen=True, kw_only=True)
class FedAvg(_Optimizing):
    """A client takes `epochs` passes of SGD at `lr`, and sends the change. The server steps at server_lr."""

    batch_size: Count | None = 10
    epochs: Annotated[int, Field(ge=1, le=10**4)] = 1

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        batches = _batches(sizes, self.batch_size)
        return Workload(sizes, batches, self.epochs * -(-sizes // batches), self.lr, cohort, rounds, dimension)

    @property
    def global_optimizer(self) -> ServerOptimizer:
        return ServerOptimizer(self.server_lr, self.optimizer, self.optimizer_options)


def _batches(sizes: Ints, batch_size: int | None) -> Ints:
    return sizes if batch_size is None else np.minimum(sizes, min(batch_size, sizes.max()))
