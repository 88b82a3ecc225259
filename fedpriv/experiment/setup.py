"""Putting a run together: its games, its parties, and the two sides of its round."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from fedpriv.behaviors import HonestClient, HonestServer
from fedpriv.behaviors.singling import single_out
from fedpriv.behaviors.watcher import Watcher
from fedpriv.experiment import aggregating, guest, refusals
from fedpriv.experiment.exams import check_exam
from fedpriv.experiment.games.base import Game, Stage
from fedpriv.experiment.world import World
from fedpriv.federation.behavior import Briefing, ClientBriefing, Server
from fedpriv.federation.coordinator import Coordinator
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.node import Node
from fedpriv.federation.views import Prior
from fedpriv.privacy.workload import Ledger

__all__ = ["Setup", "World", "set_up"]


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
        refusals.check_units(config, dataset, world.holdings, plan.claim.unit)
    check_exam(config, dataset, world.dealt)
    nobody = np.empty(0, np.int64)
    stage = Stage(
        config, plan, world.model, dataset.space, dataset.train, world.holdings, lambda: dataset.auxiliary, nobody
    )
    stage = replace(stage, settled=guest.is_hosting(config))  # an app loads its own records
    games = {}
    for role in ("server", "client", "observer"):
        games[role] = world.pose(role, getattr(config, role), stage)
        stage = games[role].stage

    sampling_key = plan.noise_key(key) if plan.sampler.is_secret else world.shared_key
    cohorts = partial(plan.sampler.cohorts, sampling_key.child("cohorts"))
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

    guest.attend(config, node, (server, recorder))
    model = GlobalModel.start(world.layout, world.layout.read(world.model), config.algorithm, plan)
    if aggregation := aggregating.aggregation_for(config, world.layout):
        aggregating.try_out(aggregation, world.layout, work.cohort)
    coordinator = Coordinator(terms, model, Ledger.empty(work.clients), behaviors, key.child("server"), aggregation)
    return Setup(world, stage, tuple(games.values()), briefing, node, coordinator, server, recorder)


def _prior(stage: Stage, needed: bool) -> Prior:
    """An honest party needs no auxiliary records, and a data set may have none."""
    if needed:
        return stage.prior()
    return Prior(stage.model, stage.space, stage.space.blank(0), torch.empty(0, dtype=torch.int64))
