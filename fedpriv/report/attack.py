"""What all kinds of attack share on the page: repeats taken together, a verdict, and a table of scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from fedpriv.report.arms import Arm, names
from fedpriv.report.blocks import Cell, Note, Table, Tone
from fedpriv.report.charts import Axis
from fedpriv.results import Run
from fedpriv.results.folder import REPLAY
from fedpriv.yamlfile import read_yaml

Scores = Mapping[str, float]

PARTIES = {"server": "the server", "client": "a client", "observer": "an observer of the released model"}


@dataclass(frozen=True)
class Metric:
    title: str
    text: Callable[[float], str]
    meaning: str
    baseline: str = "blind guess"


@dataclass(frozen=True, eq=False)
class Attack(ABC):
    """One attack on one arm. A subclass is a kind of attack, known by what it wrote and never by its name."""

    KEYS: ClassVar[tuple[str, ...]] = ()  # the scores that this kind always writes
    METRICS: ClassVar[Mapping[str, Metric]] = {}
    GAINS: ClassVar[Mapping[str, Axis]] = {}  # its main metric is the first of these that it has
    QUESTION: ClassVar[str] = ""
    ROLE: ClassVar[str | None] = None  # where only one party can make it
    SUCCESS: ClassVar[tuple[str, Tone]] = "leak", "alarm"
    IDLE: ClassVar[str] = ""  # why a repeat may have nothing to score

    arm: Arm
    name: str

    @classmethod
    def among(cls, arms: Iterable[Arm]) -> list[Self]:
        return [cls(arm, name) for arm in arms for name, run in arm.attacks.items() if cls.wrote(run, name)]

    @classmethod
    def wrote(cls, run: Run, name: str) -> bool:
        return all(key in run.summary.attacks[name] for key in cls.KEYS)

    @abstractmethod
    def gist(self) -> str:
        """Its main figures, in a few words."""

    def figures(self) -> list[str]:
        """The same for the table at the top, which has room for a few lines."""
        return [self.gist()]

    def is_scored(self, scores: Scores) -> bool:
        return True

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return self.METRICS

    @property
    def question(self) -> str:
        """What it asks about, such as “membership of records”."""
        return self.QUESTION

    @cached_property
    def runs(self) -> list[Run]:
        """The repeats in which there was something to score."""
        each = ((run, run.summary.attacks.get(self.name)) for run in self.arm.runs)
        return [run for run, scores in each if scores is not None and self.is_scored(scores)]

    @property
    def scores(self) -> list[Scores]:
        return [run.summary.attacks[self.name] for run in self.runs]

    @cached_property
    def arrays(self) -> Mapping[str, NDArray[Any]]:
        """Of the first scored repeat."""
        return self.runs[0].attack(self.name)

    @cached_property
    def _config(self) -> Mapping[str, Any]:
        run = self.arm.runs[0]
        return read_yaml(run.folder / REPLAY) if (run.folder / REPLAY).exists() else run.config

    @property
    def title(self) -> str:
        """A party's own name does not tell which attack it made."""
        party = self._config.get("parties", {}).get(self.name)
        made = _name_of(party[self.role]) if party else self.name
        return self.name if made == self.name else f"{self.name}/{made}"

    @cached_property
    def role(self) -> str | None:
        """`server`, `client` or `observer`, if the configuration tells which of them made this attack."""
        if party := self._config.get("parties", {}).get(self.name.partition("-")[0]):
            return next(role for role in PARTIES if role in party)
        active = {}
        for role in PARTIES:
            choice = self._config.get(role, {})
            if (name := _name_of(choice)) not in ("honest", "none"):
                active[role] = self.name == name or self.name in (choice.get("attacks") or ())
        return next((role for role, named in active.items() if named or len(active) == 1), self.ROLE)

    @property
    def party(self) -> str:
        return PARTIES[self.role] if self.role else "an adversary"

    @property
    def wins(self) -> int:
        return int(self.total("beats_baseline"))

    def breaches(self) -> int:
        """The repeats in which it did better than DP allows."""
        return 0

    @property
    def main(self) -> str:
        """Empty if nothing was scored, or if nothing tells what the scores mean."""
        return next(filter(self.has, self.GAINS), "")

    def chance(self, metric: str) -> float:
        """What it is when nothing leaks."""
        return fmean(self.values(f"{metric}_baseline") or [0])

    def gain(self, metric: str) -> float:
        return self.mean(metric) - self.chance(metric)

    @property
    def strength(self) -> tuple[float, ...]:
        """Orders the attacks of one kind."""
        return (self.breaches(), self.wins, self.gain(self.main)) if self.main else ()

    def values(self, key: str) -> list[float]:
        return [scores[key] for scores in self.scores if key in scores]

    def has(self, key: str) -> bool:
        return bool(self.values(key))

    def mean(self, key: str) -> float:
        return fmean(self.values(key))

    def total(self, key: str) -> float:
        return sum(self.values(key))

    def text(self, metric: str, suffix: str = "") -> str:
        return self.metrics[metric].text(self.mean(metric + suffix))

    def ends(self, metric: str) -> tuple[float, float]:
        """Of an interval that spans those of all repeats."""
        return min(self.values(f"{metric}_low")), max(self.values(f"{metric}_high"))

    def interval(self, metric: str) -> str:
        low, high = map(self.metrics[metric].text, self.ends(metric))
        return f"95%: {low.removesuffix(' dB').removesuffix(' points')} to {high}"

    def estimate(self, metric: str) -> str:
        return f"{self.text(metric)} ({self.interval(metric)})"

    def baseline(self, metric: str) -> str:
        return f"{self.metrics[metric].baseline}: {self.text(metric, '_baseline')}"

    def cell(self, metric: str) -> Cell:
        if not self.has(metric):
            return Cell("n/a")
        details = [self.interval(metric), *([self.baseline(metric)] if self.has(f"{metric}_baseline") else [])]
        if len(self.values(metric)) < len(self.runs):
            details.append(self.in_repeats("scored", len(self.values(metric))))
        return Cell(self.text(metric), details)

    def in_repeats(self, what: str, times: float) -> str:
        repeats = len(self.arm.runs)
        return what if repeats == 1 else f"{what} in {times:.0f} of {repeats} repeats"

    def outcome(self) -> tuple[str, Tone]:
        """One repeat's success is never averaged away, and a failure is never called safe."""
        word, tone = self.SUCCESS
        return (self.in_repeats(word, self.wins), tone) if self.wins else ("inconclusive", "caution")

    def verdict(self, details: Sequence[str]) -> Cell:
        word, tone = self.outcome()
        return Cell(word, details if self.runs else [f"{self.title}: {self.IDLE}"], tone)

    def brief(self) -> str:
        return self.gist() if self.runs else self.IDLE


def score_table(verdicts: Mapping[Attack, Cell], remarks: Sequence[str] = ()) -> Table:
    """A row for each attack of one kind, and a column for each metric that any of them has or could not resolve."""
    metrics = {key: metric for attack in verdicts for key, metric in attack.metrics.items()}
    shown = [key for key in metrics if any(each.has(key) or each.has(f"{key}_unresolved") for each in verdicts)]
    rows = [[Cell(attack.arm.name), verdict, *map(attack.cell, shown)] for attack, verdict in verdicts.items()]
    caption = [*dict.fromkeys(metrics[key].meaning for key in shown), *(remarks if shown else ())]
    if any(len(attack.runs) > 1 for attack in verdicts):
        caption.append("Over repeats, a score is the mean and its interval spans those of all repeats.")
    return Table(["Arm", "Verdict", *(metrics[key].title for key in shown)], rows, " ".join(caption))


def inconclusive(found: Sequence[Attack], subject: str, baseline: str) -> Iterator[Note]:
    """For the arms in which no attack of this kind succeeded."""
    won = {attack.arm for attack in found if attack.wins}
    if some := [attack for attack in found if attack.runs and attack.arm not in won]:
        text = (
            f"It did not clearly beat {baseline}. That is no proof of privacy: a stronger attack, or more "
            "attempts, may succeed. Only ε limits every attack."
        )
        yield Note(f"{subject} was inconclusive.", text, arm_names(some), "caution")


def in_some_repeat(some: Iterable[Attack]) -> str:
    """To follow a statement of their success."""
    return " in at least one repeat" * any(attack.wins < len(attack.runs) for attack in some)


def _name_of(choice: Mapping[str, Any]) -> str:
    return str(choice.get("name") or choice.get("_target_", "none").rpartition(".")[2])


def arm_names(some: Iterable[Attack]) -> list[str]:
    return names(attack.arm for attack in some)
