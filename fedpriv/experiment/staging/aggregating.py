"""Setting up the `aggregator`, and refusing one that would break a guarantee or an attack."""

import torch

from fedpriv.behaviors.membership_clients import GradientAscent, PassiveMembership
from fedpriv.engine import Layout
from fedpriv.errors import RunError, UserError
from fedpriv.experiment.keys.config import Config
from fedpriv.federation.aggregation import Aggregation, Intake
from fedpriv.privacy.plan import Plan
from fedpriv.rng import Key

_ON_SUMS = "an aggregator that needs only the mean, such as fedadam"


def aggregation_for(config: Config, layout: Layout) -> Aggregation | None:
    """For one run, with no state yet."""
    return None if config.aggregator is None else config.aggregator.aggregation(layout)


def check_plan(config: Config, plan: Plan) -> None:
    if (aggregator := config.aggregator) is None:
        return
    if plan.work.sharing is not None:
        raise UserError("aggregator: under DSSGD the server adds each upload as it is. Use algorithm=fedavg.")
    if aggregator.on_mean:
        if getattr(config.algorithm, "optimizer", "sgd") != "sgd" or getattr(config.algorithm, "optimizer_options", {}):
            raise UserError(
                f"aggregator: {aggregator.name} is itself a server optimizer. Leave out algorithm.optimizer."
            )
    elif plan.claim is not None and plan.claim.placement != "local":
        raise UserError(
            f"aggregator: {aggregator.name} reads single updates, but under {plan.claim.placement} DP the noise hides "
            f"only one unit's part in their sum, and the epsilon would be false. Use privacy=local, or {_ON_SUMS}."
        )
    elif isinstance(plan.channel.server_noise(Key.from_seed(0)), torch.Tensor):
        raise UserError(
            f"aggregator: {aggregator.name} would bypass the noise that this plan adds to the sum. Use {_ON_SUMS}."
        )
    elif config.secure:
        raise UserError(
            f"aggregator: {aggregator.name} reads single updates, which secure aggregation hides from the server. "
            f"Use secure_aggregation=none, or {_ON_SUMS}."
        )


def check_attacker(config: Config, role: str, choice: object) -> None:
    if config.aggregator is not None and isinstance(choice, PassiveMembership | GradientAscent):
        raise UserError(
            f"{role}: this attack reads the others' mean off the global model, and under an aggregator it could fail "
            "for that reason alone. Leave out aggregator, or attack with server= or observer=."
        )


def try_out(aggregation: Aggregation, layout: Layout, cohort: int) -> None:
    """On updates that are nobody's, so that a rule which cannot work fails before any training."""
    key, rows = Key.from_seed(0), 1 if aggregation.on_mean else cohort
    try:
        aggregation.start()(Intake(1, torch.zeros(layout.size), key.normal(rows, layout.size), torch.ones(rows), key))
    except RunError as error:
        raise UserError(f"aggregator: in a trial, {str(error).removeprefix('Round 1: ')}") from error
