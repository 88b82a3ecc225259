"""All that an attacker of the released model has to go on. Attacks that share a case share its shadow models."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.attacks.margins import losses, margins
from fedpriv.attacks.membership.access import Access, Confidences
from fedpriv.attacks.membership.base import Targets, Verdict
from fedpriv.federation.views import Prior
from fedpriv.models import standard_loss
from fedpriv.rng import Key

_OUTSIDERS = 1000


class Trainer(Protocol):
    """The public recipe by which the released model was trained."""

    @property
    def records(self) -> int:
        """How many it is expected to have trained on."""

    def train(self, x: Tensor, y: Tensor, inside: Tensor, key: Key) -> Iterator[nn.Module]:
        """A model for each row of `inside`, trained on the records that the row marks."""


@dataclass(frozen=True, eq=False)
class Shadows:
    y: Tensor
    inside: Tensor  # (models, records)
    answers: Tensor  # (models, records, outputs)


@dataclass(frozen=True, eq=False)
class Case:
    """An attack scores the `pool`: the targets, and then auxiliary records, which are known to be non-members.

    Its models and records are all on one device, where the shadows train too.
    """

    model: nn.Module  # black-box attacks reach it only through `access`
    access: Access
    targets: Targets
    prior: Prior
    known: Targets  # members that the attacker was told of; none is a target
    trainer: Trainer
    models: int  # how many shadows
    key: Key

    @cached_property
    def pool(self) -> Targets:
        """With as many auxiliary records as make half of it a whole training set, and enough to set a threshold."""
        count = max(2 * self.trainer.records - len(self.targets), min(len(self.targets), _OUTSIDERS))
        x, y = self.prior.x[:count], self.prior.y[:count]
        return Targets(torch.cat([self.targets.x, x]), torch.cat([self.targets.y, y]))

    @property
    def outsiders(self) -> slice:
        """Where the auxiliary records lie in the pool."""
        return slice(len(self.targets), None)

    @cached_property
    def answers(self) -> Tensor:
        return self.ask(self.pool.x)

    @cached_property
    def shadows(self) -> Shadows:
        return self.train_shadows(self.pool, self.models, self.key.child("shadows"))

    def ask(self, x: Tensor) -> Tensor:
        return self.access.ask(self.model, x)

    def fit(self, answers: Tensor, y: Tensor) -> Tensor:
        """How well these answers fit their labels, on a scale like that of log-odds.

        Under a loss of the user's own, members may stand out by their margins or by that loss. Which it is shows in
        how far the targets, half of them members, stand above the outsiders.
        """
        return self._by_loss(answers, y) if self._prefers_loss else margins(answers, y)

    @cached_property
    def _prefers_loss(self) -> bool:
        if self.prior.space.is_regression:
            return True
        if self.prior.loss is standard_loss or not isinstance(self.access, Confidences):
            return False
        by_loss, by_margin = (
            share_below(scores[self.outsiders], scores[: len(self.targets)]).mean()
            for scores in (self._by_loss(self.answers, self.pool.y), margins(self.answers, self.pool.y))
        )
        return bool(by_loss > by_margin)

    def _by_loss(self, answers: Tensor, y: Tensor) -> Tensor:
        least, usual = self._loss_range
        return -((losses(self.prior.loss, answers, y).double() - least).clamp(min=0) / usual + 1e-9).log()

    @cached_property
    def _loss_range(self) -> tuple[float, float]:
        """A loss need not end at 0: the least in the pool, and the mean above that."""
        seen = losses(self.prior.loss, self.answers, self.pool.y).double()
        return float(seen.min()), float((seen - seen.min()).mean()) + 1e-30

    def train_shadows(self, data: Targets, models: int, key: Key) -> Shadows:
        """They come in pairs. A record goes into one of each pair, or of fewer pairs if that fills a training set."""
        times = max(1, round(models * min(0.5, self.trainer.records / len(data))))
        rng = key.child("inside").generator()
        used = rng.permuted(np.arange(models // 2)[:, None].repeat(len(data), 1), axis=0) < times
        first = rng.random(used.shape) < 0.5
        inside = torch.as_tensor(np.stack([used & first, used & ~first], 1), device=data.y.device).flatten(0, 1)
        trained = self.trainer.train(data.x, data.y, inside, key.child("training"))
        return Shadows(data.y, inside, torch.stack([self.access.ask(model, data.x) for model in trained]))

    def verdict(self, scores: Tensor) -> Verdict:
        """From scores of the pool.

        Targets are members at even odds, so the share of them above a threshold is the mean of TPR and FPR, and the
        outsiders show the FPR. The best threshold is where the first share most exceeds the second.
        """
        asked, outside = scores[: len(self.targets)], scores[self.outsiders]
        levels = asked.unique()
        lead = share_below(outside, levels) - share_below(asked, levels)
        return Verdict(asked, asked >= levels[lead.argmax()])


def share_below(population: Tensor, values: Tensor) -> Tensor:
    return torch.searchsorted(population.sort().values, values.contiguous()).double() / len(population)
