"""Which tokens the server could tell that a client used."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from fedpriv.report.arms import Arm
from fedpriv.report.attack import Attack, Metric, arm_names, inconclusive, score_table
from fedpriv.report.blocks import Note, Section
from fedpriv.report.charts import Axis
from fedpriv.report.words import count, percent, span

_METRICS = {
    "token_accuracy": Metric("Tokens right", percent, "Each token of the vocabulary is called used or unused."),
    "used_found": Metric("Used ones found", percent, "A token is used if a record behind the update holds it."),
    "unused_cleared": Metric("Unused ones cleared", percent, "A blind guess goes by how common each token is."),
}


class Tokens(Attack):
    KEYS = ("updates", "tokens_used", "token_accuracy", "beats_baseline")
    METRICS = _METRICS
    GAINS: ClassVar[Mapping[str, Axis]] = {"token_accuracy": Axis("tokens right above a blind guess", "share")}
    QUESTION, ROLE = "the tokens that clients used", "server"

    def gist(self) -> str:
        return f"{self.text('token_accuracy')} of tokens right ({self.baseline('token_accuracy')})"


def section(arms: Sequence[Arm]) -> Section | None:
    found = Tokens.among(arms)
    if not found:
        return None
    table = score_table(
        {each: each.verdict([f"{each.title}: {count(each.total('updates'), 'update')}"]) for each in found}
    )
    intro = "The server read from each update which tokens occur in the records behind it, though not in what order."
    return Section("Tokens read from updates", intro, [table], list(_findings(found)))


def _findings(found: Sequence[Tokens]) -> Iterator[Note]:
    if some := [each for each in found if each.wins]:
        text = f"It got {span((each.mean('token_accuracy') for each in some), percent)} of them right."
        text += f" A blind guess gets {span((each.chance(each.main) for each in some), percent)}."
        yield Note("The server learned which tokens clients used.", text, arm_names(some), "alarm")
    yield from inconclusive(found, "Reading tokens", "a blind guess")
