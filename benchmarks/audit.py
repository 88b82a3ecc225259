"""What the audit measures on ideal canaries, and how often it rejects a true claim.

    python benchmarks/audit.py ideal
    python benchmarks/audit.py rejections [--repeats 100] [key=value ...]

`ideal` scores 100,000 coins behind Gaussian noise, with no federation. `rejections` audits one small federation with
seed after seed. Its claim is tight, which is the hardest case for the test.
"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np
from dp_accounting import get_epsilon_gaussian, get_sigma_gaussian

from fedpriv.cli.overrides import parse
from fedpriv.experiment.audit.procedure import Auditor
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.running.training import train
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World
from fedpriv.rng import Key
from fedpriv.scoring.audit import Pilot, Scores, judge
from fedpriv.scoring.audit_bounds import Curve

DELTA = 1e-5
SETTING = {
    **{"model": "linear", "clients": 16, "rounds": 1, "privacy": "central", "privacy.unit": "instance"},
    **{"privacy.epsilon": 4, "audit": "canaries", "audit.trials": 800},
}


def ideal(repeats: int) -> None:
    deltas = np.geomspace(1e-8, 0.9, 80)
    for epsilon in (1, 4):
        std = get_sigma_gaussian(epsilon, DELTA)
        curve = Curve(np.array([get_epsilon_gaussian(std, delta) for delta in deltas]), deltas)
        verdicts = []
        for seed in range(repeats):
            generator = Key.from_seed(seed).child("ideal", epsilon).generator()
            coins = (generator.integers(2, size=(runs, 500)) for runs in (6, 200))
            pilot, main = (Scores(each, generator.normal(each, std)) for each in coins)
            verdicts.append(judge(Pilot.fit(pilot), main, curve, DELTA))
        shares = np.array([(each.epsilon_gaussian, each.epsilon_lower) for each in verdicts]) / epsilon
        means, spreads, over = shares.mean(0), shares.std(0), (shares > 1).sum(0)
        for index, name in enumerate(("Gaussian", "one-run")):
            print(
                f"epsilon {epsilon}, {name}: {means[index]:.1%} ± {spreads[index]:.1%}, {over[index]} above the claim"
            )
        print(f"epsilon {epsilon}: {sum(each.rejected for each in verdicts)} of {repeats} rejected")


def rejections(repeats: int, settings: dict[str, Any]) -> None:
    config = read_scenario(SETTING | settings).config("run", 0)
    assert config.audit is not None
    dataset, audits = config.load(), []
    for seed in range(repeats):
        setup = set_up(World(replace(config, seed=seed), dataset))
        train(setup, lambda line: None)
        audits.append(Auditor.of(setup, config.audit).run())
    print(f"{sum(each.rejected for each in audits)} of {repeats} rejected")
    for name in ("epsilon_lower", "epsilon_gaussian"):
        shares = np.array([getattr(each, name) / each.epsilon_claimed for each in audits])
        print(f"{name}: {shares.mean():.1%} of the claim on average, and above it {(shares > 1).sum()} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("ideal", "rejections"))
    parser.add_argument("--repeats", type=int, default=100)
    options, settings = parser.parse_known_args()
    if options.what == "ideal":
        ideal(options.repeats)
    else:
        rejections(options.repeats, parse(settings))


if __name__ == "__main__":
    main()
