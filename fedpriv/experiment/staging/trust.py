"""Refusing settings of secure aggregation, its tolerance and its threats that make no sense together."""

from fedpriv.errors import UserError
from fedpriv.experiment.keys.config import Config
from fedpriv.privacy import Distributed
from fedpriv.privacy.plan import Plan
from fedpriv.secagg import Tolerance


def check_settings(config: Config) -> None:
    threat, tolerance = config.threat, config.tolerance
    if isinstance(config.privacy, Distributed) and config.secure_aggregation == "none":
        raise UserError(
            "secure_aggregation: without it the server sees each client's small share of the noise, and "
            "distributed DP promises nothing. Use secure_aggregation=ideal, or privacy=local."
        )
    about_sums = {
        "tolerance": tolerance != Tolerance(),
        "bind_masks": config.bind_masks,
        "threat.colluders": threat.colluders,
        "threat.server": threat.server != "none",
        "threat.stage": threat.stage != "update",
    }
    if not config.secure and (key := next((key for key, given in about_sums.items() if given), None)):
        raise UserError(f"{key}: it concerns secure aggregation, and this run has none. Add secure_aggregation=ideal.")
    if threat.withholders and not isinstance(config.privacy, Distributed):
        raise UserError("threat.withholders: only distributed DP has shares of noise. Add privacy=distributed.")
    if tolerance.dropouts + tolerance.colluders >= 1:
        raise UserError("tolerance: dropouts and colluders together leave no honest client. Lower one of them.")
    if threat.withholders + threat.colluders >= 1:
        raise UserError("threat: withholders and colluders together leave no honest client. Lower one of them.")


def check_plan(config: Config, plan: Plan) -> None:
    if plan.sampler.is_secret and config.secure_aggregation == "protocol":
        raise UserError(
            "secure_aggregation: the protocol shows clients who else attends, and this guarantee rests on secret "
            "cohorts. Add privacy.cohorts=public, or use secure_aggregation=ideal."
        )
    if plan.sampler.is_secret and config.secure and config.threat.dropouts:
        raise UserError(
            "threat.dropouts: one user's attendance could decide whether a secure sum is given up, and this guarantee "
            "rests on secret cohorts. Add privacy.cohorts=public."
        )
    if plan.work.has_own_models and (config.bind_masks or config.threat.server != "none"):
        raise UserError(
            f"{'bind_masks' if config.bind_masks else 'threat.server'}: it needs a cohort that trains from one model, "
            "and below algorithm.download=1 each client has its own. Use algorithm.download=1."
        )
