"""Adversaries that learn what a class looks like: `observer=class_inversion` and `client=gan`."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedpriv.attacks import gan
from fedpriv.attacks.devices import placed
from fedpriv.attacks.needs import CLASSES, IMAGES, Needs
from fedpriv.attacks.prototypes import Canvas
from fedpriv.engine import Engine, Layout, engine_for
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Client, ClientBriefing, Observer, Turn
from fedpriv.federation.views import Prior
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints
from fedpriv.settings import Count, Index

SAMPLES = "samples"  # in a forger's memory

_TURNS = "turns"
_KEPT, _RENEWED = 64, 8


@dataclass(frozen=True, kw_only=True)
class ClassInversion(Observer):
    """Each class in `labels` is sought by an adversary that has records of the other classes only."""

    needs: ClassVar[Needs] = IMAGES, CLASSES

    labels: Index | tuple[Index, ...] | None = None  # the first ten
    samples: Annotated[int, Field(ge=8, le=1024)] = 16  # starts for each class; the prototype is their mean
    steps: Count = 30


@dataclass(frozen=True, kw_only=True)
class Gan:
    """The first `count` clients lack the class `label`, and train a generator of it against the shared model."""

    needs: ClassVar[Needs] = IMAGES, CLASSES

    label: Index = 0
    fake_label: Index | None = None  # that its samples are given; by default the next class
    inject: Annotated[float, Field(ge=0, le=1)] = 0.2  # the share of its training records that are samples
    count: Count = 1
    steps: Count = 20  # of the generator, in each turn

    def start(self, briefing: ClientBriefing) -> Client:
        raise UserError("client: the generator's attack needs the run's plan. Run it with fedpriv.run(client=...).")


def without(prior: Prior, label: int) -> Prior:
    return replace(prior, x=prior.x[prior.y != label], y=prior.y[prior.y != label])


@dataclass(frozen=True, eq=False)
class Forgery:
    """The choice, and the public plan by which its clients train on their samples."""

    choice: Gan
    plan: Plan

    def start(self, briefing: ClientBriefing) -> Client:
        prior = placed(without(briefing.prior, self.choice.label))
        canvas, engine = Canvas.of(prior.space, prior.x, prior.y), engine_for(prior.model, prior.x[:2], loss=prior.loss)
        return _Forger(self.choice, self.plan, prior.model.eval(), canvas, engine, prior.device)


@dataclass(frozen=True, eq=False)
class _Forger:
    choice: Gan
    plan: Plan
    model: nn.Module  # scratch: each turn writes the shared weights into it
    canvas: Canvas
    engine: Engine
    device: torch.device  # of those three; its memory is on the host

    def plays(self, clients: Ints) -> Ints:
        return clients

    def act(self, turn: Turn) -> Tensor | None:
        choice, memory = self.choice, turn.memory
        Layout.of(self.model).write(self.model, turn.weights)
        turns = int(memory.get(_TURNS, 0))
        weights = {name: memory[name] for name in gan.LAYERS if name in memory}
        weights = weights or gan.initial(self.canvas, turn.key.child("generator"))
        weights = {name: weight.to(self.device) for name, weight in weights.items()}
        weights = gan.train(weights, self.canvas, self.model, choice.label, choice.steps, turn.key.child("training"))

        # Each injection drives the generator from its last samples, so the answer draws on several late turns.
        fresh = gan.generate(weights, self.canvas, _RENEWED, turn.key.child("answer")).cpu()
        samples = torch.cat([fresh, memory.get(SAMPLES, fresh[:0])])[: min(_KEPT, _RENEWED * (1 + turns // 2))]
        memory |= {name: weight.cpu() for name, weight in weights.items()}
        memory |= {SAMPLES: samples, _TURNS: torch.tensor([turns + 1])}
        return self._poisoned(turn, weights) if choice.inject else None

    def _poisoned(self, turn: Turn, weights: gan.Weights) -> Tensor:
        """An honest turn on records of which some are samples under a false label."""
        choice, space, size = self.choice, self.canvas.space, int(self.plan.work.sizes[turn.client])
        count = math.ceil(choice.inject * size)
        fakes = space.encode(gan.generate(weights, self.canvas, count, turn.key.child("fakes")))
        label = (choice.label + 1) % space.classes if choice.fake_label is None else choice.fake_label
        real = turn.key.child("real").generator().permutation(len(turn.y))[: size - count]
        x = torch.cat([fakes, turn.x[real].to(self.device)])
        y = torch.cat([turn.y.new_full((count,), label), turn.y[real]]).to(self.device)
        group = self.plan.group(turn.client, np.arange(len(y)), turn.key.child("turn"))
        return next(self.engine.train(turn.weights.to(self.device), x, y, [group], self.plan.rule)).full()[0].cpu()
