"""Seeing, for the experimenter alone, what an app feeds its model and how it steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from fedpriv.data import Records
from fedpriv.data.records import fingerprints

_LOSSES = (functional.cross_entropy, functional.nll_loss, functional.mse_loss)


@dataclass(frozen=True, eq=False)
class Batch:
    x: Tensor
    y: Tensor
    loss: float  # summed over its records
    generator: Tensor  # the state of torch's, from which dropout then drew


@dataclass(frozen=True)
class Habit:
    """How a client trained in one turn."""

    steps: int
    batch_size: int
    optimizer: str | None  # None if it used none of torch's
    lr: float | None
    momentum: float
    weight_decay: float

    def __str__(self) -> str:
        extras = {"rate": self.lr, "momentum": self.momentum, "weight decay": self.weight_decay}
        rule = ", ".join([self.optimizer or "no torch optimizer", *(f"{k} {v:g}" for k, v in extras.items() if v)])
        return f"{self.steps} step(s) on batches of {self.batch_size} ({rule})"


@dataclass(eq=False)
class Tap:
    """A batch is what a model like `model` takes, with the labels of the loss that follows."""

    model: nn.Module
    training: bool = True  # then a batch counts only once a gradient is taken of its loss
    feed: Records | None = None  # these replace the app's own, in order and over again
    batches: list[Batch] = field(default_factory=list)
    _optimizer: tuple[str | None, dict[str, Any]] = (None, {})
    _pending: tuple[Tensor, Tensor | None, Tensor] | None = None
    _fed: int = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._on_forward),  # type: ignore[arg-type]  # it may give inputs
            register_optimizer_step_pre_hook(self._on_step),
            _Losses(self._on_loss),
        ):
            yield

    @property
    def habit(self) -> Habit:
        (name, options), size = self._optimizer, max((len(batch.y) for batch in self.batches), default=0)
        lr = float(options["lr"]) if "lr" in options else None
        return Habit(len(self.batches), size, name, lr, options.get("momentum", 0), options.get("weight_decay", 0))

    def records(self) -> Records:
        """Those of one pass: where each came some number of times, as over epochs, that many copies count as one."""
        fed = Records(torch.cat([batch.x for batch in self.batches]), torch.cat([batch.y for batch in self.batches]))
        names = fingerprints(fed.x.numpy()) + fingerprints(fed.y.numpy()) * np.uint64(3)
        _, first, counts = np.unique(names, return_index=True, return_counts=True)
        return fed.take(first.repeat(counts // np.gcd.reduce(counts)))

    def _on_forward(self, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if type(module) is not type(self.model) or not inputs or not isinstance(x := inputs[0], Tensor):
            return None
        if (self.training and not torch.is_grad_enabled()) or _names(module) != _names(self.model):
            return None
        y = None
        if self.feed is not None:
            rows = torch.arange(self._fed, self._fed + len(x)) % len(self.feed)
            x, y, self._fed = self.feed.x[rows].to(x), self.feed.y[rows], self._fed + len(x)
        self._pending = x.detach().to("cpu", copy=True), y, torch.get_rng_state()
        return x, *inputs[1:]

    def _on_loss(self, loss_of: Callable[[Tensor], Tensor], target: Tensor, is_regression: bool) -> Tensor:
        pending = self._pending
        if pending is None or target.numel() != len(pending[0]) or target.is_floating_point() != is_regression:
            return loss_of(target)
        (x, y, generator), self._pending = pending, None
        target = target if y is None else y.to(target).view_as(target)
        loss = loss_of(target)
        labels = target.detach().flatten().to("cpu", torch.float32 if is_regression else torch.int64, copy=True)
        batch = Batch(x, labels, float(loss.detach().mean()) * len(x), generator)
        if not self.training:
            self.batches.append(batch)
        elif loss.requires_grad:
            loss.register_hook(lambda gradient: self.batches.append(batch))
        return loss

    def _on_step(self, optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
        if self._optimizer[0] is None:
            self._optimizer = type(optimizer).__name__, dict(optimizer.param_groups[0])


class _Losses(TorchFunctionMode):
    """Loss modules call these functions too."""

    def __init__(self, on_loss: Callable[[Callable[[Tensor], Tensor], Tensor, bool], Tensor]) -> None:
        super().__init__()
        self._on_loss = on_loss

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func not in _LOSSES:
            return func(*args, **kwargs or {})
        outputs, target, *rest = args
        return self._on_loss(lambda labels: func(outputs, labels, *rest, **kwargs), target, func is functional.mse_loss)


def _names(module: nn.Module) -> list[str]:
    return [name for name, _ in module.named_parameters()]
