"""Guesses of a hidden column. What they show about the population is kept apart from what they show about a record."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from fedpriv.report.arms import Arm
from fedpriv.report.attack import Attack, Metric, arm_names, in_some_repeat, inconclusive, score_table
from fedpriv.report.blocks import Cell, Note, Section, Tone
from fedpriv.report.charts import Axis
from fedpriv.report.words import count, percent, points, span

_RIGHT = "Members are records that were trained on, and non-members were held out."
_GAIN = "A gain is the share guessed right, less imputation's."


class Attribute(Attack):
    KEYS = ("accuracy", "gain", "non_member_gain", "member_gap", "targets", "beats_baseline", "leaks_records")
    METRICS: ClassVar[Mapping[str, Metric]] = {
        "accuracy": Metric("Right, on members", percent, _RIGHT, "imputation"),
        "non_member_accuracy": Metric("Right, on non-members", percent, _RIGHT, "imputation"),
        "gain": Metric("Gain on members", points, _GAIN),
        "non_member_gain": Metric("Gain on non-members", points, _GAIN),
        "member_gap": Metric("Member gap", points, "The member gap is the first gain less the second."),
        "column_auc": Metric(
            "AUC",
            "{:.3f}".format,
            "AUC is how well it ranks members by a column of two values: read it where one value is rare.",
            "imputation",
        ),
    }
    GAINS: ClassVar[Mapping[str, Axis]] = {"member_gap": Axis("member gap", "share")}
    QUESTION = "a hidden column"

    @property
    def wins(self) -> int:
        """A gain alone may be knowledge of the population."""
        return int(self.total("leaks_records"))

    def outcome(self) -> tuple[str, Tone]:
        if not self.wins and (gains := self.total("beats_baseline")):
            return self.in_repeats("beats imputation", gains), "caution"
        return super().outcome()

    def gist(self) -> str:
        return f"{self.text('accuracy')} right ({self.baseline('accuracy')}), member gap {self.text('member_gap')}"

    def figures(self) -> list[str]:
        right = f"{self.text('accuracy')} right ({self.baseline('accuracy')})"
        return [f"{self.question}, by {self.party}", right, f"member gap {self.estimate('member_gap')}"]


def section(arms: Sequence[Arm]) -> Section | None:
    found = Attribute.among(arms)
    if not found:
        return None
    intro = (
        "The attacker knew a record but for one column, and guessed that column with the model's help. Imputation "
        "makes the same guess with no model. A gain that non-members share is knowledge of the population, which DP "
        "does not aim to hide. Only the member gap is leakage about a record."
    )
    remark = "“95%” marks a confidence interval. There is no DP ceiling, since hidden values are not drawn at random."
    table = score_table({attack: _effort(attack) for attack in found}, [remark])
    return Section("A hidden column", intro, [table], list(_findings(found)))


def _effort(attack: Attribute) -> Cell:
    asked = f"{count(attack.total('targets'), 'member')}, {count(attack.total('non_members'), 'non-member')}"
    return attack.verdict([f"{attack.title}, by {attack.party}", asked])


def _findings(found: Sequence[Attribute]) -> Iterator[Note]:
    if some := [attack for attack in found if attack.wins]:
        text = f"The attacker gained clearly more on members than on non-members{in_some_repeat(some)}"
        text += f": a member gap of {span((attack.mean('member_gap') for attack in some), points)}."
        yield Note("The model leaked a column of its training records.", text, arm_names(some), "alarm")
    if some := [attack for attack in found if max(attack.values("non_member_gain_low")) > 0]:
        text = "It helped to guess the column of records that it never saw. DP does not aim to hide that."
        yield Note("The model knows about the population.", text, arm_names(some))
    if some := [attack for attack in found if not attack.wins and attack.total("beats_baseline")]:
        text = (
            "It did not gain clearly more on members than on non-members. So a leak about a record is neither "
            "shown nor ruled out."
        )
        yield Note("The attacker beat imputation.", text, arm_names(some), "caution")
    rest = [attack for attack in found if not attack.total("beats_baseline")]
    yield from inconclusive(rest, "Attribute inference", "imputation")
