"""Putting a run together: its games, its parties, and the two sides of its round."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from fedpriv.behaviors import HonestClient
from fedpriv.behaviors.ensemble import Group, Groups, Guarded, GuardedDefense, Scheduled
from fedpriv.behaviors.singling import single_out
from fedpriv.behaviors.watcher import Watcher
from fedpriv.engine.seeding import seeded
from fedpriv.errors import UserError
from fedpriv.experiment import aggregating, cast, guest, refusals, runtime
from fedpriv.experiment.cast import Member
from fedpriv.experiment.exams import check_exam
from fedpriv.experiment.expect import check_expectations
from fedpriv.experiment.games.base import Game, Stage
from fedpriv.experiment.games.scripts import scored_as
from fedpriv.experiment.remarks import remarks_on
from fedpriv.experiment.world import World
from fedpriv.federation.behavior import Briefing, Client, ClientBriefing, Server
from fedpriv.federation.coordinator import Coordinator
from fedpriv.federation.defense import Defense
from fedpriv.federation.messages import nobody
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.node import Node
from fedpriv.federation.views import Prior
from fedpriv.foreign import blaming, is_own
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Ledger

__all__ = ["Setup", "World", "set_up"]


@dataclass(frozen=True, eq=False)
class Setup:
    """A run that is ready for round 1."""

    world: World
    stage: Stage
    games: tuple[Game, ...]  # one for each member of the cast
    briefing: Briefing  # the plain `server`'s
    node: Node
    coordinator: Coordinator
    server: Server  # the plain one
    recorder: Watcher
    running: dict[Member, Any]  # each member as it plays; an observer is its choice

    @property
    def notes(self) -> list[str]:
        """What its user should know of the model and of the parties."""
        return [*self.world.admitted.notes, *remarks_on(self.running, self.node.plan)]

    @property
    def groups(self) -> dict[str, list[int]]:
        """The clients of each named party."""
        return {each.name: each.clients.tolist() for each in self.running if each.is_named and each.role == "client"}


def set_up(world: World) -> Setup:
    config, key, dataset, defense = world.config, world.key, world.dataset, world.config.defense
    engine = world.engine  # first, so that a model that cannot train is refused before any calibration
    terms = world.terms(world.holdings.sizes)
    plan, work = terms.plan, terms.plan.work
    if plan.claim is not None:
        refusals.check_units(config, dataset, world.holdings, plan.claim.unit)
    check_exam(config, dataset, world.dealt)
    members = cast.seated(cast.members_of(config), work.clients, work.rounds, world.shared_key.child("parties"))
    check_expectations(config, dataset.space, [name for member in members for name in member.attacks])

    stage = Stage(
        config, plan, world.model, dataset.space, dataset.train, world.holdings, lambda: dataset.auxiliary, nobody()
    )
    stage = replace(stage, settled=guest.is_hosting(config))  # an app loads its own records
    games: dict[Member, Game] = {}
    for member in members:
        games[member] = world.pose(member, stage)
        stage = games[member].stage

    sampling_key = plan.noise_key(key) if plan.sampler.is_secret else world.shared_key
    cohorts = partial(plan.sampler.cohorts, sampling_key.child("cohorts"))

    def brief(member: Member) -> Briefing:
        attending = partial(_within, member.rounds, cohorts) if member.is_named else cohorts
        prior, own = _prior(world, stage, member), world.own_key(member.key)
        return Briefing(
            prior, own, work.clients, work.rounds, attending, terms.recipe, terms.secure, terms.crowd, terms.honest
        )

    def start(member: Member) -> Any:
        player, own = games[member].player, world.own_key(member.key)
        with member.naming(), blaming(member.role, member.choice, UserError), seeded(own.child("start")):
            if member.role == "client":
                prior = _prior(world, stage, member)
                return player.start(
                    ClientBriefing(prior, own, work.clients, work.cohort, work.rounds, terms.recipe, member.clients)
                )
            return player.start(brief(member)) if member.role == "server" else player

    running = {member: start(member) for member in members}
    refusals.check_running(config, running)
    briefing = brief(members[0])
    recorder = config.record.start(briefing)
    node = Node(
        stage.train,
        stage.holdings,
        plan,
        engine,
        _clients(running),
        guarded(defense, plan),
        key.child("clients"),
        config.threat,
        config.bind_masks,
        device=world.device,
    )
    runtime.check(config, node)
    guest.attend(config, node, (*running.values(), recorder))
    model = GlobalModel.start(world.layout, world.layout.read(world.model), config.algorithm, plan)
    if aggregation := aggregating.aggregation_for(config, world.layout):
        aggregating.try_out(aggregation, world.layout, work.cohort)
    behaviors = *_servers(running, stage, world), recorder
    coordinator = Coordinator(terms, model, Ledger.empty(work.clients), behaviors, key.child("server"), aggregation)
    scored = tuple(scored_as(member, running[member], games[member]) for member in members)
    return Setup(world, stage, scored, briefing, node, coordinator, running[members[0]], recorder, running)


def guarded(defense: Defense | None, plan: Plan) -> Defense | None:
    return defense if defense is None or not is_own(defense) else GuardedDefense(defense, plan.claim is not None)


def _servers(running: dict[Member, Any], stage: Stage, world: World) -> Sequence[Server]:
    members = [member for member in running if member.role == "server"]
    servers, crafters = [], dict[int, tuple[int, str]]()
    for member in [member for member in members if member.is_active] or members[:1]:
        server = running[member]
        if is_own(member.choice):
            key = world.own_key(member.key).child("globals")
            server = Guarded(member.key, member.choice, server, key, stage.plan.work.clients)
        server = single_out(member.choice, server, stage.config.threat, _prior(world, stage, member))
        servers.append(Scheduled(member.key, server, member.rounds, crafters) if stage.config.parties else server)
    return servers


def _clients(running: dict[Member, Any]) -> Client:
    members = [member for member in running if member.role == "client" and member.is_active]
    groups = [Group(member.key, running[member], member.clients, member.rounds) for member in members]
    return Groups(groups) if groups else HonestClient()


def _within(rounds: range, cohorts: Callable[[], Iterator[Ints]]) -> Iterator[Ints]:
    """To a server that plans its attack, nobody attends outside its own rounds."""
    return (cohort if round in rounds else nobody() for round, cohort in enumerate(cohorts(), 1))


def _prior(world: World, stage: Stage, member: Member) -> Prior:
    """An honest party needs no auxiliary records, and a data set may have none."""
    if member.is_active:
        return replace(stage.prior(), device=world.device)
    return Prior(stage.model, stage.space, stage.space.blank(0), torch.empty(0, dtype=torch.int64))
