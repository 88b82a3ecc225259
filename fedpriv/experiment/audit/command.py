"""`fedpriv.audit`."""

from typing import Any

from fedpriv.experiment.launch import run
from fedpriv.results import Result


def audit(**settings: Any) -> Result:
    """`run` with `audit=canaries`. A rejected claim raises nothing: see `result.summary.audit.rejected`.

    fedpriv.audit(privacy="central", model="linear", rounds=4, audit={"trials": 20_000})
    """
    chosen = settings.pop("audit", {})
    return run(audit={"name": "canaries", **chosen} if isinstance(chosen, dict) else chosen, **settings)
