"""Every attack on an arm, whatever its kind: for the table at the top, and for the command line."""

from collections.abc import Iterator, Sequence

from fedpriv.report.arms import Arm, grouped, reference
from fedpriv.report.attack import PARTIES, Attack
from fedpriv.report.attribute import Attribute
from fedpriv.report.blocks import Cell, Note, Section, Table, Tone, urgency
from fedpriv.report.membership import Membership
from fedpriv.report.properties import Property
from fedpriv.report.prototypes import Prototypes
from fedpriv.report.theft import Theft
from fedpriv.report.tokens import Tokens
from fedpriv.report.words import span
from fedpriv.results import Run

_KNOWN: tuple[type[Attack], ...] = (Theft, Tokens, Membership, Property, Attribute, Prototypes)
_MOST_IN_BRIEF = 3
_MOST_CONTRASTS = 4  # beyond that, the table at the top compares defenses better


class Unknown(Attack):
    """A user's own. Nothing tells what its metrics mean, so nothing is concluded from them."""

    @classmethod
    def wrote(cls, run: Run, name: str) -> bool:
        return not any(kind.wrote(run, name) for kind in _KNOWN)

    def outcome(self) -> tuple[str, Tone]:
        return "not judged", "plain"

    def listing(self) -> list[str]:
        keys = dict.fromkeys(key for scores in self.scores for key in scores)
        return [f"{key} {span(self.values(key), '{:,.6g}'.format)}" for key in keys] or ["no metrics"]

    def gist(self) -> str:
        listed = self.listing()
        more = len(listed) - _MOST_IN_BRIEF
        return ", ".join(listed[:_MOST_IN_BRIEF]) + f", and {more} more" * (more > 0)


def attacks_on(arm: Arm) -> list[Attack]:
    kinds: tuple[type[Attack], ...] = (*_KNOWN, Unknown)
    return [attack for kind in kinds for attack in kind.among([arm])]


def strongest(arm: Arm) -> dict[Attack, int]:
    """Of each kind and party, with the number of attacks that it was picked from."""
    alike = grouped(attacks_on(arm), lambda attack: (type(attack), attack.party))
    return {max(some, key=lambda attack: attack.strength): len(some) for some in alike.values()}


def headline_cell(arm: Arm) -> Cell:
    """The most urgent attack in full, and a line for the strongest one of each other kind or party."""
    if not (best := strongest(arm)):
        return Cell("not attacked")
    first, *others = sorted(best, key=lambda attack: (urgency(attack.outcome()[1]), -attack.wins))
    lead, *figures = first.figures() if first.runs else [first.IDLE]
    details = [f"{_title(first, best[first])}: {lead}", *figures]
    for other in others:
        details.append(f"{_title(other, best[other])}, by {other.party}: {other.outcome()[0]}, {other.brief()}")
    word, tone = first.outcome()
    return Cell(word, details, tone)


def _title(attack: Attack, among: int) -> str:
    return attack.title + f" ({'one' if isinstance(attack, Unknown) else 'best'} of {among})" * (among > 1)


def findings(arms: Sequence[Arm]) -> Iterator[Note]:
    """What holds for attacks of any kind: what a defense changed, and who never tried."""
    defended = [(arm, other) for arm in arms if arm.defense and (other := reference(arm, arms))]
    for arm, other in defended if len(defended) <= _MOST_CONTRASTS else ():
        yield from _contrast(arm, other)
    roles = {attack.role for arm in arms for attack in attacks_on(arm)}
    if not roles:
        text = "So this page does not show what any party would learn in practice."
        yield Note("No attack was scored.", text)
    elif None not in roles and (idle := [party for role, party in PARTIES.items() if role not in roles]):
        yield Note("Not every party attacked.", f"Nothing was measured of what {' or '.join(idle)} can learn.")


def _contrast(arm: Arm, other: Arm) -> Iterator[Note]:
    controls = {(each.question, each.party): each for each in strongest(other) if each.main}
    for attack in strongest(arm):
        if attack.main and (control := controls.get((attack.question, attack.party))):
            (word, tone), without = attack.outcome(), f"{control.gist()}: {control.outcome()[0]}"
            text = f"Without it, in “{other.name}”, the best attack on {attack.question} got {without}. "
            text += f"With it: {attack.gist()}: {word}."
            text += " As the attack failed without it too, this shows nothing." * (not control.wins and not attack.wins)
            text += " It has no guarantee, and an attack made for it may get more." * (arm.privacy.epsilon is None)
            yield Note(f"What the defense in “{arm.name}” changed.", text, tone=tone)


def unknown_section(arms: Sequence[Arm]) -> Section | None:
    found = Unknown.among(arms)
    if not found:
        return None
    rows = [
        [Cell(each.arm.name), Cell(each.name, [f"by {each.party}"]), Cell(" · ".join(each.listing()))] for each in found
    ]
    intro = "This page does not know what these attacks' metrics mean, so it shows them as written and judges nothing."
    caption = "Over repeats, a metric runs from its least to its greatest." * any(len(each.runs) > 1 for each in found)
    return Section("Other attacks", intro, [Table(["Arm", "Attack", "Metrics"], rows, caption)])
