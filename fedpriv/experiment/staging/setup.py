"""Putting a run together: its parties, and the two sides of its round."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fedpriv.behaviors.ensemble import GuardedDefense
from fedpriv.behaviors.watcher import Watcher
from fedpriv.experiment.games.base import Game, Stage
from fedpriv.experiment.keys.expect import check_expectations
from fedpriv.experiment.staging import aggregating, cast, guest, refusals, runtime
from fedpriv.experiment.staging.cast import Member
from fedpriv.experiment.staging.exams import check_exam
from fedpriv.experiment.staging.remarks import remarks_on, remarks_on_dealing
from fedpriv.experiment.staging.troupe import Troupe
from fedpriv.experiment.staging.world import World
from fedpriv.federation.behavior import Briefing, Server
from fedpriv.federation.coordinator import Coordinator
from fedpriv.federation.defense import Defense
from fedpriv.federation.model import GlobalModel
from fedpriv.federation.node import Node
from fedpriv.federation.terms import Terms
from fedpriv.foreign import is_own
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ledger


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
        """What its user should know of the partition, the model and the parties."""
        world, plan = self.world, self.node.plan
        dealing = remarks_on_dealing(world.dataset.train, world.dealt, plan)
        return [*dealing, *world.admitted.notes, *remarks_on(self.running, plan)]

    @property
    def groups(self) -> dict[str, list[int]]:
        """The clients of each named party."""
        return {each.name: each.clients.tolist() for each in self.running if each.is_named and each.role == "client"}


def set_up(world: World) -> Setup:
    """Whatever makes the run impossible is refused here, before round 1."""
    config, dataset = world.config, world.dataset
    engine = world.engine  # first, so that a model that cannot train is refused before any calibration
    terms = world.terms(world.holdings.sizes)
    plan, work = terms.plan, terms.plan.work
    if plan.claim is not None:
        refusals.check_units(config, dataset, world.holdings, plan.claim.unit)
    check_exam(config, dataset, world.dealt)
    members = cast.seated(cast.members_of(config), work.clients, work.rounds, world.shared_key.child("parties"))
    check_expectations(config, dataset.space, [name for member in members for name in member.attacks])

    troupe = Troupe.of(world, terms, members)
    stage, running, briefing = troupe.stage, troupe.running, troupe.briefing(members[0])
    refusals.check_running(config, running)
    recorder = config.record.start(briefing)
    node = Node(
        records=stage.train,
        holdings=stage.holdings,
        plan=plan,
        engine=engine,
        behavior=troupe.clients(),
        defense=guarded(config.defense, plan),
        key=world.key.child("clients"),
        threat=config.threat,
        bind_masks=config.bind_masks,
        device=world.device,
    )
    runtime.check(config, node)
    guest.attend(config, node, (*running.values(), recorder))
    coordinator = coordinator_for(world, terms, (*troupe.servers(), recorder))
    return Setup(world, stage, troupe.scored(), briefing, node, coordinator, running[members[0]], recorder, running)


def coordinator_for(world: World, terms: Terms, behaviors: Sequence[Server] = ()) -> Coordinator:
    """The server's side, before round 1."""
    config, layout, work = world.config, world.layout, terms.plan.work
    model = GlobalModel.start(layout, layout.read(world.model), config.algorithm, terms.plan)
    if aggregation := aggregating.aggregation_for(config, layout):
        aggregating.try_out(aggregation, layout, work.cohort)
    return Coordinator(terms, model, Ledger.empty(work.clients), behaviors, world.key.child("server"), aggregation)


def guarded(defense: Defense | None, plan: Plan) -> Defense | None:
    return defense if defense is None or not is_own(defense) else GuardedDefense(defense, plan.claim is not None)
