"""Small federations for tests, set up in memory."""

from dataclasses import dataclass, field
from itertools import islice

import torch

from fedpriv.data import Dataset, Records
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World
from fedpriv.federation.behavior import Dispatch
from fedpriv.flower import client_app, run_in_process, server_app
from fedpriv.rng import Key
from fedpriv.space import Space

CELLS = [(placement, unit) for placement in ("local", "central", "distributed") for unit in ("user", "instance")]


@dataclass(frozen=True)
class Blobs:
    """A Gaussian cloud for each of three classes."""

    records: int = 120
    features: int = 8

    def load(self):
        key, total = Key.from_seed(1), self.records + 60
        y = torch.arange(total) % 3
        x = key.child("points").normal(total, self.features) + 2 * key.child("centres").normal(3, self.features)[y]
        cut = self.records
        return Dataset(Space((self.features,), 3), Records(x[:cut], y[:cut]), Records(x[cut:], y[cut:]))


@dataclass
class Spy:
    """A server that watches everyone."""

    passive = True
    seen: list = field(default_factory=list, init=False)

    def start(self, briefing):
        return self

    def dispatch(self, round, cohort, weights):
        return Dispatch(watch=tuple(cohort.tolist()))

    def observe(self, seen):
        self.seen.append(seen)


def small(**settings):
    return {"data": Blobs(), "clients": 12, "rounds": 3, "model": {"name": "mlp", "hidden": [6]}, "seed": 0} | settings


def prepared(dataset=None, **settings):
    config = read_scenario(small(**settings)).config("run", 0)
    return set_up(World(config, dataset or config.data.load()))


def play(setup, through=lambda exchange: exchange):
    """Plays every round, and gives each one's diagnostics."""
    diagnostics = []

    def program(nodes):
        for cohort in islice(setup.briefing.cohorts(), setup.briefing.rounds):
            diagnostics.append(setup.coordinator.play(cohort, through(nodes.exchange)))

    run_in_process(server_app(program), client_app(setup.node), setup.world.config.nodes)
    return diagnostics


def trained(dataset=None, **settings):
    setup = prepared(dataset, **settings)
    play(setup)
    return setup.coordinator.weights
