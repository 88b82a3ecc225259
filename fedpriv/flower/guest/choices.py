"""`algorithm=flower_app`, and the `data` and `model` that come with it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import torch
from flwr.clientapp import ClientApp
from pydantic import Field
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from fedpriv.data import Dataset, Records, TorchData
from fedpriv.data.own import Mean, Std
from fedpriv.data.records import FIXED, fingerprints
from fedpriv.engine import Engine, engine_for
from fedpriv.errors import UserError
from fedpriv.federation.optimizer import ServerOptimizer
from fedpriv.flower.guest.calling import Caller
from fedpriv.flower.guest.engine import AppEngine
from fedpriv.flower.guest.loading import Settings, find, load_app, trace_of
from fedpriv.flower.guest.survey import Survey
from fedpriv.flower.isolation import foreign_code
from fedpriv.models import Loss
from fedpriv.privacy import PrivacyChoice
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Workload
from fedpriv.rng import Key
from fedpriv.settings import Positive
from fedpriv.space import Space


@dataclass(frozen=True, kw_only=True)
class Surveying:
    """The three choices of one run share a survey, which is no setting."""

    found: Survey | None = field(default=None, init=False, repr=False)

    @property
    def survey(self) -> Survey:
        if self.found is None:
            raise UserError("algorithm.app: give algorithm=flower_app and algorithm.app=FOLDER or module:attribute.")
        return self.found

    def sharing(self, survey: Survey) -> Any:
        twin = replace(self)
        object.__setattr__(twin, "found", survey)
        return twin


@dataclass(frozen=True, kw_only=True)
class FlowerApp(Surveying):
    """Each client is a call of `app`. The server's settings are those of FedAvg."""

    app: str | ClientApp | None = None  # a folder with a pyproject.toml, module:attribute, or the app itself
    run_config: Settings = field(default_factory=dict)  # for `context.run_config`, over the folder's
    config: Settings = field(default_factory=dict)  # sent with each message, beside `server-round`
    record_keys: tuple[str, str] = ("arrays", "config")
    lr: Positive | None = None  # of an app that steps without a torch optimizer; it only informs attacks
    attack_anyway: bool = False  # although the app does not train as attacks assume
    server_lr: Positive = 1.0
    optimizer: str = "sgd"
    optimizer_options: dict[str, Any] = field(default_factory=dict)
    average: Annotated[float, Field(ge=0, lt=1)] = 0.0

    def caller(self, clients: int) -> Caller:
        assert self.app is not None
        with foreign_code(FIXED.child("import")):
            app, run_config = load_app(self.app, self.run_config)
        return Caller(app, clients, run_config, self.config, self.record_keys)

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        batches, steps = np.array([(each.habit.batch_size, each.habit.steps) for each in self.survey.visits]).T
        return Workload(sizes, np.minimum(batches, sizes), steps, self.survey.lr, cohort, rounds, dimension)

    def plan(self, privacy: PrivacyChoice, work: Workload) -> Plan:
        plan = privacy.plan(work)
        if plan.rule.record_clip is not None or plan.rule.noise:
            raise UserError(
                "privacy.unit: instance-level DP clips each record's gradient in batches that fedpriv samples, and an "
                "app runs a training loop of its own. Use privacy.unit=user, or algorithm=fedavg with the app's model."
            )
        return plan

    def engine(self, model: nn.Module, example: Tensor, loss: Loss) -> Engine:
        return AppEngine(self.survey, model, engine_for(model, example, "loop", loss), not self.attack_anyway)

    @property
    def global_optimizer(self) -> ServerOptimizer:
        return ServerOptimizer(self.server_lr, self.optimizer, self.optimizer_options)


@dataclass(frozen=True, kw_only=True)
class AppModel(Surveying):
    """The model that the app makes, as it makes it."""

    factory: str | Callable[..., Any] | None = None  # makes it, if the app does not call `load_state_dict`

    def build(self, space: Space) -> nn.Module:
        return self.survey.new_model(Key.from_seed(int(torch.randint(2**62, ()))))


@dataclass(frozen=True, kw_only=True)
class AppData(Surveying):
    """The records as the app feeds them to its model. They are images if undoing `mean` and `std` gives pixels."""

    test: Any = None  # a Dataset of (x, y), a function that gives one, or module:attribute; by default the app's
    mean: Mean = None
    std: Std = None

    def load(self) -> Dataset:
        train, model, notes = self.survey.train, self.survey.model, list[str]()
        test = self.survey.test if self.test is None else self._given_test(train)
        embedding = next((each for each in model.modules() if isinstance(each, nn.Embedding)), None)
        vocabulary = embedding.num_embeddings if embedding and not train.x.is_floating_point() else None
        if train.x.dtype != (torch.int64 if vocabulary else torch.float32):
            raise UserError(f"algorithm.app: its model takes {train.x.dtype}. Feed it float32, or int64 tokens.")
        reader = TorchData(train=TensorDataset(train.x), vocabulary=vocabulary, mean=self.mean, std=self.std)
        classes = 0 if train.y.is_floating_point() else _width(model, train.x[:2])
        space = reader.space_of(test.x.numpy(), notes)
        space = replace(space, classes=classes, class_names=tuple(map(str, range(classes))))
        if shared := int(np.isin(fingerprints(test.x.numpy()), fingerprints(train.x.numpy())).sum()):
            notes.append(f"{shared:,} of the test records are training records too.")
        shape = " x ".join(map(str, space.shape))
        summary = f"The app fed its model {len(train):,} training and {len(test):,} test records of {shape}."
        return Dataset(space, train, test, (summary, *notes))

    def _given_test(self, train: Records) -> Records:
        source = find("data.test", self.test) if isinstance(self.test, str) else self.test
        try:
            with foreign_code(FIXED.child("test")):
                x, y = map(torch.cat, zip(*DataLoader(source() if callable(source) else source, 500), strict=True))
        except Exception as error:
            raise UserError(f"data.test: it must give a torch Dataset of (x, y).\n{trace_of(error)}") from error
        if x.shape[1:] != train.x.shape[1:] or y.numel() != len(x):
            raise UserError(
                f"data.test: its records have shape {tuple(x.shape[1:])}, and the app's {tuple(train.x.shape[1:])}. "
                "Give them as the model takes them, with one label each."
            )
        return Records(x.to(train.x.dtype), y.flatten().to(train.y.dtype))


@torch.no_grad()
def _width(model: nn.Module, x: Tensor) -> int:
    outputs = copy.deepcopy(model).eval()(x)
    return outputs.shape[-1] if isinstance(outputs, Tensor) else 1  # admission refuses what is not a tensor
