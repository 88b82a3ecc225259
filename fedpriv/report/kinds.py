"""Every attack on an arm, whatever its kind: for the table at the top, and for the command line."""

from collections.abc import Sequence
from typing import get_args

from fedpriv.report.arms import Arm
from fedpriv.report.attack import Attack
from fedpriv.report.attribute import Attribute
from fedpriv.report.blocks import Cell, Section, Table, Tone
from fedpriv.report.membership import Membership
from fedpriv.report.properties import Property
from fedpriv.report.prototypes import Prototypes
from fedpriv.report.theft import Theft
from fedpriv.report.tokens import Tokens
from fedpriv.report.words import span
from fedpriv.results import Run

_KNOWN: tuple[type[Attack], ...] = (Theft, Tokens, Membership, Property, Attribute, Prototypes)
_MOST_IN_BRIEF = 3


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


def headline_cell(arm: Arm) -> Cell:
    """The most urgent attack in full, and a line for the strongest one of each other kind or party."""
    alike: dict[tuple[type[Attack], str], list[Attack]] = {}
    for attack in attacks_on(arm):
        alike.setdefault((type(attack), attack.party), []).append(attack)
    if not alike:
        return Cell("not attacked")
    best = {max(some, key=lambda attack: attack.strength): len(some) for some in alike.values()}
    first, *others = sorted(best, key=lambda attack: (get_args(Tone).index(attack.outcome()[1]), -attack.wins))
    lead, *figures = first.figures() if first.runs else [first.IDLE]
    details = [f"{_title(first, best[first])}: {lead}", *figures]
    for other in others:
        details.append(f"{_title(other, best[other])}, by {other.party}: {other.outcome()[0]}, {other.brief()}")
    word, tone = first.outcome()
    return Cell(word, details, tone)


def _title(attack: Attack, among: int) -> str:
    return attack.name + f" ({'one' if isinstance(attack, Unknown) else 'best'} of {among})" * (among > 1)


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
