"""The engine that calls a user's app once for each client."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor, nn

from fedpriv.data import Records
from fedpriv.engine import Engine, Group, Layout, Rule, Updates
from fedpriv.engine.loop import Rows
from fedpriv.errors import RunError
from fedpriv.flower.guest.calling import AppError
from fedpriv.flower.guest.survey import Survey, update_of
from fedpriv.flower.guest.tap import Tap

States = defaultdict[int, RecordDict]


class TurnError(RunError):
    """The app failed in a client's turn."""


class AppEngine:
    """Of a reply, only the change in the trainable parameters goes on. Buffers are sent as the model began.

    On the run's own records the app trains as it likes. Any others, such as canaries or a shadow model's, replace its
    batches as they enter the model and the loss. A group that is no client's turn is an adversary's rehearsal, which
    `stand_in` trains by the public recipe.
    """

    description = "app: the user's ClientApp, called once for each client"

    def __init__(self, survey: Survey, model: nn.Module, stand_in: Engine, is_strict: bool) -> None:
        self.is_watched: Callable[[int, int], bool] = lambda round, client: False
        self._survey, self._model, self._stand_in, self._is_strict = survey, model, stand_in, is_strict
        self._layout = Layout.of(model)
        first = {id(parameter): name for name, parameter in model.named_parameters()}
        self._tied = {name: first[id(each)] for name, each in model.named_parameters(remove_duplicate=False)}
        self._fed: dict[tuple[int, int], Records] = {}
        self._states: States = defaultdict(RecordDict)
        self._other: tuple[bytes, States] = (b"", defaultdict(RecordDict))

    def fed(self, round: int, client: int) -> Records:
        """What a watched client trained on in that turn."""
        if (round, client) not in self._fed:
            raise RunError(f"Round {round}: client {client} trained on no record that an attack could be scored on.")
        return self._fed[round, client]

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        if any(group.turn is None for group in groups):
            yield from self._stand_in.train(weights, x, y, groups, rule)
            return
        for index, (group, start) in enumerate(zip(groups, weights.expand(len(groups), -1), strict=True)):
            update, loss = self._take_turn(start, Records(x, y), group)
            yield Rows(np.array([index]), torch.tensor([loss]), torch.zeros(1, dtype=torch.int64), update[None])

    def _take_turn(self, weights: Tensor, records: Records, group: Group) -> tuple[Tensor, float]:
        assert group.turn is not None
        (round, client, run), rows = group.turn, np.concatenate(group.batches)
        if not len(rows):  # a user without records
            return torch.zeros_like(weights), 0.0
        is_own = records.x is self._survey.train.x
        if not is_own and self._other[0] != run.secret:
            self._other = run.secret, defaultdict(RecordDict)
        state = (self._states if is_own else self._other[1])[client]
        parts, tap = self._layout.split(weights), Tap(self._model, feed=None if is_own else records.take(rows))
        sent = {name: parts.get(self._tied.get(name, name), value) for name, value in self._model.state_dict().items()}
        try:
            with tap.attached():
                answer = self._survey.caller.train(sent, round, client, state, group.key.child("app"))
            update = update_of(self._layout, sent, answer.arrays)
        except AppError as error:
            raise TurnError(f"Round {round}: the app of client {client} {error}") from error
        if is_own and tap.batches and self.is_watched(round, client):
            self._check_recipe(tap, round, client)
            self._fed[round, client] = tap.records()
        return update, sum(batch.loss for batch in tap.batches)

    def _check_recipe(self, tap: Tap, round: int, client: int) -> None:
        if self._is_strict and tap.habit != (told := self._survey.visits[client].habit):
            raise RunError(
                f"Round {round}: client {client} took {tap.habit}, but attacks are told of {told}, and could fail for "
                "that reason alone. Attack round 1, or set algorithm.attack_anyway=true."
            )
