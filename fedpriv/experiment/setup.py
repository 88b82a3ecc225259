"""Everything that happens before round 1, and so every refusal."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn

from fedpriv.behaviors import HonestClient, HonestServer, Inversion, Record
from fedpriv.behaviors.singling import single_out
from fedpriv.behaviors.watcher import Watcher
from fedpriv.data import Dataset, Holdings
from fedpriv.engine import Layout
from fedpriv.errors import UserError
from fedpriv.experiment import choices, trust
from fedpriv.experiment.config import UNCHOSEN_PARTITION, Config
from fedpriv.experiment.exams import check_exam
from fedpriv.experiment.games.applying import check_applies
from fedpriv.experiment.games.base import Game, Stage, pose
from fedpriv.federation.behavior import Briefing, ClientBriefing, Server
from fedpriv.federation.coordinator import Coordinator
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.node import Node
from fedpriv.federation.terms import Terms
from fedpriv.federation.views import Prior
from fedpriv.models import Admitted, Loss, admit, loss_for
from fedpriv.privacy import NoPrivacy
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.workload import Ints, Ledger
from fedpriv.rng import Key

_FOR_ANY_LOSS = ("honest", "vigilant", "property")
_MECHANISM = ("features", "model", "algorithm", "privacy", "defense")


@dataclass(frozen=True, eq=False)
class World:
    """The experimenter's side of a run: the data, the initial model and the root of all randomness."""

    config: Config
    dataset: Dataset

    @cached_property
    def key(self) -> Key:
        assert self.config.seed is not None, "a scenario draws one"
        return Key.from_seed(self.config.seed)

    @cached_property
    def dealt(self) -> Holdings:
        return self.config.partition.split(self.dataset.train, self.config.clients, self.shared_key.child("partition"))

    @cached_property
    def holdings(self) -> Holdings:
        """What the clients train on."""
        return self.config.personal.kept(self.dealt)

    @cached_property
    def admitted(self) -> Admitted:
        """The initial model, and notes for the user on how it was converted."""
        config, space = self.config, self.dataset.space
        unit = None if isinstance(config.privacy, NoPrivacy) else getattr(config.privacy, "unit", "user")
        attacked = (config.server, config.client) != (HonestServer(), HonestClient())
        if config.batch_norm == "batch" and attacked and not isinstance(config.server, Inversion):
            raise UserError(
                "batch_norm: of the attacks during training, only server=inversion follows a batch's own statistics, "
                "and another would fail for that reason alone. Use batch_norm=auto."
            )
        with self.shared_key.child("model").as_torch_default():
            model = config.model.build(space)
            return admit(model, space, config.batch_norm, unit=unit, watched=attacked or config.record != Record())

    @property
    def model(self) -> nn.Module:
        return self.admitted.model

    @cached_property
    def loss(self) -> Loss:
        """Each record's loss, from the model's outputs and the labels."""
        return loss_for(self.dataset.space, self.config.loss)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model)

    def own_key(self, role: str) -> Key:
        """An adversary's own randomness."""
        return self.key.child(f"adversary: {role}")

    def check_attacker(self, role: str, choice: object) -> None:
        """An attack that failed only for expecting another loss would pass for safety."""
        name = choices.name_of(role, choice)
        if self.config.loss is not None and role != "observer" and name not in (None, *_FOR_ANY_LOSS):
            raise UserError(
                f"loss: {role}={name} assumes the cross-entropy, and could fail for that reason alone. "
                "Leave out loss, or attack the released model with observer=."
            )

    def pose(self, role: str, choice: object, stage: Stage) -> Game:
        self.check_attacker(role, choice)
        name = choices.name_of(role, choice) or type(choice).__name__
        check_applies(role, name, choice, stage.space)
        return pose(choice, name, stage, self.key.child(f"game: {role}"), self.own_key(role))

    def terms(self, sizes: Ints) -> Terms:
        config = self.config
        cohort = config.cohort or len(sizes)
        if cohort > len(sizes):
            raise UserError(
                f"cohort: {cohort} a round is more than the {len(sizes)} clients. Lower it, or raise clients."
            )
        trust.check_settings(config)
        work = config.algorithm.workload(sizes, cohort, config.rounds, self.layout.size)
        work = replace(work, classes=self.dataset.space.classes, tolerance=config.tolerance)
        plan = config.algorithm.plan(config.privacy, work)
        trust.check_plan(config, plan)
        if config.defense is not None and plan.rule.record_clip is not None:
            raise UserError(
                "defense: changing a sum of clipped gradients undoes the bound on each record's part in it. "
                "Use privacy.unit=user, where the clip comes after the defense, or defense=none."
            )
        keys = _MECHANISM if config.loss is None else (*_MECHANISM, "loss")
        plan = replace(plan, salt=repr([choices.describe(key, getattr(config, key)) for key in keys]))
        plan, masks = plan.for_secure_sums() if config.secure else plan, config.secure_aggregation == "protocol"
        return Terms(plan, config.secure, config.defense, masks, config.bind_masks, config.threat)

    @property
    def shared_key(self) -> Key:
        """For what the arms of one repeat have in common. No guarantee rests on its secrecy."""
        seed = self.config.federation_seed
        return self.key.child("federation") if seed is None else Key.from_seed(seed)


@dataclass(frozen=True, eq=False)
class Setup:
    """A run that is ready for round 1."""

    world: World
    stage: Stage
    games: tuple[Game, ...]
    briefing: Briefing
    node: Node
    coordinator: Coordinator
    server: Server
    recorder: Watcher


def set_up(world: World) -> Setup:
    config, key, dataset = world.config, world.key, world.dataset
    engine = config.algorithm.engine(world.model, dataset.space.blank(2), world.loss)
    terms = world.terms(world.holdings.sizes)
    plan, work = terms.plan, terms.plan.work
    if plan.claim is not None:
        _check_units(world, plan.claim.unit)
    check_exam(config, dataset, world.dealt)
    nobody = np.empty(0, np.int64)
    stage = Stage(
        config, plan, world.model, dataset.space, dataset.train, world.holdings, lambda: dataset.auxiliary, nobody
    )
    games = {}
    for role in ("server", "client", "observer"):
        games[role] = world.pose(role, getattr(config, role), stage)
        stage = games[role].stage

    cohorts = partial(plan.sampler.cohorts, (key if plan.sampler.is_secret else world.shared_key).child("cohorts"))
    prior = _prior(stage, needed=config.server != HonestServer())
    briefing = Briefing(
        prior, world.own_key("server"), work.clients, work.rounds, cohorts, terms.recipe, terms.secure, terms.crowd
    )
    server, recorder = games["server"].player.start(briefing), config.record.start(briefing)
    behaviors = single_out(config.server, server, config.threat, prior), recorder
    prior = _prior(stage, needed=config.client != HonestClient())
    client = games["client"].player.start(
        ClientBriefing(prior, world.own_key("client"), work.clients, work.cohort, work.rounds, terms.recipe)
    )
    node = Node(
        stage.train,
        stage.holdings,
        plan,
        engine,
        client,
        config.defense,
        key.child("clients"),
        config.threat,
        config.bind_masks,
    )

    model = GlobalModel.start(world.layout, world.layout.read(world.model), config.algorithm, plan)
    coordinator = Coordinator(terms, model, Ledger.empty(work.clients), behaviors, key.child("server"))
    return Setup(world, stage, tuple(games.values()), briefing, node, coordinator, server, recorder)


def _check_units(world: World, unit: Unit) -> None:
    """Refuse data on which the guarantee would not mean what it seems to."""
    train, holdings = world.dataset.train, world.holdings
    if unit == "user" and train.user is not None and world.config.partition is UNCHOSEN_PARTITION:
        raise UserError(
            "partition: the data names its users, and user-level DP protects a client, over which iid would scatter "
            "them. Use partition=natural, or say partition=iid to take the simulated clients as the users."
        )
    if world.dataset.leak is not None:
        raise UserError(world.dataset.leak)
    if world.dataset.space.is_regression or world.dataset.space.class_names:  # named classes are public ones
        return
    labels = train.y.numpy()[holdings.rows]
    holders = np.repeat(np.arange(holdings.clients), holdings.sizes) if unit == "user" else holdings.rows
    for label in np.setdiff1d(labels, world.dataset.test.y.numpy()):
        if np.ptp(holders[labels == label]) == 0:
            raise UserError(
                f"data: class {label} (counting from 0) occurs in one {'client' if unit == 'user' else 'record'} and "
                "in no test record, so the model's shape would give it away. Drop it, or add it to the test part."
            )


def _prior(stage: Stage, needed: bool) -> Prior:
    """An honest party needs no auxiliary records, and a data set may have none."""
    if needed:
        return stage.prior()
    return Prior(stage.model, stage.space, stage.space.blank(0), torch.empty(0, dtype=torch.int64))


def public_sizes(world: World) -> Ints:
    """The clients' sizes. A user-level guarantee does not depend on them, so any number of clients will do there."""
    if world.config.clients is not None and getattr(world.config.privacy, "unit", None) == "user":
        return np.ones(world.config.clients, np.int64)
    return world.holdings.sizes
