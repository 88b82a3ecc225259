"""Refusing, before round 1, a run whose figures would not mean what they seem to."""

import numpy as np

from fedpriv.behaviors import Inversion
from fedpriv.data import Dataset, Holdings
from fedpriv.errors import UserError
from fedpriv.experiment.config import Config
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.plan import Plan


def check_batch_norm(config: Config, attacked: bool) -> None:
    if config.batch_norm == "batch" and attacked and not isinstance(config.server, Inversion):
        raise UserError(
            "batch_norm: of the attacks during training, only server=inversion follows a batch's own statistics, "
            "and another would fail for that reason alone. Use batch_norm=auto."
        )


def check_defense(config: Config, plan: Plan) -> None:
    if config.defense is not None and plan.rule.record_clip is not None:
        raise UserError(
            "defense: changing a sum of clipped gradients undoes the bound on each record's part in it. "
            "Use privacy.unit=user, where the clip comes after the defense, or defense=none."
        )


def check_units(config: Config, dataset: Dataset, holdings: Holdings, unit: Unit) -> None:
    """Refuse data on which the guarantee would not mean what it seems to."""
    train = dataset.train
    if unit == "user" and train.user is not None and not config.partition_is_chosen:
        raise UserError(
            "partition: the data names its users, and user-level DP protects a client, over which iid would scatter "
            "them. Use partition=natural, or say partition=iid to take the simulated clients as the users."
        )
    if dataset.leak is not None:
        raise UserError(dataset.leak)
    if dataset.space.is_regression or dataset.space.class_names:  # named classes are public ones
        return
    labels = train.y.numpy()[holdings.rows]
    holders = np.repeat(np.arange(holdings.clients), holdings.sizes) if unit == "user" else holdings.rows
    for label in np.setdiff1d(labels, dataset.test.y.numpy()):
        if np.ptp(holders[labels == label]) == 0:
            raise UserError(
                f"data: class {label} (counting from 0) occurs in one {'client' if unit == 'user' else 'record'} and "
                "in no test record, so the model's shape would give it away. Drop it, or add it to the test part."
            )
