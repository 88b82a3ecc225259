"""What `fedpriv budget` prints."""

import math
from collections.abc import Mapping

from fedpriv.experiment.budget import Budget
from fedpriv.privacy.guarantee import epsilon_text

_METHODS = {"renyi": "Rényi", "pld": "PLD"}


def show_budgets(budgets: Mapping[str, Budget]) -> None:
    for arm, budget in budgets.items():
        if budget.privacy.placement != "none":
            rows = ({"arm": arm} if len(budgets) > 1 else {}) | _rows(budget)
            print("".join(f"{name:18}{value}\n" for name, value in rows.items()))


def _rows(budget: Budget) -> dict[str, str]:
    privacy = budget.privacy
    releases = "1 release" if privacy.steps == 1 else f"{privacy.steps} releases"
    rows = {
        "placement": f"{privacy.placement} DP at {privacy.unit} level ({privacy.relation})",
        "epsilon": epsilon_text(privacy.epsilon),
        "delta": f"{privacy.delta:.3g}",
        **({} if privacy.noise_multiplier is None else {"noise_multiplier": f"{privacy.noise_multiplier:.5g}"}),
        **{f"against {adversary}": epsilon_text(epsilon) for adversary, epsilon in vars(privacy.against).items()},
        "replace-one": epsilon_text(privacy.replace_one_epsilon),
        "federation": f"{budget.cohort} of {budget.clients} clients for {budget.rounds} rounds"
        + (", when the budget stops it" if budget.stopped_by_budget else ""),
        "worst-off unit": f"{releases} at sampling rate {privacy.sampling_rate:.4g}",
    }
    if privacy.vouched_by:
        rows["rests on"] = f"the word of the author of {privacy.vouched_by}"
    if privacy.per_parameter_epsilon is not None:
        rows["per parameter"] = f"{epsilon_text(privacy.per_parameter_epsilon)} a value and turn, which bounds nothing"
    if budget.compositions:
        rows["by composition"] = ", ".join(
            f"{_METHODS.get(method, method)} {_bound(epsilon)}" for method, epsilon in budget.compositions.items()
        )
    if budget.advantage is not None:
        stated, curve = epsilon_text(budget.advantage.from_epsilon), epsilon_text(budget.advantage.from_curve)
        sharper = f", {curve} by the whole trade-off curve" if curve != stated else ""
        rows["membership"] = f"TPR - FPR is at most {stated} by epsilon and delta{sharper}"
    if budget.is_nominal:
        rows["nominal"] = "these figures assume that all follow the protocol; with this server or threat, run to see"
    if budget.depends_on_seed:
        rows["note"] = "clients' sizes are drawn at random: this holds for a run with the same seed"
    return rows


def _bound(epsilon: float) -> str:
    """Advanced composition grows exponentially, and would fill lines with zeros."""
    if not math.isfinite(epsilon):
        return "no bound"
    return epsilon_text(epsilon) if epsilon < 1e6 else f"{float(epsilon_text(epsilon)):.3g}"
