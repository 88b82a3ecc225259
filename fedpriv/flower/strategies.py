"""The `aggregator` key: a Flower strategy, or a rule of the user's own."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy as stock
from torch import Tensor

from fedpriv.engine import Layout
from fedpriv.errors import RunError, UserError
from fedpriv.federation.aggregation import Aggregation, Intake, Rule
from fedpriv.flower.grid import FIRST_NODE, InProcessGrid
from fedpriv.flower.guest.loading import trace_of
from fedpriv.flower.isolation import foreign_code
from fedpriv.models.supplied import Supplied

_ON_MEAN = (stock.FedAvg, stock.FedAvgM, stock.FedAdam, stock.FedYogi, stock.FedAdagrad)
_ON_EACH = (stock.FedMedian, stock.FedTrimmedAvg, stock.Krum, stock.MultiKrum, stock.Bulyan)
_NAMED = {each.__name__.lower(): each for each in (*_ON_MEAN, *_ON_EACH)}
_SAMPLING = ("fraction_train", "fraction_evaluate", "min_train_nodes", "min_evaluate_nodes", "min_available_nodes")


@dataclass(frozen=True)
class Aggregator(Supplied):
    """A strategy or its class; or a function of `(updates, weights)`, an object like one, or that object's class."""

    key: ClassVar[str] = "aggregator"

    @staticmethod
    def of(source: object) -> "Aggregator":
        if isinstance(source, str):
            if source.lower() not in _NAMED:
                raise UserError(
                    f"aggregator: there is no {source!r}. Choose from {', '.join(_NAMED)}, or give aggregator._target_."
                )
            return Aggregator(_NAMED[source.lower()])
        kind = source if inspect.isclass(source) else type(source)
        if hasattr(kind, "aggregate_fit"):
            raise UserError("aggregator: this strategy is for Flower's legacy API. Use flwr.serverapp.strategy.")
        if kind.__name__.startswith("DifferentialPrivacy"):
            raise UserError(
                "aggregator: nothing would account for the noise of Flower's DP wrappers. Use privacy=central, and the "
                "inner strategy as the aggregator."
            )
        if not callable(source) and not isinstance(source, stock.Strategy):
            raise UserError(
                f"aggregator: {source!r} will not do. Give a strategy, or a function of updates and weights."
            )
        return Aggregator(source)

    @property
    def on_mean(self) -> bool:
        """A subclass of a strategy may read more than its parent. Whatever says so is given the mean alone."""
        kind = self.source if inspect.isclass(self.source) else type(self.source)
        return kind in _ON_MEAN or getattr(self.source, "on_mean", False) is True

    def takes(self, name: str) -> bool:
        is_made = inspect.isclass(self.source) or inspect.isfunction(self.source)
        return is_made and name not in _SAMPLING and super().takes(name)

    def refusal(self, name: str) -> str:
        return "fedpriv samples the clients. Set cohort." if name in _SAMPLING else super().refusal(name)

    def aggregation(self, layout: Layout) -> Aggregation:
        return Aggregation(partial(self._start, layout), self.on_mean)

    def _start(self, layout: Layout) -> Rule:
        rule = self.attempt("when it is made", self._made)
        if isinstance(rule, stock.Strategy):
            return partial(self._call, _Strategy(rule, layout))
        return partial(self._call, lambda intake: rule(intake.updates, intake.shares))

    def _made(self) -> Any:
        if inspect.isclass(self.source):
            return self.source(**self.keywords())
        return partial(self.source, **self.keywords()) if self.arguments else copy.deepcopy(self.source)

    def _call(self, rule: Callable[[Intake], Tensor], intake: Intake) -> Tensor:
        try:
            with foreign_code(intake.key):
                return rule(intake)
        except RunError:
            raise
        except Exception as error:
            raise RunError(f"Round {intake.round}: {self.name} raised an exception.\n{trace_of(error)}") from error


class _Strategy:
    """Gives a strategy each client's model as a reply. In float64, since Krum subtracts whole models' squared norms."""

    def __init__(self, strategy: stock.Strategy, layout: Layout) -> None:
        self._strategy, self._layout = strategy, layout
        if isinstance(strategy, stock.FedAvg):  # it would wait for more nodes without end
            strategy.fraction_train, strategy.min_train_nodes, strategy.min_available_nodes = 1.0, 0, 0

    def __call__(self, intake: Intake) -> Tensor:
        weights = intake.weights.double()
        self._announce(intake, self._record(weights))
        replies = [
            self._reply(FIRST_NODE + row, weights - update, float(share))
            for row, (update, share) in enumerate(zip(intake.updates, intake.shares, strict=True))
        ]
        arrays, _ = self._strategy.aggregate_train(intake.round, replies)
        if arrays is None:
            raise RunError(
                f"Round {intake.round}: the strategy gives no model for {len(replies)} replies. Raise cohort."
            )
        return weights - self._layout.join({name: torch.tensor(array.numpy()) for name, array in arrays.items()})

    def _announce(self, intake: Intake, arrays: ArrayRecord) -> None:
        """A strategy notes the current model as it writes its messages. Those are not sent."""
        grid = InProcessGrid(ClientApp(), max(len(intake.updates), 2))
        for message in self._strategy.configure_train(intake.round, arrays, ConfigRecord(), grid):
            content = message.content
            extras = [name for each in content.config_records.values() for name in each if name != "server-round"]
            extras += [name for name, each in content.array_records.items() if each is not arrays]
            if extras:
                raise RunError(
                    f"Round {intake.round}: the strategy would send its clients {extras[0]!r}, but an aggregator only "
                    "aggregates. Give an app its settings in algorithm.config."
                )

    def _reply(self, node: int, weights: Tensor, share: float) -> Message:
        metrics = MetricRecord({getattr(self._strategy, "weighted_by_key", "num-examples"): share})
        content = RecordDict({getattr(self._strategy, "arrayrecord_key", "arrays"): self._record(weights)})
        content["metrics"] = metrics
        return Message(content, reply_to=Message(RecordDict(), node, MessageType.TRAIN))

    def _record(self, weights: Tensor) -> ArrayRecord:
        return ArrayRecord({name: Array(each.numpy(force=True)) for name, each in self._layout.split(weights).items()})
