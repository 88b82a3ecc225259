"""A run with canaries in place of the data. It has the real run's plan, engine, defense and round."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from fedpriv.attacks.canaries import Probe, Workshop
from fedpriv.attacks.canary_filter import Readings
from fedpriv.behaviors import HonestClient
from fedpriv.behaviors.canaries import Listener, Scout, Sight
from fedpriv.data import Holdings, Records
from fedpriv.experiment.staging import aggregating
from fedpriv.experiment.staging.setup import Setup
from fedpriv.federation.messages import nobody
from fedpriv.federation.model import GlobalModel
from fedpriv.flower import Nodes, client_app, run_in_process, server_app
from fedpriv.flower.guest import TurnError
from fedpriv.privacy.guarantee import Relation, Unit
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints, Ledger
from fedpriv.results.audit import Adversary
from fedpriv.rng import Key

_NEAR_WORST = 0.8  # of the worst-off client's exposure
_UNKNOWN_CLIP = 100.0


@dataclass(eq=False)
class _Held(GlobalModel):
    """A global model that stays at the auditor's weights, and publishes each step that it would have taken."""

    publish: Callable[[Tensor], None]

    def step(self, update: Tensor) -> None:
        self.publish(update)


@dataclass(frozen=True, eq=False)
class Seats:
    """Where one run's canaries are, and of which of the probe's kinds. A client's are adjacent."""

    probe: Probe
    clients: Ints
    kinds: Ints

    def __len__(self) -> int:
        return len(self.clients)

    def first(self, count: int) -> "Seats":
        return Seats(self.probe, self.clients[:count], self.kinds[:count])


@dataclass(frozen=True, eq=False)
class Trials:
    """Runs share nothing but the public settings: each has its own key, ledger, and state of server and clients."""

    setup: Setup
    adversary: Adversary
    unit: Unit
    relation: Relation

    @property
    def plan(self) -> Plan:
        return self.setup.node.plan

    @cached_property
    def sight(self) -> Sight:
        is_server, secret = self.adversary == "server", self.plan.sampler.is_secret
        apart = is_server and not self.setup.coordinator.terms.secure
        return Sight(
            is_server, apart, is_server or not secret, int(self._turns.max()) if apart else self.plan.work.rounds
        )

    @property
    def takes_another_path(self) -> bool:
        """Whether messages come apart only because the auditor watches. Otherwise they are summed, then noised."""
        return self.sight.apart and self.plan.last_cut is None and not self.setup.coordinator.reads_each

    def probes(self, most: int, key: Key) -> list[Probe]:
        world, plan, worst = self.setup.world, self.plan, self._worst_off[0]
        workshop = Workshop(
            engine=self.setup.node.engine,
            device=self.setup.node.device,
            layout=world.layout,
            weights=world.layout.read(world.model),
            space=world.dataset.space,
            rule=plan.rule,
            clip=(plan.claim and plan.claim.clip) or _UNKNOWN_CLIP,
            divisor=None if self.unit == "user" else plan.work.batches.item(worst),
            opposed=self.relation == "replace-one",
            key=key,
        )
        first, *others = workshop.probes(min(most, int(self._room.max() if self.sight.apart else self._room.sum())))
        variants = []
        if self.sight.times > 1:
            variants.append(replace(first, name=f"blinking {first.name}", blinks=True))
        if self.sight.apart and plan.work.cohort > 1:
            variants.append(replace(first, name=f"paired {first.name}", paired=True))
        quiet = [self._quietest(each, key.child("scout")) for each in (first, *others) if each.name == "deep"]
        return [first, *variants, *others, *filter(None, quiet)]

    def _quietest(self, probe: Probe, key: Key) -> Probe | None:
        seats, work = self.seats(probe).first(1), self.plan.work
        scout = Scout(probe, seats.clients, seats.kinds, self.sight, work.clients / work.cohort)
        with suppress(TurnError):  # a user's app may fail where nobody has a record
            self._play(scout, Holdings(nobody(), np.zeros(work.clients + 1, np.int64)), nobody(), key)
        return probe.quietest(scout.energy, self.setup.world.layout)

    def seats(self, probe: Probe) -> Seats:
        """As many as fit: no message holds two canaries of one kind."""
        room = np.minimum(self._room, probe.kinds)
        if probe.paired:  # every other client is left free to be a witness
            room[1::2] = 0
        clients = self._worst_off.repeat(room)
        if self.sight.apart:
            return Seats(probe, clients, np.arange(len(clients)) - (room.cumsum() - room).repeat(room))
        return Seats(probe, clients, np.arange(len(clients))).first(probe.kinds)

    def play(self, seats: Seats, coins: Ints, key: Key) -> Readings:
        work = self.plan.work
        listener = Listener(seats.probe, seats.clients, seats.kinds, self.sight, work.clients / work.cohort)
        # Where cohorts are public, a user without records still attends.
        leaves = self.plan.sampler.is_secret and self.unit == "user" and self.relation == "add-remove"
        self._play(listener, self._holdings(seats, coins), seats.clients[(coins == 0) & leaves], key)
        return listener.readings

    def _play(self, listener: Listener, holdings: Holdings, removed: Ints, key: Key) -> None:
        setup, plan, probe, config = self.setup, self.plan, listener.probe, self.setup.world.config
        fresh = GlobalModel.start(setup.world.layout, probe.weights.clone(), config.algorithm, plan)
        # A rule on the mean is an optimizer, and the adversary reads what goes into that.
        rule = aggregating.aggregation_for(config, setup.world.layout) if setup.coordinator.reads_each else None
        coordinator = replace(
            setup.coordinator,
            model=_Held(**vars(fresh), publish=listener.released),
            ledger=Ledger.empty(plan.work.clients),
            behaviors=(listener,),
            key=key.child("server"),
            public_key=setup.coordinator.key,  # the claim is for the waves and graphs that the real run had
            aggregation=rule,
        )
        node = replace(
            setup.node,
            records=Records(probe.x.flatten(0, 1), probe.y.flatten()),
            holdings=holdings,
            behavior=HonestClient(),
            key=key.child("clients"),
            dropout_key=setup.node.key,  # and for its dropouts
        )
        cohorts = plan.sampler.cohorts(key.child("cohorts")) if plan.sampler.is_secret else self._public_cohorts

        def program(nodes: Nodes) -> None:
            for cohort in islice(cohorts, plan.work.rounds):
                coordinator.play(np.setdiff1d(cohort, removed, assume_unique=True), nodes.exchange)
                listener.end_round()

        run_in_process(server_app(program), client_app(node), config.nodes, copies=False)

    def seconds(self, seats: Seats) -> float:
        """A rough forecast for one run. It reads no clock, so that a seed gives the same audit on any machine."""
        work, terms = self.plan.work, self.setup.coordinator.terms
        clients, canaries = np.unique(seats.clients, return_counts=True)
        share = work.cohort / work.clients
        held = work.sizes[clients] if self.unit == "user" else canaries
        records = share * (held * work.steps[clients] * work.batches[clients] / work.sizes[clients]).sum()
        waves = len(self.plan.waves(np.arange(work.cohort), Key.from_seed(0)))
        alone = work.cohort if self.plan.last_cut else share * len(clients) * self.sight.apart
        built = work.cohort * (terms.secure or terms.defense is not None)
        built += work.cohort * work.steps.mean() * (self.plan.rule.noise > 0)
        microseconds = (
            waves * (2500 + work.dimension / 30)
            + alone * (450 + work.dimension / 50)
            + built * (100 + work.dimension / 40)
            + work.cohort * (15 * work.steps.mean() + 2000 * terms.masks)
            + records * (self._flops / 40_000 + (1 if self.unit == "user" else 12))
        )
        return float(work.rounds * microseconds / 1e6)

    def _holdings(self, seats: Seats, coins: Ints) -> Holdings:
        """Nobody holds any other record: the adversary may know all of those, and would only subtract them."""
        sizes = self.plan.work.sizes
        copies = (sizes[seats.clients] if self.unit == "user" else 1) * (coins | (self.relation == "replace-one"))
        owners, rows = seats.clients.repeat(copies), (coins * seats.probe.kinds + seats.kinds).repeat(copies)
        order = np.argsort(owners, kind="stable")
        return Holdings(rows[order], np.searchsorted(owners[order], np.arange(len(sizes) + 1)))

    @cached_property
    def _public_cohorts(self) -> list[Ints]:
        return list(islice(self.setup.briefing.cohorts(), self.plan.work.rounds))

    @cached_property
    def _turns(self) -> Ints:
        """Counted here, since the ledger is on trial."""
        work = self.plan.work
        if self.plan.sampler.is_secret:
            return np.full(work.clients, work.rounds)
        return np.bincount(np.concatenate(self._public_cohorts), minlength=work.clients)

    @cached_property
    def _worst_off(self) -> Ints:
        """The clients whose canaries would show most, since a claim is about the worst-off."""
        work, exposure = self.plan.work, self._turns.astype(float)
        exposure[self.setup.node.threat.honest(work.clients) :] = 0
        if self.unit == "instance":
            exposure *= work.steps * (work.batches / work.sizes) ** 2
        elif not self.sight.apart:
            exposure *= self.plan.weights**2
        order = np.lexsort((-work.sizes, -exposure))
        return order[: int((exposure >= _NEAR_WORST * exposure.max()).sum())]

    @property
    def _room(self) -> Ints:
        return np.ones_like(self._worst_off) if self.unit == "user" else self.plan.work.sizes[self._worst_off]

    @cached_property
    def _flops(self) -> int:
        world = self.setup.world
        with torch.no_grad(), FlopCounterMode(display=False) as counter, world.key.as_torch_default():
            copy.deepcopy(world.model).eval()(world.dataset.space.blank(1))
        return int(counter.get_total_flops())
