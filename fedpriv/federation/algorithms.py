"""The choices of the `algorithm` key: FedSGD and FedAvg (McMahan et al. 2017), with a server optimizer."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, runtime_checkable

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedpriv.engine import Engine, Layout, engine_for
from fedpriv.errors import UserError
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

    def server_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        """It gets the mean update as its gradient."""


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

    def _optimizer(self, parameters: list[Tensor], rate: float) -> torch.optim.Optimizer:
        known = {name.lower(): getattr(torch.optim, name) for name in torch.optim.__all__ if name[0].isupper()}
        name, options = self.optimizer.lower(), self.optimizer_options
        if name == "momentum":
            name, options = "sgd", {"momentum": 0.9, **options}
        if name not in known:
            raise UserError(
                f"algorithm.optimizer: torch.optim has no {self.optimizer!r}. Use sgd, momentum, adam or another name."
            )
        trial = [torch.zeros_like(parameter) for parameter in parameters]
        for parameter in trial:
            parameter.grad = torch.ones_like(parameter)
        try:
            known[name](trial, lr=rate, **options).step()
        except (TypeError, ValueError, RuntimeError) as error:
            raise UserError(
                f"algorithm.optimizer: {self.optimizer} cannot take a step from a mean update ({error}). "
                "Check algorithm.optimizer_options, or choose another."
            ) from error
        optimizer: torch.optim.Optimizer = known[name](parameters, lr=rate, **options)
        return optimizer


@dataclass(frozen=True, kw_only=True)
class FedSgd(_Optimizing):
    """A client sends the mean gradient of one batch, by default all its records. The server steps at lr x server_lr."""

    batch_size: Count | None = None

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        return Workload(sizes, _batches(sizes, self.batch_size), np.ones_like(sizes), 1.0, cohort, rounds, dimension)

    @property
    def global_optimizer(self) -> ServerOptimizer:
        return ServerOptimizer(self.lr * self.server_lr, self.optimizer, self.optimizer_options)

    def server_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        return self._optimizer(parameters, self.lr * self.server_lr)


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

    def server_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        return self._optimizer(parameters, self.server_lr)


def descend(optimizer: torch.optim.Optimizer, layout: Layout, update: Tensor) -> None:
    """One step of a server optimizer, with a flat update as its gradient."""
    for parameter, gradient in zip(optimizer.param_groups[0]["params"], layout.split(update).values(), strict=True):
        parameter.grad = gradient
    optimizer.step()
    optimizer.zero_grad()


def _batches(sizes: Ints, batch_size: int | None) -> Ints:
    return sizes if batch_size is None else np.minimum(sizes, min(batch_size, sizes.max()))
