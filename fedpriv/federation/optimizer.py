"""The server's optimizer. It takes a round's mean update as its gradient (Reddi et al. 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fedpriv.engine import Layout
from fedpriv.errors import UserError


@dataclass(frozen=True)
class ServerOptimizer:
    """`name` is that of a class in `torch.optim`, or `momentum` for SGD with momentum 0.9."""

    rate: float
    name: str = "sgd"
    options: Mapping[str, Any] = field(default_factory=dict)

    def start(self, weights: Tensor, layout: Layout) -> "Descent":
        if self._is_plain:
            return Descent(weights, layout, self.rate, None)
        trial = Descent(zeros := torch.zeros_like(weights), layout, self.rate, self._over(layout.split(zeros)))
        try:
            trial.step(torch.ones_like(weights))
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._refusal(error) from error
        return Descent(weights, layout, self.rate, self._over(layout.split(weights)))

    @property
    def momentum(self) -> float:
        """The share of one round's direction that lives on in the next."""
        settings = self._settings
        return float(settings["betas"][0] if "betas" in settings else settings.get("momentum", 0.0))

    @property
    def is_heavy_ball(self) -> bool:
        """Whether it is SGD with nothing more than momentum, so that the updates can be read off its steps."""
        is_unusual = any(self.options.get(name) for name in ("weight_decay", "dampening", "nesterov"))
        return self.name.lower() in ("sgd", "momentum") and not is_unusual

    @property
    def _is_plain(self) -> bool:
        return self.name.lower() == "sgd" and not self.options

    @property
    def _settings(self) -> Mapping[str, Any]:
        return {} if self._is_plain else self._over({"weight": torch.zeros(1, 1)}).defaults

    def _over(self, parameters: Mapping[str, Tensor]) -> torch.optim.Optimizer:
        known = {name.lower(): getattr(torch.optim, name) for name in torch.optim.__all__ if name[0].isupper()}
        name, options = self.name.lower(), self.options
        if name == "momentum":
            name, options = "sgd", {"momentum": 0.9, **options}
        if name not in known:
            raise UserError(
                f"algorithm.optimizer: torch.optim has no {self.name!r}. Use sgd, momentum, adam or another name."
            )
        try:
            optimizer: torch.optim.Optimizer = known[name](list(parameters.values()), lr=self.rate, **options)
        except (TypeError, ValueError, RuntimeError) as error:
            raise self._refusal(error) from error
        return optimizer

    def _refusal(self, error: Exception) -> UserError:
        return UserError(
            f"algorithm.optimizer: {self.name} cannot take a step from a mean update ({error}). "
            "Check algorithm.optimizer_options, or choose another."
        )


@dataclass(frozen=True, eq=False)
class Descent:
    """An optimizer at work on flat `weights`, which it changes in place."""

    weights: Tensor
    layout: Layout
    rate: float
    optimizer: torch.optim.Optimizer | None  # plain SGD does without: making one imports torch's compiler, for 2 s

    def step(self, update: Tensor) -> None:
        if self.optimizer is None:
            self.weights.add_(update, alpha=-self.rate)
            return
        parameters = self.optimizer.param_groups[0]["params"]
        for parameter, gradient in zip(parameters, self.layout.split(update).values(), strict=True):
            parameter.grad = gradient
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {} if self.optimizer is None else self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.optimizer is not None:
            self.optimizer.load_state_dict(state)
