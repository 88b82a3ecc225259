"""What a black-box attacker gets back from the released model, as logits of every class or a prediction."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.membership.synthesis import from_marginals
from fedpriv.rng import Key

_BATCH = 500
_MOST_REPLACED = 0.8


class Access(Protocol):
    def ask(self, model: nn.Module, x: Tensor) -> Tensor:
        """In float64, which keeps the digits of a confidence near 1."""


@dataclass(frozen=True)
class Confidences:
    """The model's outputs as they are."""

    def ask(self, model: nn.Module, x: Tensor) -> Tensor:
        return _logits(model, x).double()


@dataclass(frozen=True)
class TopConfidences:
    """The `k` largest. What they leave over is spread evenly on the other classes."""

    k: int

    def ask(self, model: nn.Module, x: Tensor) -> Tensor:
        answers = Confidences().ask(model, x).log_softmax(1)
        shown = torch.zeros_like(answers, dtype=torch.bool).scatter_(1, answers.topk(self.k).indices, True)
        rest = answers.masked_fill(shown, -torch.inf).logsumexp(1, keepdim=True) - math.log(answers.shape[1] - self.k)
        return answers.where(shown, rest)


@dataclass(frozen=True, eq=False)
class Labels:
    """Only the predicted class. Its votes on damaged copies stand in for confidences (Choquette-Choo et al. 2021)."""

    masks: Tensor  # for each query, the features that it replaces
    fillers: Tensor  # and with what

    @staticmethod
    def draw(auxiliary: Tensor, queries: int, key: Key) -> "Labels":
        """The first query is the record itself, and each later one replaces more of it, so no level needs tuning."""
        draws = torch.from_numpy(key.child("masks").generator().random((queries, auxiliary[0].numel())))
        masks = draws < torch.linspace(0, _MOST_REPLACED, queries)[:, None]
        fillers = from_marginals(auxiliary, queries, key.child("fillers"))
        return Labels(masks.view(fillers.shape).to(fillers.device), fillers)

    def ask(self, model: nn.Module, x: Tensor) -> Tensor:
        votes = torch.cat([self._votes(model, batch) for batch in x.split(_BATCH)])
        return (votes.double() + 1 / votes.shape[1]).log().log_softmax(1)

    def _votes(self, model: nn.Module, x: Tensor) -> Tensor:
        queries = zip(self.masks, self.fillers, strict=True)
        logits = torch.stack([_logits(model, filler.where(mask, x)) for mask, filler in queries])
        return functional.one_hot(logits.argmax(2), logits.shape[2]).sum(0)


@torch.no_grad()
def _logits(model: nn.Module, x: Tensor) -> Tensor:
    return torch.cat([model(batch) for batch in x.split(_BATCH)])
