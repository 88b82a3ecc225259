"""What is proven, against whom, and on whose good conduct it rests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fedpriv.privacy.guarantee import Guarantee, epsilon_text
from fedpriv.report.arms import Arm, grouped, names
from fedpriv.report.blocks import Cell, Note, Section, Table

WEAK = 10  # from this epsilon on, odds may shift more than 22,000 times
_ALIKE = 1.05  # epsilons within this ratio were calibrated to one target

_Who, _Proven = partial(Note, topic="Who can learn what"), partial(Note, topic="What is proven")

_TRUST = {
    "local": "No other party: each client adds all the noise itself.",
    "central": "The server: it sees the updates before the noise, and must follow the protocol.",
    "distributed": "The other clients: they must add their shares of the noise, and not collude with the server.",
}
_UNITS = {"user": "one user's whole data", "instance": "one record"}
_RELATIONS = {
    "add-remove": "Whether {unit} is used or left out.",
    "zero-out": "Whether the update from {unit} is real or all zeros. Taking part is not hidden.",
    "replace-one": "Whether {unit} is the real one or any other. Taking part and its size are not hidden.",
}
_SCOPE = _Proven(
    "Epsilon covers one run.",
    "It leaves out any tuning of settings. Other arms and repeats on the same data spend more, "
    "and it does not cover this page.",
)


def shown(epsilon: float) -> float:
    """The figure that a reader sees: a target of 10 is met at 9.9999, and reads as 10."""
    return float(epsilon_text(epsilon))


def levels_of(arms: Sequence[Arm]) -> dict[Arm, float]:
    """Each arm's epsilon, raised to the largest of those that are as good as equal."""
    epsilons = {arm: shown(arm.privacy.epsilon or 0) for arm in arms}
    levels, level = {}, math.inf
    for arm in sorted(arms, key=epsilons.__getitem__, reverse=True):
        levels[arm] = level = level if level <= _ALIKE * epsilons[arm] else epsilons[arm]
    return levels


def is_weak(epsilon: float | None) -> bool:
    return epsilon is not None and shown(epsilon) >= WEAK


def epsilon_cell(epsilon: float | None) -> Cell:
    if is_weak(epsilon):
        return Cell(f"{epsilon_text(epsilon)} (weak)", tone="caution")
    return Cell(epsilon_text(epsilon), tone="alarm" if epsilon is None else "plain")


def section(arms: Sequence[Arm]) -> Section:
    proven = [arm for arm in arms if arm.privacy.epsilon is not None]
    if not proven:
        nothing = _Proven("Nothing is proven.", "No run on this page has a privacy guarantee.", tone="caution")
        return Section("The guarantees", "", [], [*_parties(arms), nothing])
    alike = grouped(proven, lambda arm: _terms(arm.privacy))
    table = Table(
        ["Protection", "ε", "δ", "What it aims to hide", "Replace-one ε", "Whom it trusts"],
        [[Cell(some[0].protection, names(some) if len(arms) > 1 else ()), *terms] for terms, some in alike.items()],
        "Here ε is the largest among the parties against whom there is a guarantee. The replace-one ε holds against "
        "the same parties when a user's data, or at instance level a record, is swapped for any other. "
        "At user level it is the figure that covers a single record.",
    )
    intro = (
        "A guarantee compares two neighboring worlds that differ in one user or one record. While those whom it "
        "trusts behave, it holds against every attack, known or not. What can be learned from everyone else's data "
        "is not hidden."
    )
    findings = [*_parties(arms), _meaning(proven), *_limits(proven), _SCOPE]
    return Section("The guarantees", intro, [table], findings, _banners(proven))


def _banners(proven: Sequence[Arm]) -> list[Note]:
    if not (some := [arm for arm in proven if arm.privacy.vouched_by]):
        return []
    code = ", ".join(dict.fromkeys(str(arm.privacy.vouched_by) for arm in some))
    text = f"It follows from what {code} says of itself, which fedpriv has not proven. An audit can test it."
    return [Note("This ε rests on its author's word.", text, names(some), "caution")]


def _terms(privacy: Guarantee) -> tuple[Cell, ...]:
    each = privacy.per_parameter_epsilon
    beside = () if each is None else (f"in all; {epsilon_text(each)} per parameter and turn, which bounds nothing",)
    return (
        replace(epsilon_cell(privacy.epsilon), details=beside),
        Cell(epsilon_text(privacy.delta)),  # it too must be rounded up
        Cell(_RELATIONS[str(privacy.relation)].format(unit=_UNITS[str(privacy.unit)]), (str(privacy.relation),)),
        epsilon_cell(privacy.replace_one_epsilon),
        Cell(_TRUST[privacy.placement], (f"and the author of {privacy.vouched_by}",) * bool(privacy.vouched_by)),
    )


def _meaning(proven: Sequence[Arm]) -> Note:
    """At the page's weakest guarantee that still says something, so that it is true of every stronger one."""
    worst = max(proven, key=lambda arm: (not is_weak(arm.privacy.epsilon), arm.privacy.epsilon))
    epsilon, delta = shown(worst.privacy.epsilon or 0), max(arm.privacy.delta or 0 for arm in proven)
    if is_weak(epsilon):
        epsilon = 1
    right = min(1, (math.exp(epsilon) + delta) / (math.exp(epsilon) + 1))  # Kairouz, Oh and Viswanath's region
    steps = 10 if right < 0.999 else 1000  # in a percent
    text = (
        "Take two worlds that differ in one user or record. If ε covers a party, whatever it sees is at most "
        f"{epsilon_text(math.exp(epsilon))} times as likely in one as in the other, plus a probability δ of at most "
        f"{epsilon_text(delta)}. If a coin picks the world, no attack, known or not, calls it right more than "
        f"{math.ceil(100 * right * steps) / steps:g}% of the time. Guessing gets 50%."
    )
    return _Proven(f"What ε = {epsilon_text(epsilon)} means.", text)


def _parties(arms: Sequence[Arm]) -> Iterator[Note]:
    proven = [arm for arm in arms if arm.privacy.epsilon is not None]
    if some := [arm for arm in arms if arm not in proven]:
        text = "No limit is proven on what the server, the other clients or the public can learn."
        if any(arm.is_private and arm.privacy.nominal_epsilon is None for arm in some):
            text += " DP with too little noise gives none."
        if any(arm.defense or arm.summaries[0].federation.secure_aggregation for arm in some):
            text += " Neither a defense without noise nor secure aggregation alone gives one."
        yield _Who("No guarantee against anyone.", text, names(some), "alarm")
    if some := [arm for arm in proven if arm.privacy.against.server is None]:
        text = "It sees the updates before it adds the noise. If it follows the protocol, central DP limits what the "
        text += "other clients and the public learn."
        yield _Who("No guarantee against the server.", text, names(some), "caution")
    if some := [arm for arm in proven if arm.privacy.against.server is not None]:
        text = "Epsilon limits what the server, the other clients and the public learn."
        if any(arm.privacy.placement == "distributed" for arm in some):
            text += " Distributed DP needs the other clients to add their shares and not to collude with the server."
        yield _Who("A guarantee against the server too.", text, names(some))


def _limits(proven: Sequence[Arm]) -> Iterator[Note]:
    if some := [arm for arm in proven if is_weak(arm.privacy.epsilon)]:
        text = f"An ε of {WEAK} or more rules out very little: a party may become all but certain about one person."
        yield _Proven("The guarantee is weak.", text, names(some), "caution")
    if some := [arm for arm in proven if arm.privacy.unit == "instance"]:
        text = "That is enough where each person has one record. Someone with many is protected far less."
        yield _Proven("Instance level protects a record, not a user.", text, names(some))
