"""Fitting a run around a user's Flower app, and refusing what would mislead there."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from torch import nn

from fedpriv.behaviors import HonestClient, HonestServer, Inversion, Thief, Vigilant
from fedpriv.behaviors.tokens import TokenReader
from fedpriv.behaviors.watcher import Watcher
from fedpriv.data import Natural
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Stage
from fedpriv.experiment.keys.config import Config
from fedpriv.federation.node import Node
from fedpriv.flower.guest import AppData, AppEngine, AppModel, FlowerApp, Survey
from fedpriv.models import BatchNormPolicy
from fedpriv.models.batch_norm import batch_norms
from fedpriv.privacy import NoPrivacy
from fedpriv.privacy.plan import Plan

_DEFAULTS = Config(data=AppData(), model=AppModel(), partition=Natural())
_TRIALS = 2000  # each is a call of the app, whose cost no forecast knows
_UNREPEATABLE = (
    "client 0 gave another update when its turn was repeated after the others'. So the app keeps state outside "
    "context.state, which can carry one user's data into another's update, or it has an unseeded generator"
)


def defaults_for(algorithm: object) -> Config:
    return _DEFAULTS if isinstance(algorithm, FlowerApp) else Config()


def is_hosting(config: Config) -> bool:
    return isinstance(config.algorithm, FlowerApp)


def welcome(config: Config) -> Config:
    """Gives the app's algorithm, data and model the survey that they share. None of the app's code runs yet."""
    app, data, model, audit = config.algorithm, config.data, config.model, config.audit
    if not isinstance(app, FlowerApp) or app.app is None:
        return config
    is_left = {
        "data": isinstance(data, AppData),
        "model": isinstance(model, AppModel),
        **{key: getattr(config, key) == getattr(_DEFAULTS, key) for key in ("partition", "features", "batch_norm")},
        "loss": config.loss is None,
        "personal.hold_back": not config.personal.hold_back,
    }
    if key := next((key for key, left in is_left.items() if not left), None):
        raise UserError(f"{key}: a Flower app has its own data, model and training loop. Leave it out.")
    if config.clients is None:
        raise UserError("clients: the app must be told its num-partitions. Add clients=10, or another number.")
    if audit is not None and isinstance(config.privacy, NoPrivacy) and audit.relation not in (None, "replace-one"):
        raise UserError("audit.relation: an app cannot be made to train on no records. Use replace-one.")
    assert isinstance(data, AppData) and isinstance(model, AppModel)
    survey = Survey(partial(app.caller, config.clients), model.factory, app.lr)
    return replace(
        config,
        algorithm=app.sharing(survey),
        data=data.sharing(survey),
        model=model.sharing(survey),
        audit=audit and replace(audit, trials=audit.trials or _TRIALS),
    )


def weighed(config: Config, plan: Plan) -> Plan:
    """An app's counts come from its records, so under a guarantee they weigh nothing."""
    if not isinstance(app := config.algorithm, FlowerApp) or plan.update_clip is not None:
        return plan
    if plan.claim is not None:  # a defense's
        return replace(plan, weights=np.ones(plan.work.clients))
    examples = np.array([visit.examples or 0 for visit in app.survey.visits], float)
    return replace(plan, weights=examples) if examples.min() > 0 else plan


def batch_norm_for(config: Config, model: nn.Module, is_private: bool) -> BatchNormPolicy:
    """An app's layers cannot be converted."""
    if not is_hosting(config) or not (layers := batch_norms(model)):
        return config.batch_norm
    if is_private:
        raise UserError(
            f"algorithm.app: under DP the statistics of batch norm layer '{next(iter(layers))}' cannot leave the "
            "clients, and the model is of no use without them. Use nn.GroupNorm in the app, or privacy=none."
        )
    return "batch"


def notes_on(config: Config, is_private: bool) -> Iterator[str]:
    """What the user should know of how the app trains."""
    if not isinstance(app := config.algorithm, FlowerApp):
        return
    survey, habit = app.survey, app.survey.visits[0].habit
    if not survey.repeats:
        if is_private:
            raise UserError(f"algorithm.app: {_UNREPEATABLE}. Move that state into the context, or seed the generator.")
        yield f"This run does not repeat: {_UNREPEATABLE}."
    yield f"In a turn of the app, client 0 takes {habit}."
    if app.attack_anyway:
        cause = survey.departure or "it may not train as it did in a trial"
        yield f"Attacks assume SGD, and were run on the app although {cause}. Their failure is no sign of safety."
    elif habit.momentum and habit.steps > 1:
        yield f"Attacks are told of plain SGD at rate {survey.lr:.3g}. With momentum, that is approximate."


def check_attacker(stage: Stage, role: str, choice: object) -> None:
    """An attack that failed only for misjudging the app would pass for safety."""
    app = stage.config.algorithm
    if not isinstance(app, FlowerApp) or choice is None or isinstance(choice, HonestServer | HonestClient | Vigilant):
        return
    if not isinstance(choice, Thief | TokenReader) and app.survey.varies:
        raise UserError(
            f"{role}: the app draws or transforms its records anew in each turn, so it has no fixed members to ask "
            "about. Use a reconstruction attack such as server=imprint, or switch that off in the app."
        )
    if role == "observer" or app.attack_anyway:
        return
    if (layers := batch_norms(stage.model)) and not isinstance(choice, Inversion):
        raise UserError(
            f"{role}: only server=inversion follows the statistics of the app's batch norm layer '{next(iter(layers))}'"
            ", and another attack could fail for that reason alone. Use it, or set algorithm.attack_anyway=true."
        )
    if app.survey.departure is not None:
        raise UserError(
            f"{role}: attacks assume SGD on the standard loss, and could fail on this app for the sole reason that "
            f"{app.survey.departure}. To run one knowing that, set algorithm.attack_anyway=true."
        )


def attend(config: Config, node: Node, servers: Iterable[object]) -> None:
    """Have the engine keep, for the scorer, what the watched clients train on."""
    if not isinstance(app := config.algorithm, FlowerApp) or not isinstance(node.engine, AppEngine):
        return
    if node.records.x is not app.survey.train.x or len(node.holdings.rows) != len(node.records):
        raise UserError(
            "algorithm.app: this attack's experiment changes the clients' records, and an app loads its own. "
            "Use algorithm=fedavg with the app's model and data."
        )
    targets = [each.targets for each in servers if isinstance(each, Watcher)]
    node.engine.is_watched = lambda round, client: any(
        round in each and (config.secure or client in each[round]) for each in targets
    )
