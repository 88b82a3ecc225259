"""Refusing, before round 1, a run whose figures would not mean what they seem to."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from numbers import Integral

import numpy as np

from fedpriv.behaviors import Inversion, Thief
from fedpriv.behaviors.scripts import ScriptedClient, ScriptedServer
from fedpriv.behaviors.watcher import Watcher
from fedpriv.data import Dataset, Holdings
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import pose
from fedpriv.experiment.keys.config import UNCHOSEN, Config
from fedpriv.experiment.staging.cast import Member
from fedpriv.foreign import blaming, is_own
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.plan import Plan

_METHODS = {"server": ("dispatch", "observe"), "client": ("plays", "act")}
_IDLE = {"dispatch": ScriptedServer.dispatch, "act": ScriptedClient.act}  # a script that keeps this does nothing


def check_batch_norm(config: Config, attackers: Sequence[Member]) -> None:
    if config.batch_norm == "batch" and not all(
        isinstance(each.choice, Inversion) or is_own(each.choice) for each in attackers
    ):
        raise UserError(
            "batch_norm: of the attacks during training, only server=inversion follows a batch's own statistics, "
            "and another would fail for that reason alone. Use batch_norm=auto."
        )


def check_running(config: Config, running: Mapping[Member, object]) -> None:
    for member, party in running.items():
        needs = _METHODS.get(member.role, ())
        if missing := [name for name in needs if not callable(getattr(party, name, None))]:
            raise UserError(
                f"{member.key}: start gave a {type(party).__name__}, which has no method {missing[0]}. "
                f"Derive from fedpriv.Scripted{member.role.title()}, and return super().start(briefing)."
            )
        if idle := [name for name in needs if name in _IDLE and getattr(type(party), name, None) is _IDLE[name]]:
            raise UserError(
                f"{member.key}: {type(party).__name__} has no method {idle[0]} of its own, so it would be honest "
                "and see nothing, and its failure would pass for safety. Define it, or check its spelling."
            )
        is_scored = pose.dispatch(type(party)) is not pose.dispatch(object) or hasattr(party, "metrics")
        if member.role == "observer" and member.is_active and not is_scored:
            raise UserError(
                f"{member.key}: {type(party).__name__} would score nothing. "
                "Give it a method metrics, or derive from fedpriv.MembershipAttack."
            )
    watchers = [(member, party) for member, party in running.items() if isinstance(party, Watcher)]
    for (one, first), (other, second) in combinations(watchers, 2):
        if config.threat.server != "none" or _crafts(one.choice) or _crafts(other.choice):
            for round in sorted(first.targets.keys() & second.targets.keys()):
                if config.secure or set(first.targets[round]) & set(second.targets[round]):
                    raise UserError(
                        f"{other.key}: it and {one.key} attack the same {'sum' if config.secure else 'client'} in "
                        f"round {round}, and crafted weights would spoil one's score. Give them other "
                        f"{'' if config.secure else 'victims or '}rounds."
                    )


def _crafts(choice: object) -> bool:
    return isinstance(choice, Thief) and type(choice).craft is not Thief.craft


def check_defense(config: Config, plan: Plan) -> None:
    if config.defense is None:
        return
    with blaming("defense", config.defense, UserError):
        size: object = config.defense.size(plan.work.dimension)
    if not isinstance(size, Integral) or int(size) < 0:
        raise UserError(f"defense: size gave {size!r:.60}. Return a whole number of bytes.")
    if plan.rule.record_clip is not None:
        raise UserError(
            "defense: changing a sum of clipped gradients undoes the bound on each record's part in it. "
            "Use privacy.unit=user, where the clip comes after the defense, or defense=none."
        )


def check_units(config: Config, dataset: Dataset, holdings: Holdings, unit: Unit) -> None:
    """Refuse data on which the guarantee would not mean what it seems to."""
    train = dataset.train
    if unit == "user" and train.user is not None and config.partition is UNCHOSEN:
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
