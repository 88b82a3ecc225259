"""The whole page in a few sentences: what is proven, what was measured, and what it cost."""

from collections.abc import Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report import cost
from fedpriv.report.arms import Arm, by_measure, grouped, names
from fedpriv.report.audit import audits_of
from fedpriv.report.blocks import Note
from fedpriv.report.choice import is_doubted
from fedpriv.report.detection import Detection
from fedpriv.report.guarantees import is_weak
from fedpriv.report.kinds import Unknown, attacks_on
from fedpriv.report.words import span

_MOST_NAMED = 4


def note(arms: Sequence[Arm]) -> Note:
    return Note("In short.", " ".join([_proven(arms), _measured(arms), _cost(arms)]))


def _among(some: Sequence[Arm], arms: Sequence[Arm]) -> str:
    if len(arms) == 1:
        return ""
    quoted = [f"“{name}”" for name in names(some)]
    if len(quoted) == len(arms):
        return " in every arm"
    if len(quoted) > _MOST_NAMED:
        return f" in {len(quoted)} of {len(arms)} arms"
    return " in " + " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def _proven(arms: Sequence[Arm]) -> str:
    claimed = [arm for arm in arms if arm.privacy.epsilon is not None]
    doubt = ""
    if doubted := [arm for arm in claimed if is_doubted(arm)]:
        doubt = f" The ε{_among(doubted, arms)} is in doubt: see the warning above."
    if not (proven := [arm for arm in claimed if arm not in doubted]):
        return doubt.strip() or "No limit is proven on what anyone can learn."
    epsilons = [arm.privacy.epsilon or 0 for arm in proven]
    weak = ", which is weak" if is_weak(min(epsilons)) else ", weak at its upper end" * is_weak(max(epsilons))
    limit = f"A limit (ε = {span(epsilons, epsilon_text)}{weak}) is proven"
    server = [arm for arm in proven if arm.privacy.against.server is not None]
    if server == proven:
        return f"{limit} on what the server, other clients and the public can learn{_among(proven, arms)}.{doubt}"
    rest = f"and on what the server can{_among(server, arms)}" if server else "but none on what the server can"
    return f"{limit} on what other clients and the public can learn{_among(proven, arms)}, {rest}.{doubt}"


def _measured(arms: Sequence[Arm]) -> str:
    judged = [attack for arm in arms for attack in attacks_on(arm) if attack.main]
    tries = sum(len(attack.runs) for attack in judged if isinstance(attack, Detection))
    lucky = [attack for attack in judged if isinstance(attack, Detection) and attack.may_be_luck(tries)]
    won = (attack for attack in judged if (attack.wins or attack.outcome()[1] == "alarm") and attack not in lucky)
    sentences = []
    for (party, question), some in grouped(won, lambda attack: (attack.party, attack.question)).items():
        where = _among([attack.arm for attack in some], arms)
        where += ", though not in every repeat" * all(0 < attack.wins < len(attack.runs) for attack in some)
        sentences.append(f"When {party} attacked, it learned about {question}{where}.")
    for (party, question), narrow in grouped(lucky, lambda attack: (attack.party, attack.question)).items():
        where = _among([attack.arm for attack in narrow], arms)
        sentences.append(
            f"When {party} attacked, it may have learned about {question}{where}, "
            f"but by so little that one of the {tries} tries on this page could do so by chance."
        )
    if judged and not sentences:
        sentences.append("No attack clearly succeeded, which is no proof of privacy.")
    if passed := [
        arm for arm, _, audit in audits_of(arms) if audit.epsilon_claimed is not None and not is_doubted(arm)
    ]:
        sentences.append(f"An audit did not refute ε{_among(passed, arms)}, which is evidence and no proof.")
    if any(isinstance(attack, Unknown) for arm in arms for attack in attacks_on(arm)):
        sentences.append("This page cannot judge the attacks listed under “Other attacks”.")
    return " ".join(sentences) or "No attack was scored."


def _cost(arms: Sequence[Arm]) -> str:
    sentences = []
    for measure, some in by_measure(arms).items():
        plain = [arm for arm in some if arm.is_unprotected]
        sides = {" without protection": plain, " with protection": [arm for arm in some if arm not in plain]}
        reached = [
            span((arm.quality for arm in side), measure.text) + label * all(sides.values())
            for label, side in sides.items()
            if side
        ]
        floor = [f"; a model with no skill gets {measure.text(level)}" for level in cost.no_skill_level(some).values()]
        sentences.append(f"{measure.title} was {', and '.join(reached)}{''.join(floor)}.")
    return " ".join(sentences)
