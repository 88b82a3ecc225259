"""Who could tell which clients' records have a trait."""

from collections.abc import Iterator, Sequence

from fedpriv.report.arms import Arm
from fedpriv.report.attack import arm_names, in_some_repeat, inconclusive, score_table
from fedpriv.report.blocks import Block, Cell, Note, Section
from fedpriv.report.detection import CEILING, Detection, breach_notes, roc_charts
from fedpriv.report.words import count, percent, span


class Property(Detection):
    TRUTH = "has_property"
    OTHERS = "clients without it"
    KEYS = (*Detection.KEYS, "trait_share", "records_kept")
    QUESTION, ROLE = "a property of clients", "server"
    SUCCESS = "property inferred", "alarm"

    @property
    def is_about_users(self) -> bool:
        return True


def section(arms: Sequence[Arm]) -> Section | None:
    found = Property.among(arms)
    if not found:
        return None
    intro = (
        "A coin for each victim decided whether its records have a trait, and the server had to say which victims' "
        "do. Those are the true cases. The question is about a client's data as a whole, and about no single record."
    )
    blocks: list[Block] = [score_table({attack: _effort(attack) for attack in found}, [CEILING]), *roc_charts(found)]
    return Section("Properties of clients", intro, blocks, list(_findings(found)), list(breach_notes(found)))


def _effort(attack: Property) -> Cell:
    return attack.verdict(
        [
            f"{attack.title}, by {attack.party}: {count(attack.total('targets'), 'client')}",
            f"in a true case, {percent(attack.mean('trait_share'))} of the records have the trait",
            f"the federation trained on {percent(attack.mean('records_kept'))} of its records",
            attack.limit,
        ]
    )


def _findings(found: Sequence[Property]) -> Iterator[Note]:
    if some := [attack for attack in found if attack.wins]:
        text = f"It clearly beat chance{in_some_repeat(some)}"
        text += f", with an AUC of {span((attack.mean('auc') for attack in some), '{:.3f}'.format)}. Chance is 0.5."
        yield Note("The server learned about which clients have the property.", text, arm_names(some), "alarm")
    if some := [attack for attack in found if attack.arm.privacy.unit == "instance"]:
        text = "It hides one record, and a property shows in many. That takes user-level DP against the server."
        yield Note("Instance-level DP does not aim to stop property inference.", text, arm_names(some), "caution")
    yield from inconclusive(found, "Property inference", "chance")
