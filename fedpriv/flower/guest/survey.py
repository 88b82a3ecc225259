"""Before round 1, each client takes one turn that no party sees. It shows the app's model, records and recipe."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from flwr.app import MessageType, RecordDict
from torch import Tensor, nn

from fedpriv.data import Records
from fedpriv.data.prepare import check_size
from fedpriv.data.records import FIXED, fingerprints
from fedpriv.engine import Layout
from fedpriv.errors import UserError
from fedpriv.flower.guest.calling import AppError, Caller
from fedpriv.flower.guest.loading import find, trace_of
from fedpriv.flower.guest.tap import Batch, Habit, Tap
from fedpriv.flower.isolation import foreign_code
from fedpriv.models import standard_loss
from fedpriv.rng import Key

_KEY = FIXED.child("survey")
_AGREEMENT = 1e-3


@dataclass(frozen=True, eq=False)
class Visit:
    """One client's turn."""

    records: Records
    habit: Habit
    examples: float | None


@dataclass(frozen=True, eq=False)
class Survey:
    """The app first runs when something is asked."""

    make_caller: Callable[[], Caller]
    factory: str | Callable[[], nn.Module] | None  # of the model; by default the app's own code makes it
    declared_lr: float | None

    @cached_property
    def caller(self) -> Caller:
        return self.make_caller()

    def new_model(self, key: Key) -> nn.Module:
        caller = self.caller  # first, since it puts the app's folder on the path
        if self.factory is None:
            return _intercept_model(caller, key)
        factory = find("model.factory", self.factory) if isinstance(self.factory, str) else self.factory
        try:
            with foreign_code(key):
                model = copy.deepcopy(factory) if isinstance(factory, nn.Module) else factory()
        except Exception as error:
            raise UserError(f"model.factory: it fails when called with no arguments.\n{trace_of(error)}") from error
        if not isinstance(model, nn.Module):
            raise UserError(f"model.factory: it gives a {type(model).__name__}. It must give a torch.nn.Module.")
        return model.cpu()

    @cached_property
    def model(self) -> nn.Module:
        return self.new_model(_KEY.child("model"))

    @cached_property
    def visits(self) -> list[Visit]:
        visits, size = [], 0
        for client in range(self.caller.clients):
            tap, _, examples = self._first if client == 0 else self._turn(client, _KEY)
            visits.append(Visit(tap.records(), tap.habit, examples))
            check_size("The app's data", size := size + visits[-1].records.x.nbytes)
        return visits

    @cached_property
    def train(self) -> Records:
        return _joined({client: visit.records for client, visit in enumerate(self.visits)})

    @cached_property
    def test(self) -> Records:
        """What the clients evaluate on. A test set that several of them share counts once."""
        parts: dict[bytes, tuple[int, Records]] = {}
        for client in range(self.caller.clients):
            tap = Tap(self.model, training=False)
            with _refusing(client, "To give a test set yourself, set data.test. When evaluating, the"), tap.attached():
                self.caller.send(MessageType.EVALUATE, self.model.state_dict(), 1, client, RecordDict(), _KEY)
            if tap.batches:
                records = tap.records()
                parts.setdefault(fingerprints(records.x.numpy()).tobytes(), (client, records))
        if not parts:
            raise UserError("data.test: the app evaluates no loss on any record, so there is no test set. Give one.")
        test = _joined(dict(parts.values()))
        return test if len(parts) == self.caller.clients else Records(test.x, test.y)

    @property
    def lr(self) -> float:
        """The rate of the plain SGD that goes as far as the app's steps. Momentum counts a gradient again and again."""
        habit = self.visits[0].habit
        repeats = np.cumsum(float(habit.momentum) ** np.arange(habit.steps)).mean()
        return (self.declared_lr or habit.lr or 1.0) * float(repeats)

    @cached_property
    def repeats(self) -> bool:
        """Whether client 0 gives the same update again, after the others have had their turns."""
        self.visits  # noqa: B018
        return torch.allclose(self._turn(0, _KEY)[1], self._first[1], rtol=1e-5, atol=0, equal_nan=True)

    @cached_property
    def varies(self) -> bool:
        """Whether a turn's records are drawn or transformed at random."""
        again = self._turn(0, _KEY.child("again"), round=2)[0].records()
        return not torch.equal(again.x, self.visits[0].records.x)

    @cached_property
    def departure(self) -> str | None:
        """How the app's update differs from that of SGD on the standard loss, which is what attacks assume."""
        tap, update, _ = self._first
        habit = tap.habit
        if habit.optimizer is None and self.declared_lr is None:
            return "it steps without a torch optimizer, at a rate that algorithm.lr does not give"
        if habit.optimizer not in (None, "SGD") or habit.weight_decay:
            return f"it takes {habit}"
        replayed = _replay(self.model, tap.batches, self.declared_lr or habit.lr or 0.0, habit.momentum)
        if (gap := float((update - replayed).norm() / replayed.norm())) <= _AGREEMENT:
            return None
        return f"its update is {gap:.1%} away from SGD's on the same batches (a mod, another loss or a schedule?)"

    @cached_property
    def _first(self) -> tuple[Tap, Tensor, float | None]:
        return self._turn(0, _KEY)

    def _turn(self, client: int, key: Key, round: int = 1) -> tuple[Tap, Tensor, float | None]:
        tap, arrays = Tap(self.model), self.model.state_dict()
        with _refusing(client, "The"):
            with tap.attached():
                answer = self.caller.train(arrays, round, client, RecordDict(), key.child("client", client))
            if not tap.batches:
                raise AppError(
                    "took no gradient that fedpriv can follow. It must call model(x), then cross_entropy, nll_loss or "
                    "mse_loss (or their modules) with one label a record. Is this client's partition empty?"
                )
            return tap, update_of(Layout.of(self.model), arrays, answer.arrays), answer.examples


def update_of(layout: Layout, sent: Mapping[str, Tensor], returned: Mapping[str, Tensor]) -> Tensor:
    """Of the trainable parameters. Whatever else came back goes no further."""
    for name, shape in layout.shapes.items():
        if name not in returned or returned[name].shape != shape:
            raise AppError(f"returns no array {name!r} of shape {tuple(shape)}. It must return its whole state_dict.")
    return layout.join({name: (sent[name] - returned[name]).float() for name in layout.shapes})


@contextmanager
def _refusing(client: int, lead: str) -> Iterator[None]:
    try:
        yield
    except AppError as error:
        raise UserError(f"algorithm.app: client {client} fails in a trial. {lead} app {error}") from error


class _Found(BaseException):
    """Not an `Exception`, so that neither the app nor its caller takes it for a failure."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model


def _intercept_model(caller: Caller, key: Key) -> nn.Module:
    """The app is sent no arrays, and is stopped as it loads them into the model that it has made."""
    load = nn.Module.load_state_dict

    def intercept(module: nn.Module, state_dict: Mapping[str, Any], *rest: Any, **options: Any) -> Any:
        if not state_dict:
            raise _Found(module)
        return load(module, state_dict, *rest, **options)

    cause = ""
    try:
        with patch.object(nn.Module, "load_state_dict", intercept):
            caller.send(MessageType.TRAIN, {}, 1, 0, RecordDict(), key)
    except _Found as found:
        return copy.deepcopy(found.model).cpu()
    except AppError as error:
        cause = f" Sent no arrays, it {error}"
    raise UserError(
        "model.factory: the app did not reach load_state_dict, where fedpriv finds its torch model. "
        f"If it loads weights in another way, give model.factory=module:attribute.{cause}"
    )


@torch.enable_grad()
def _replay(model: nn.Module, batches: list[Batch], lr: float, momentum: float) -> Tensor:
    twin, layout = copy.deepcopy(model).train(), Layout.of(model)
    optimizer = torch.optim.SGD(twin.parameters(), lr, momentum)
    with torch.random.fork_rng(devices=[]):
        for batch in batches:
            torch.set_rng_state(batch.generator)
            optimizer.zero_grad()
            standard_loss(twin(batch.x), batch.y).mean().backward()
            optimizer.step()
    return layout.read(model) - layout.read(twin)


def _joined(parts: Mapping[int, Records]) -> Records:
    if len(shapes := {tuple(each.x.shape[1:]) for each in parts.values()}) > 1:
        raise UserError(f"algorithm.app: its records have several shapes, {sorted(shapes)}. Pad them to one.")
    x, y = torch.cat([each.x for each in parts.values()]), torch.cat([each.y for each in parts.values()])
    return Records(x, y, np.repeat(list(parts), [len(each) for each in parts.values()]))
