"""Pictures of a class, shown as what they are: prototypes, and not records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from fedpriv.report import disclosure
from fedpriv.report.arms import Arm
from fedpriv.report.attack import Attack, Metric, Scores, arm_names, inconclusive, score_table
from fedpriv.report.blocks import Block, Cell, Note, Pictures, Section, Strip, Tone
from fedpriv.report.charts import Axis
from fedpriv.report.gallery import png
from fedpriv.report.words import count, percent
from fedpriv.results import Run

_MOST_CLASSES, _IN_A_ROW = 30, 10


class Prototypes(Attack):
    KEYS = ("samples", "classes", "likeness", "recognized", "beats_baseline", "leaks_records")
    METRICS: ClassVar[Mapping[str, Metric]] = {
        "likeness": Metric(
            "Likeness to the class",
            "{:.2f}".format,
            "Likeness is a cosine: 1 if the prototype differs from other classes just as the class's mean does.",
            "by luck",
        ),
        "recognized": Metric(
            "Recognized", percent, "A sample is recognized if an independent classifier puts it in the class."
        ),
        "nearest_is_training": Metric(
            "Nearest to a training record",
            percent,
            "The last column counts the samples whose nearest record of the class was trained on, and not held out. "
            "It is a weak test for a leak about records: a membership attack is a stronger one.",
            "chance",
        ),
    }
    GAINS: ClassVar[Mapping[str, Axis]] = {"likeness": Axis("likeness to the class above luck")}
    QUESTION = "what a class looks like"
    SUCCESS = "class prototype", "caution"
    IDLE = "no cohort drew the attacker"

    @classmethod
    def wrote(cls, run: Run, name: str) -> bool:
        return run.summary.attacks[name] == {"samples": 0} or super().wrote(run, name)

    def is_scored(self, scores: Scores) -> bool:
        return bool(scores["samples"])

    @property
    def strength(self) -> tuple[float, ...]:
        return self.total("leaks_records"), *super().strength

    def outcome(self) -> tuple[str, Tone]:
        if leaks := self.total("leaks_records"):
            return self.in_repeats("near training records", leaks), "alarm"
        return super().outcome()

    def gist(self) -> str:
        return f"likeness to the class {self.text('likeness')} ({self.baseline('likeness')})"

    def figures(self) -> list[str]:
        return [
            f"{self.question}, by {self.party}",
            f"likeness {self.estimate('likeness')}",
            self.baseline("likeness"),
        ]


def section(arms: Sequence[Arm]) -> Section | None:
    found = Prototypes.among(arms)
    if not found:
        return None
    intro = (
        "The attacker had no record of a class, and drew what it looks like. These are class prototypes, not records. "
        "Any good model must know as much, so DP does not aim to hide them."
    )
    remark = "“95%” marks a confidence interval over the samples from one model. The verdict rests on the likeness."
    pictures = [_pictures(attack) for attack in found if attack.runs and attack.arm.shows_records]
    blocks: list[Block] = [score_table({attack: _effort(attack) for attack in found}, [remark]), *pictures]
    banner = disclosure.warning("This page contains averages of real training records, without noise.")
    return Section("What a class looks like", intro, blocks, list(_findings(found)), [banner] * bool(pictures))


def _effort(attack: Prototypes) -> Cell:
    details = [f"{attack.title}, by {attack.party}: {count(attack.total('samples'), 'sample')}"]
    if idle := len(attack.arm.runs) - len(attack.runs):
        details.append(attack.in_repeats(attack.IDLE, idle))
    return attack.verdict(details)


def _pictures(attack: Prototypes) -> Pictures:
    means, drawn, labels = (attack.arrays[name] for name in ("class_mean", "prototype", "label"))
    strips = []
    for at in range(0, min(len(labels), _MOST_CLASSES), _IN_A_ROW):
        some = slice(at, at + _IN_A_ROW)
        classes = [str(label) for label in labels[some]]
        strips += [
            Strip(Cell("class mean", ["of training records"]), [*map(png, means[some])]),
            Strip(Cell("prototype", ["the attacker's"]), [*map(png, drawn[some])], labels=classes, ends_group=True),
        ]
    caption = "Under each pair is its class. The mean of a small class may give its records away."
    caption += f" The first {_MOST_CLASSES} of {len(labels):,} classes." * (len(labels) > _MOST_CLASSES)
    caption += f" From repeat {attack.runs[0].repeat}." * (len(attack.arm.runs) > 1)
    caption += " These came no closer than luck does." * (not attack.scores[0]["beats_baseline"])
    return Pictures(f"Prototypes from “{attack.arm.name}”, by {attack.title}", caption, strips)


def _findings(found: Sequence[Prototypes]) -> Iterator[Note]:
    if some := [attack for attack in found if attack.total("leaks_records")]:
        text = "The samples were clearly nearer to them than to held-out ones, which suggests a leak about records."
        yield Note("Prototypes lean towards training records.", text, arm_names(some), "alarm")
    if some := [attack for attack in found if attack.wins]:
        text = (
            "These are class prototypes, not records, and DP does not aim to hide them. "
            "They are a harm where a class is one person, as with faces."
        )
        yield Note("The attacker learned what a class looks like.", text, arm_names(some), "caution")
    yield from inconclusive(found, "Class inversion", "luck")
    if some := [attack for attack in found if not attack.runs]:
        text = "No cohort drew the attacking client, so its result says nothing about privacy."
        yield Note("The attacker never had a turn.", text, arm_names(some), "caution")
