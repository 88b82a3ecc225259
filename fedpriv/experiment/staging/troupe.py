"""A run's parties, brought to life: each is posed its game, told what it may know, and started."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from fedpriv.behaviors import HonestClient
from fedpriv.behaviors.ensemble import Group, Groups, Guarded, Scheduled
from fedpriv.behaviors.singling import single_out
from fedpriv.engine.seeding import seeded
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Game, Stage
from fedpriv.experiment.games.scripts import scored_as
from fedpriv.experiment.staging import guest
from fedpriv.experiment.staging.cast import Member
from fedpriv.experiment.staging.world import World
from fedpriv.federation.behavior import Briefing, Client, ClientBriefing, Server
from fedpriv.federation.messages import nobody
from fedpriv.federation.terms import Terms
from fedpriv.federation.views import Prior
from fedpriv.foreign import blaming, is_own
from fedpriv.privacy.workload import Ints


@dataclass(frozen=True, eq=False)
class Troupe:
    world: World
    terms: Terms
    stage: Stage  # as the last game left it
    games: dict[Member, Game]

    @staticmethod
    def of(world: World, terms: Terms, members: Sequence[Member]) -> "Troupe":
        """A game may move records, so each is posed on the stage that the one before it left."""
        config, data = world.config, world.dataset
        stage = Stage(
            config, terms.plan, world.model, data.space, data.train, world.holdings, lambda: data.auxiliary, nobody()
        )
        settled = guest.is_hosting(config)  # an app loads its own records
        stage, games = replace(stage, settled=settled, device=world.device), {}
        for member in members:
            games[member] = world.pose(member, stage)
            stage = games[member].stage
        return Troupe(world, terms, stage, games)

    @cached_property
    def running(self) -> dict[Member, Any]:
        """Each member as it plays. An observer takes no part, and is its choice."""
        return {member: self._start(member) for member in self.games}

    def scored(self) -> tuple[Game, ...]:
        return tuple(scored_as(member, self.running[member], game) for member, game in self.games.items())

    def clients(self) -> Client:
        members = [member for member in self.games if member.role == "client" and member.is_active]
        groups = [Group(member.key, self.running[member], member.clients, member.rounds) for member in members]
        return Groups(groups) if groups else HonestClient()

    def servers(self) -> Iterator[Server]:
        config, members = self.world.config, [member for member in self.games if member.role == "server"]
        crafters: dict[int, tuple[int, str]] = {}
        for member in [member for member in members if member.is_active] or members[:1]:
            server = self.running[member]
            if is_own(member.choice):
                key = self.world.own_key(member.key).child("globals")
                server = Guarded(member.key, member.choice, server, key, self.terms.plan.work.clients)
            server = single_out(member.choice, server, config.threat, self._prior(member))
            yield Scheduled(member.key, server, member.rounds, crafters) if config.parties else server

    def briefing(self, member: Member) -> Briefing:
        """What it knows as a server."""
        world, terms, plan = self.world, self.terms, self.terms.plan
        sampling_key = plan.noise_key(world.key) if plan.sampler.is_secret else world.shared_key
        cohorts = partial(plan.sampler.cohorts, sampling_key.child("cohorts"))
        return Briefing(
            prior=self._prior(member),
            key=world.own_key(member.key),
            clients=plan.work.clients,
            rounds=plan.work.rounds,
            cohorts=partial(_within, member.rounds, cohorts) if member.is_named else cohorts,
            recipe=terms.recipe,
            secure=terms.secure,
            crowd=terms.crowd,
            honest=terms.honest,
        )

    def _start(self, member: Member) -> Any:
        player, key, work = self.games[member].player, self.world.own_key(member.key), self.terms.plan.work
        with member.naming(), blaming(member.role, member.choice, UserError), seeded(key.child("start")):
            if member.role == "client":
                sizes = work.clients, work.cohort, work.rounds
                return player.start(ClientBriefing(self._prior(member), key, *sizes, self.terms.recipe, member.clients))
            return player.start(self.briefing(member)) if member.role == "server" else player

    def _prior(self, member: Member) -> Prior:
        """An honest party needs no auxiliary records, and a data set may have none."""
        if member.is_active:
            return self.stage.prior()
        return Prior(self.stage.model, self.stage.space, self.stage.space.blank(0), torch.empty(0, dtype=torch.int64))


def _within(rounds: range, cohorts: Callable[[], Iterator[Ints]]) -> Iterator[Ints]:
    """To a server that plans its attack, nobody attends outside its own rounds."""
    return (cohort if round in rounds else nobody() for round, cohort in enumerate(cohorts(), 1))
