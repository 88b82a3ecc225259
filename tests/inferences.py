"""Playing an inference game in memory."""

from functools import cache

from federations import prepared

from fedpriv.data import Mnist5k
from fedpriv.experiment.running.training import train


@cache
def digits():
    return Mnist5k().load()


def finding(dataset=None, **settings):
    setup = prepared(dataset, **settings)
    outcome, _ = train(setup, lambda line: None)
    (found,) = (each for game in setup.games for each in game.score(outcome).values())
    return found


def with_two_folds(patch):
    """Attribute inference then fits a quarter as many imputers."""
    patch.setattr("fedpriv.attacks.attribute._INNER_FOLDS", 2)
    patch.setattr("fedpriv.experiment.games.attribute._FOLDS", 2)
