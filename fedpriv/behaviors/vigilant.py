"""Clients that look at the weights before they train on them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedpriv.behaviors.inspection import inspect_weights
from fedpriv.federation.behavior import Client, ClientBriefing, Turn
from fedpriv.privacy.workload import Ints
from fedpriv.settings import Count


@dataclass(frozen=True, kw_only=True)
class Vigilant:
    """The first `count` clients, by default all, send a zero update for weights that look crafted.

    The check reads no record, so a refusal reveals nothing. Its share of any noise is still sent.
    """

    count: Count | None = None

    def start(self, briefing: ClientBriefing) -> Client:
        return _Inspector(briefing.prior.model)


@dataclass
class _Inspector:
    model: nn.Module
    last: tuple[Tensor, bool] | None = None  # a cohort shares its weights, so one look serves it all

    def plays(self, clients: Ints) -> Ints:
        return clients

    def act(self, turn: Turn) -> Tensor | None:
        if self.last is None or self.last[0] is not turn.weights:
            self.last = turn.weights, inspect_weights(self.model, turn.weights) is not None
        if not self.last[1]:
            return None
        turn.note("refused")
        return torch.zeros_like(turn.weights)
