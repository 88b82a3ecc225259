"""Choose each arm's learning rate and clip on validation data, with the same number of trials for every arm.

    python benchmarks/tune.py scenario=dp_placement [key=value ...]

A fifth of the training records stands in for the records that the scenario scores, which are never looked at.
No attack runs, and arms that then train alike share one tuning.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedpriv import Distributed, FedSgd, HonestClient, HonestServer, NoPrivacy, RunError, Threat, Tolerance, UserError
from fedpriv.cli.overrides import parse
from fedpriv.data import DataChoice, Dataset
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.running.training import train
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World

SEED = 1234
TRIALS = 8
VALIDATION = 0.2

Point = tuple[int, int]  # the base-2 logarithms of the step (lr x clip) and the clip


def climb(quality: Callable[[Point], float], moves: list[Point]) -> dict[Point, float]:
    """Each trial goes to the first untried neighbor of the best point that has one."""
    tried = {(-1, 0): quality((-1, 0))}
    while len(tried) < TRIALS:
        neighbors = (
            (step + a, clip + b) for step, clip in sorted(tried, key=tried.get, reverse=True) for a, b in moves
        )
        point = next(point for point in neighbors if point not in tried)
        tried[point] = quality(point)
    return tried


def tune(config: Config, dataset: Dataset) -> str:
    clips = not isinstance(config.privacy, NoPrivacy)
    scale = 2.0 ** round(math.log2(type(config.algorithm).lr / FedSgd.lr))  # an implicit step is far longer

    def quality(point: Point) -> float:
        step, clip = (2.0**exponent for exponent in point)
        privacy = replace(config.privacy, clip=clip) if clips else config.privacy
        trial = replace(config, algorithm=replace(config.algorithm, lr=scale * step / clip), privacy=privacy)
        try:
            found = train(set_up(World(trial, dataset)), lambda line: None)[1].quality
        except RunError:
            return -math.inf
        except UserError as error:
            if not str(error).startswith("algorithm.lr"):
                raise
            return -math.inf
        return -math.inf if math.isnan(found) else found

    tried = climb(quality, [(-1, 0), (1, 0), (0, 2), (0, -2)] if clips else [(-1, 0), (1, 0)])
    step, clip = best = max(tried, key=tried.get)
    return f"algorithm.lr: {scale * 2.0 ** (step - clip)}{f', privacy.clip: {2.0**clip}' * clips}  # {tried[best]:.3f}"


def validation_set(data: DataChoice) -> Dataset:
    if not data.validation:
        return replace(data, validation=VALIDATION).load()
    # The scenario is scored on its own validation part, so this fifth comes from the shuffled records that remain.
    dataset = data.load()
    kept, held = np.split(np.arange(len(dataset.train)), [round((1 - VALIDATION) * len(dataset.train))])
    return replace(dataset, train=dataset.train.take(kept), test=dataset.train.take(held))


def training_of(config: Config) -> Config:
    """Without what is tuned, and what does not change the model."""
    privacy = config.privacy if isinstance(config.privacy, NoPrivacy) else replace(config.privacy, clip=1.0)
    return replace(
        config,
        algorithm=replace(config.algorithm, lr=1.0),
        privacy=privacy,
        secure_aggregation="auto",
        tolerance=config.tolerance if isinstance(privacy, Distributed) else Tolerance(),
        bind_masks=False,
        threat=Threat(),
        server=HonestServer(),
        client=HonestClient(),
        observer=None,
        audit=None,
        eval_every=0,
    )


def main(arguments: list[str]) -> None:
    scenario = read_scenario(parse(arguments) | {"seed": SEED})
    trainings = {arm: training_of(config) for arm, config in scenario.arms.items()}
    found: dict[str, str] = {}
    for arm, training in trainings.items():
        first = next(other for other in trainings if trainings[other] == training)
        if first == arm:
            dataset = training.features.apply(validation_set(training.data))
            found[arm] = tune(training_of(scenario.config(arm, 0)), dataset)
        print(f"{arm}: {found[first]}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
