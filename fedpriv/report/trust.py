"""What was done to secure aggregation and to distributed noise, and the epsilon that is left."""

from collections.abc import Iterator, Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report.arms import Arm, names
from fedpriv.report.blocks import Cell, Note, Section, Table
from fedpriv.report.guarantees import epsilon_cell
from fedpriv.report.kinds import headline_cell
from fedpriv.report.words import count, span

_CLIENTS = {"dropouts": "drop out", "withholders": "withhold their noise", "colluders": "collude with the server"}
_SERVERS = {
    "sybils": "the server gives the other seats to its own devices",
    "dead_models": "the server sends the others dead models",
}


def section(arms: Sequence[Arm]) -> Section | None:
    if not any(_threats(arm) or _nominal(arm) is not None for arm in arms):
        return None
    attacked = any(arm.attacks for arm in arms)
    header = ["Arm", "What happened", "Prepared for", "Nominal ε", "ε that holds"] + ["What the attack got"] * attacked
    rows = [
        [Cell(arm.name), _listed(_threats(arm)), _listed(_preparations(arm)), *_epsilons(arm)]
        + ([headline_cell(arm)] if attacked else [])
        for arm in arms
    ]
    intro = (
        "A guarantee rests on some parties' good conduct. Under distributed DP each client adds only a share of the "
        "noise, and a share that is missing, or known to the server, hides nobody."
    )
    caption = (
        "The nominal ε is what the run would have promised. The ε that holds is the one shown everywhere else on this "
        "page. It is for the worst-off client that neither colluded nor withheld its noise."
    )
    return Section("When trust is broken", intro, [Table(header, rows, caption)], list(_findings(arms)), _banners(arms))


def _nominal(arm: Arm) -> float | None:
    """None unless a repeat broke it."""
    broken = [each.privacy.nominal_epsilon for each in arm.summaries if each.privacy.nominal_epsilon is not None]
    return max(broken, default=None)


def _fractions(arm: Arm, key: str) -> list[str]:
    given = {name: arm.settings.get(f"{key}.{name}") for name in _CLIENTS}
    return [f"{100 * share:.6g}% {_CLIENTS[name]}" for name, share in given.items() if share]


def _threats(arm: Arm) -> list[str]:
    trick = _SERVERS.get(str(arm.settings.get("threat.server")))
    is_void = _nominal(arm) is not None and arm.privacy.placement == "central"
    passed_on = ["the trusted server let on what it saw or who attended, or ran code that may"] * is_void
    return _fractions(arm, "threat") + ([trick] if trick else []) + passed_on


def _preparations(arm: Arm) -> list[str]:
    return _fractions(arm, "tolerance") + ["models that differ"] * bool(arm.settings.get("bind_masks"))


def _listed(items: Sequence[str]) -> Cell:
    return Cell("; ".join(items) or "nothing")


def _epsilons(arm: Arm) -> tuple[Cell, Cell]:
    if (nominal := _nominal(arm)) is None:
        return epsilon_cell(arm.privacy.epsilon), epsilon_cell(arm.privacy.epsilon)
    thinned = [(each.privacy.fewest_shares, each.privacy.nominal_shares) for each in arm.summaries]
    details = [
        f"as few as {count(fewest, 'share')} of noise, where {needed:,} were counted on"
        for fewest, needed in sorted(pair for pair in thinned if pair[0] is not None)[:1]
        if fewest is not None
    ]
    return Cell(epsilon_text(nominal), ["does not hold"]), Cell(epsilon_text(arm.privacy.epsilon), details, "alarm")


def _banners(arms: Sequence[Arm]) -> list[Note]:
    if not (broken := [arm for arm in arms if _nominal(arm) is not None]):
        return []
    promised = span((nominal for arm in broken if (nominal := _nominal(arm)) is not None), epsilon_text)
    text = f"It would have been {promised}. This page shows the ε that holds after what the run's own parties did."
    return [Note("The nominal ε does not hold.", text, names(broken), "alarm")]


def _findings(arms: Sequence[Arm]) -> Iterator[Note]:
    dead = [arm for arm in arms if arm.settings.get("threat.server") == "dead_models"]
    if some := [arm for arm in dead if arm.privacy.placement == "distributed" and _nominal(arm) is None]:
        text = "They take the others' updates out of the sum, but not their noise, and ε never counted on the updates."
        yield Note("Dead models leave distributed DP's guarantee whole.", text, names(some), topic="What is proven")
    planned = [arm for arm in arms if arm.settings.get("server") not in (None, "honest")]
    if some := [arm for arm in planned if arm.settings.get("threat.dropouts") and not arm.attacks]:
        text = "Its victims dropped out, or their sums were given up. That says nothing about privacy."
        yield Note("The server's attack saw no update.", text, names(some), "caution")
