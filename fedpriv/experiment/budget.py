"""The noise for an epsilon, or the epsilon for a noise, with no training."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from fedpriv.behaviors import HonestServer
from fedpriv.errors import UserError
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.staging.shelf import Shelf
from fedpriv.experiment.staging.world import World, public_sizes
from fedpriv.federation.threat import Threat
from fedpriv.privacy.accounting import Claim
from fedpriv.privacy.composition import compositions
from fedpriv.privacy.guarantee import Guarantee
from fedpriv.privacy.workload import Ints
from fedpriv.scoring.ceiling import Ceiling


@dataclass(frozen=True)
class Advantage:
    """The most by which a membership test's true positive rate can exceed its false positive rate."""

    from_epsilon: float  # for any mechanism with this epsilon and delta
    from_curve: float  # for this mechanism, by its epsilon at every delta


@dataclass(frozen=True)
class Budget:
    privacy: Guarantee  # if every client takes as many turns as any may
    rounds: int
    stopped_by_budget: bool
    clients: int
    cohort: int
    depends_on_seed: bool  # through the clients' sizes
    is_nominal: bool  # a party on whom the guarantee rests may deviate, and only a run shows what then holds
    compositions: dict[str, float]  # epsilon by those of naive, advanced, renyi and pld that apply
    advantage: Advantage | None  # None without a guarantee


def budget(**settings: Any) -> dict[str, Budget]:
    """What `run` would spend with the same settings, for each arm. Without a scenario the one arm is `run`."""
    scenario = read_scenario(settings)
    shelf, configs = Shelf(), {arm: scenario.config(arm, 0) for arm in scenario.arms}
    budgets = {arm: _budget(World(config, shelf.load(config))) for arm, config in configs.items()}
    if all(each.privacy.placement == "none" for each in budgets.values()):
        raise UserError("privacy: none has no budget. Add privacy=local, privacy=central or privacy=distributed.")
    return budgets


def _budget(world: World) -> Budget:
    _ = world.engine  # to refuse what a run would
    plan = world.terms(public_sizes(world)).plan
    work, ledger = plan.work, plan.sampler.worst_case(plan.work.rounds)
    guarantee, exposures = plan.guarantee(ledger), plan.sampler.exposures(ledger)
    claim = None if guarantee.epsilon is None else plan.claim
    redrawn = World(replace(world.config, federation_seed=world.key.seed()), world.dataset)
    deviates = (world.config.server, world.config.threat) != (HonestServer(), Threat())
    return Budget(
        privacy=guarantee,
        rounds=work.rounds,
        stopped_by_budget=work.rounds < world.config.rounds,
        clients=work.clients,
        cohort=work.cohort,
        depends_on_seed=not np.array_equal(np.sort(work.sizes), np.sort(public_sizes(redrawn))),
        is_nominal=guarantee.placement != "local" and deviates,
        compositions={} if claim is None else compositions(claim, exposures),
        advantage=None if claim is None else _advantage(claim, exposures),
    )


def _advantage(claim: Claim, exposures: Ints) -> Advantage:
    """Every delta gives a bound, so a search that stops early is still sound. The least is where epsilon is zero."""

    def at(delta: float) -> float:
        return Ceiling(replace(claim, delta=delta).epsilon(exposures), delta).advantage

    stated = at(claim.delta)
    least = minimize_scalar(at, bounds=(0, stated), options={"xatol": stated / 1000}).fun if stated else 0
    return Advantage(stated, min(stated, float(least)))
