"""What reconstruction attacks got, beside what a blind guess gets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from fedpriv.report.arms import Arm
from fedpriv.report.attack import Attack, Metric, Scores, arm_names, in_some_repeat, inconclusive, score_table
from fedpriv.report.blocks import Cell, Note, Section
from fedpriv.report.charts import Axis
from fedpriv.report.words import count, decibels, percent, span

HIGH_RECALL = 0.5

_METRICS = {
    "exact_recall": Metric("Exact copies", percent, "Exact copies are records rebuilt in every pixel or value."),
    "psnr": Metric("Likeness", decibels, "Likeness is PSNR in decibels: higher is closer, and 60 dB is a copy."),
    "ssim": Metric("Structure", "{:.2f}".format, "Structure is SSIM, which is 1 for a copy."),
    "column_accuracy": Metric(
        "Values right", percent, "A value is right if it is the true category or a close number."
    ),
    "label_accuracy": Metric("Labels right", percent, "A label is the class that a record belongs to."),
}


class Theft(Attack):
    KEYS = ("updates", "records", "non_finite", "beats_baseline")
    METRICS = _METRICS
    GAINS: ClassVar[Mapping[str, Axis]] = {
        "psnr": Axis("likeness above a blind guess (dB)"),
        "column_accuracy": Axis("values right above a blind guess", "share"),
        "exact_recall": Axis("exact copies above a blind guess", "share"),
    }
    QUESTION, ROLE = "training records", "server"
    IDLE = "the attacked updates held no record"

    def is_scored(self, scores: Scores) -> bool:
        return bool(scores["records"])

    @property
    def strength(self) -> tuple[float, ...]:
        return (self.wins, self.mean("exact_recall"), self.gain(self.main)) if self.runs else ()

    def gist(self) -> str:
        main = f"{_METRICS[self.main].title.lower()} {self.text(self.main)}"
        return f"{self.text('exact_recall')} exact, {main} ({self.baseline(self.main)})"

    def figures(self) -> list[str]:
        if self.wins and self.mean("exact_recall") and self.gain(self.main) <= 0:  # the mean would hide the leak
            return [f"{self.text('exact_recall')} exact copies", self.baseline("exact_recall")]
        main = f"{_METRICS[self.main].title.lower()} {self.estimate(self.main)}"
        return [f"{self.text('exact_recall')} exact copies", main, self.baseline(self.main)]


def section(arms: Sequence[Arm]) -> Section | None:
    found = Theft.among(arms)
    if not found:
        return None
    remark = (
        "“95%” marks a confidence interval. It counts the records of one update as one piece of evidence, so "
        "few updates give a wide one. The verdict compares attack and blind guess record by record."
    )
    table = score_table({theft: _effort(theft) for theft in found}, [remark])
    intro = (
        "The server tried to rebuild training records from the updates that it saw. Each score stands beside a blind "
        "guess: what the same attacker gets with no view of any update. A leak means that it clearly did better."
    )
    return Section("Records rebuilt from updates", intro, [table], list(_findings(found)))


def _effort(theft: Theft) -> Cell:
    details = [f"{theft.title}: {count(theft.total('records'), 'record')} in {count(theft.total('updates'), 'update')}"]
    if theft.arm.settings.get("server.known_labels"):
        details.append("the attacker was given the labels")
    if broken := theft.total("non_finite"):
        details.append(f"{count(broken, 'candidate')} held values that were not finite")
    return theft.verdict(details)


def _findings(found: Sequence[Theft]) -> Iterator[Note]:
    leaks = [theft for theft in found if theft.wins]
    if leaks:
        text = f"Its attack clearly beat a blind guess{in_some_repeat(leaks)}"
        exact = any(theft.mean("exact_recall") for theft in leaks)
        text += f", and rebuilt {_recall(leaks)}." if exact else ", though it rebuilt no record exactly."
        yield Note("The server learned about training records.", text, arm_names(leaks), "alarm")
    central = [theft for theft in leaks if theft.arm.privacy.placement == "central"]
    if some := [theft for theft in central if theft.mean("exact_recall") >= HIGH_RECALL]:
        text = f"The server reads the updates before it adds the noise. Here it rebuilt {_recall(some)}."
        yield Note("Central DP does nothing against the server.", text, arm_names(some), "alarm")
    yield from inconclusive(found, "The attack", "a blind guess")
    if some := [theft for theft in found if not theft.runs]:
        text = "The attacked updates held no record, so it says nothing about privacy."
        yield Note("The attack had nothing to find.", text, arm_names(some), "caution")


def _recall(some: Sequence[Theft]) -> str:
    return f"{span((theft.mean('exact_recall') for theft in some), percent)} of the attacked records exactly"
