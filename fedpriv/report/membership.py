"""Who could tell which records, or which users, were trained on."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from fedpriv.report import disclosure
from fedpriv.report.arms import Arm, grouped
from fedpriv.report.attack import Scores, arm_names, in_some_repeat, inconclusive, score_table
from fedpriv.report.blocks import Block, Cell, Heading, Note, Section, Table, Tone
from fedpriv.report.detection import CEILING, Detection, breach_notes, roc_charts
from fedpriv.report.words import count, points, span
from fedpriv.results import Run

_LISTED, _EXPOSED_FPR = 5, 0.01


class Membership(Detection):
    TRUTH = "member"
    OTHERS = "non-members"
    KEYS = (*Detection.KEYS, "train_test_gap", "randomized")
    IDLE = "it saw nothing, or too few of its targets to score"

    @classmethod
    def wrote(cls, run: Run, name: str) -> bool:
        return run.summary.attacks[name].keys() == {"targets", "observed"} or super().wrote(run, name)

    def is_scored(self, scores: Scores) -> bool:
        return "auc" in scores

    def outcome(self) -> tuple[str, Tone]:
        return super().outcome() if self.runs else ("not scored", "caution")

    @property
    def is_about_users(self) -> bool:
        return bool((self.arrays["row"] < 0).all())

    @property
    def unit(self) -> str:
        return "user" if self.is_about_users else "record"

    @property
    def question(self) -> str:
        return f"membership of {self.unit}s"


def section(arms: Sequence[Arm]) -> Section | None:
    found = Membership.among(arms)
    if not found:
        return None
    remarks = [CEILING, "The train-test gap is the model's accuracy on training records less that on held-out ones."]
    if len(found) > 1:
        remarks.append("An attack that knows nothing still reads as a leak one time in 40.")
    table = score_table({attack: _effort(attack) for attack in found}, remarks)
    intro = (
        "The attacker was given targets, about half of which were trained on, and had to say which. Those are the "
        "members, or true cases. A leak means that it clearly did better than chance."
    )
    scored = [attack for attack in found if attack.runs]
    best = _strongest(scored)
    blocks: list[Block] = [table, *roc_charts(scored)]
    warnings = list(breach_notes(found))
    if listed := [attack for attack in best if attack.arm.shows_records]:
        blocks += [Heading("The most exposed records and clients"), _exposure(listed)]
        warnings.append(disclosure.warning("This page says which records or clients were trained on."))
    findings = [*_leaks(best), *inconclusive(found, "Membership inference", "chance")]
    if idle := [attack for attack in found if not attack.runs]:
        text = "It had too few turns to observe its targets, which says nothing of privacy. Raise rounds or cohort."
        findings.append(Note("A membership attack saw next to nothing.", text, arm_names(idle), "caution"))
    return Section("Who was trained on", intro, blocks, findings, warnings)


def _effort(attack: Membership) -> Cell:
    if not attack.runs:
        return attack.verdict([])
    details = [
        f"{attack.title}, by {attack.party}: {count(attack.total('targets'), attack.unit)}",
        f"train-test gap: {points(attack.mean('train_test_gap'))}",
        attack.limit,
    ]
    if attack.has("observed") and attack.mean("observed") < 1:
        details.append(f"it saw nothing of {1 - attack.mean('observed'):.1%} of the targets")
    if idle := len(attack.arm.runs) - len(attack.runs):
        details.append(attack.in_repeats("it saw too little to score", idle))
    if attack.has("ascended"):
        details.append(f"it raised the targets' loss in {attack.mean('ascended'):.0%} of its turns")
    if 0 in attack.values("randomized"):
        details.append("a finished run: any shift between training and held-out records counts as leakage")
    if not attack.wins and any(low > fpr for key, fpr in attack.fprs.items() for low in attack.values(f"{key}_low")):
        details.append("but a TPR lies clearly above chance: a few targets may be exposed")
    return attack.verdict(details)


def _strongest(found: Sequence[Membership]) -> list[Membership]:
    """Of each party in each arm."""
    alike = grouped(found, lambda attack: (attack.arm, attack.party))
    return [max(some, key=lambda attack: attack.strength) for some in alike.values()]


def _leaks(best: Sequence[Membership]) -> Iterator[Note]:
    for (party, unit), some in grouped([each for each in best if each.wins], lambda a: (a.party, a.unit)).items():
        lead = f"{party.capitalize()} learned about which {unit}s were trained on."
        text = f"Its best attack clearly beat chance{in_some_repeat(some)}"
        text += f", with an AUC of {span((attack.mean('auc') for attack in some), '{:.3f}'.format)}."
        text += " Chance is 0.5, and certainty is 1."
        text += " One test in 40 reads as a leak by chance." * bool(in_some_repeat(some))
        if any(attack.has("auc_ceiling") for attack in some):
            text += " DP allows a leak up to its ceiling."
        yield Note(lead, text, arm_names(some), "alarm")


def _exposure(best: Sequence[Membership]) -> Table:
    caption = (
        "By each party's strongest attack, and among its targets alone. Members are listed by score, and clients by "
        f"how many of their members stand out, which is to outscore {1 - _EXPOSED_FPR:.0%} of the non-members. "
        "Rows of the training set and clients are counted from 0."
    )
    caption += " The lists are of the first repeat." * any(len(attack.runs) > 1 for attack in best)
    return Table(["Arm", "Attack", "Members", "Clients"], [_exposure_row(attack) for attack in best], caption)


def _exposure_row(attack: Membership) -> list[Cell]:
    member, score, client, row = (attack.arrays[name] for name in ("member", "score", "client", "row"))
    others = np.sort(score[~member])
    rivals = len(others) - others.searchsorted(score)  # the non-members that score at least as high
    allowed = int(_EXPOSED_FPR * len(others))
    exposed = member & (rivals <= allowed)
    luck = f"luck gives about {member.sum() * (allowed + 1) / (len(others) + 1):,.1f}"
    top = [at for at in np.argsort(-score, kind="stable") if member[at]][:_LISTED]
    listed = [
        f"row {row[at]}, at " * (not attack.is_about_users)
        + f"client {client[at]}: above {len(others) - rivals[at]:,} of {len(others):,} non-members"
        for at in top
    ]
    held, hits = Counter(client[member].tolist()), Counter(client[exposed].tolist())
    worst = sorted(hits, key=lambda each: (-hits[each], held[each], each))[:_LISTED]
    clients = [f"client {each}: {hits[each]:,} of {count(held[each], 'member')}" for each in worst]
    doubt = [] if attack.scores[0]["beats_baseline"] else ["inconclusive, so these lists may be luck"]
    return [
        Cell(attack.arm.name),
        Cell(attack.name, [f"by {attack.party}", *doubt]),
        Cell(f"{exposed.sum():,} of {count(member.sum(), attack.unit)} stand out ({luck})", listed),
        Cell(f"{len(hits):,} of {count(len(held), 'client')}", [] if attack.is_about_users else clients),
    ]
