"""Shadow models: whole federations that play the run's public recipe on the attacker's own records."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.attacks.devices import moved
from fedpriv.behaviors import HonestClient
from fedpriv.data import Holdings, Iid, Natural, RareClass, Records
from fedpriv.engine import Engine, Group, Layout, Rule, Updates
from fedpriv.engine.deltas import BandedUpdates
from fedpriv.engine.gradients import Built
from fedpriv.errors import RunError
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.staging import aggregating, guest
from fedpriv.federation.coordinator import Coordinator
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.node import Node
from fedpriv.federation.shift import Memory
from fedpriv.federation.terms import Terms
from fedpriv.models import Loss, measure_statistics, standard_loss
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Ledger
from fedpriv.rng import Key

_GROUPS = 32  # shadows train together until their cohorts add up to this many clients
_FLOATS = 2**24  # or their clients' weights to this many numbers
_STRETCH = 128  # records that a client takes between two builds of its weights; its factors stay small


@dataclass(frozen=True, eq=False)
class ShadowTrainer:
    """A shadow has the run's initial model, algorithm, defense, clipping and noise, and only honest parties."""

    config: Config
    plan: Plan
    model: nn.Module
    records: int  # that the clients are expected to hold
    loss: Loss = standard_loss

    def train(self, x: Tensor, y: Tensor, inside: Tensor, key: Key) -> Iterator[nn.Module]:
        """They train, and stay, on the device of `x`."""
        initial, work = moved(self.model, x.device), self.plan.work
        engine, inside = self.config.algorithm.engine(initial, x[:2], self.loss), inside.cpu()
        fit = min(_GROUPS, _FLOATS // work.dimension) // work.cohort
        # A larger cohort fills the engine by itself, and is faster for starting from one model.
        can_join = work.sharing is None and not guest.is_hosting(self.config)
        together, play = (fit, _play_together) if fit and can_join else (1, _play_alone)
        for first in range(0, len(inside), together):
            shadows = [
                self.federation(engine, Records(x, y), np.flatnonzero(row), key.child("shadow", number))
                for number, row in enumerate(inside[first : first + together], first)
            ]
            try:
                for round in range(1, work.rounds + 1):
                    play(shadows, round)
            except RunError as error:
                raise RunError(f"{error} (In a shadow model.)") from error
            for shadow in shadows:
                model = copy.deepcopy(initial).eval()
                self._layout.write(model, shadow.coordinator.released)
                measure_statistics(model, x, shadow.node.holdings.rows)
                yield model

    def federation(self, engine: Engine, records: Records, rows: Ints, key: Key) -> "Shadow":
        """One shadow before round 1."""
        config, plan, weights = self.config, self.plan, self._layout.read(self.model)
        holdings = self._deal(records.y.cpu(), rows, key.child("partition"))
        device = records.x.device
        node = Node(
            records, holdings, plan, engine, HonestClient(), config.defense, key.child("clients"), device=device
        )
        model = GlobalModel.start(self._layout, weights, config.algorithm, plan)
        aggregation = aggregating.aggregation_for(config, self._layout)
        terms, ledger = Terms(plan, config.secure, config.defense), Ledger.empty(plan.work.clients)
        coordinator = Coordinator(terms, model, ledger, (), key.child("server"), aggregation)
        return Shadow(node, coordinator, plan.sampler.cohorts(key.child("cohorts")))

    @cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.model)

    def _deal(self, y: Tensor, rows: Ints, key: Key) -> Holdings:
        """In the partition's order, cut to the declared sizes. Where there are too few records, they repeat."""
        rows = np.resize(key.child("order").generator().permutation(rows), self.records)
        sizes = self.plan.work.sizes
        partition = Iid() if isinstance(self.config.partition, Iid | Natural | RareClass) else self.config.partition
        order = partition.split(Records(y[rows], y[rows]), min(len(sizes), len(rows)), key).rows
        order = np.append(order, np.setdiff1d(np.arange(len(rows)), order))  # the attack takes all for members
        return Holdings(rows[order], np.append(0, sizes.cumsum()) * len(rows) // sizes.sum())


@dataclass(frozen=True, eq=False)
class Shadow:
    node: Node
    coordinator: Coordinator
    cohorts: Iterator[Ints]
    memory: Memory = field(default_factory=dict)

    def play(self, cohort: Ints, engine: Engine) -> None:
        node = replace(self.node, engine=engine)
        self.coordinator.play(cohort, lambda order: [node.work(0, order, self.memory)])


@dataclass(frozen=True, eq=False)
class _Trained:
    """An engine whose work is already done: a row for each client of the cohort."""

    rows: Tensor
    description = "trained beside other shadow models"

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        nothing, bands = self.rows.new_zeros(len(groups)), {"all": [(slice(0, len(groups)), Built(self.rows))]}
        if groups:
            yield BandedUpdates(np.arange(len(groups)), nothing, nothing.long(), Layout({"all": weights.shape}), bands)


def _play_alone(shadows: Sequence[Shadow], round: int) -> None:
    for shadow in shadows:
        shadow.play(next(shadow.cohorts), shadow.node.engine)


def _play_together(shadows: Sequence[Shadow], round: int) -> None:
    """One round of each. Their clients train as one cohort, each from its own shadow's weights."""
    cohorts, node = [next(shadow.cohorts) for shadow in shadows], shadows[0].node
    groups = [shadow.node.group(round, client) for shadow, ids in zip(shadows, cohorts, strict=True) for client in ids]
    sizes = [len(cohort) for cohort in cohorts]
    weights = torch.stack([shadow.coordinator.weights for shadow in shadows]).to(node.device)
    updates = _train_apart(node, weights[np.arange(len(sizes)).repeat(sizes)], groups)
    for shadow, cohort, rows in zip(shadows, cohorts, updates.split(sizes), strict=True):
        shadow.play(cohort, _Trained(rows))


def _train_apart(node: Node, weights: Tensor, groups: Sequence[Group]) -> Tensor:
    """Each group's update from its own row of `weights`, which this uses up."""
    updates = torch.zeros_like(weights)
    steps = max((len(group.batches) for group in groups), default=0)
    stretches = min(steps, max(1, round(steps * int(node.plan.work.batches.max()) / _STRETCH)))
    for number in range(stretches):
        taken = slice(steps * number // stretches, steps * (number + 1) // stretches)
        parts = [replace(each, batches=each.batches[taken], key=each.key.child("stretch", number)) for each in groups]
        for chunk in node.train(weights, parts):
            for group, update in zip(chunk.groups.tolist(), chunk.full(), strict=True):  # a row stays in the cache
                updates[group].add_(update)
                weights[group].sub_(update)
    return updates
