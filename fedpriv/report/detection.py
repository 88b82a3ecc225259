"""Attacks that call a coin toss for each target: their scores and ROC curves, beside chance and the DP ceiling."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report.arms import grouped
from fedpriv.report.attack import Attack, Metric, arm_names
from fedpriv.report.blocks import Cell, Chart, Note, Tone
from fedpriv.report.charts import Axis, Guide, Series, chart
from fedpriv.report.words import percent
from fedpriv.results import Run
from fedpriv.scoring.intervals import TAIL
from fedpriv.scoring.membership import non_members_to_resolve, roc

CEILING = (
    "“95%” marks a confidence interval, for the model that was attacked. A ceiling is the most that any attack can "
    "expect under the attacking party's ε for the change that was tested. The verdict rests on the AUC."
)
_TPR = re.compile(r"(tpr_at_([\d.e-]+)pct_fpr)(_unresolved)?")
_RATES = "TPR is the share of true cases that it finds, while it wrongly flags the given share (FPR) of the others."
_POINTS, _MOST_CURVES = 60, 12


class Detection(Attack):
    TRUTH: ClassVar[str]  # the array that holds the coins
    OTHERS: ClassVar[str]  # the targets for which it is false
    KEYS: ClassVar[tuple[str, ...]] = ("auc", "auc_low", "accuracy", "advantage", "targets", "beats_baseline")
    METRICS: ClassVar[Mapping[str, Metric]] = {
        "auc": Metric("AUC", "{:.3f}".format, "AUC is how often it ranks a true case above a false one.", "chance"),
        "accuracy": Metric("Accuracy", percent, "Accuracy is the share of its guesses that were right.", "chance"),
        "advantage": Metric("Advantage", "{:.3f}".format, "Advantage is its guesses' TPR less their FPR.", "chance"),
    }
    GAINS: ClassVar[Mapping[str, Axis]] = {"auc": Axis("AUC above chance")}

    @classmethod
    def wrote(cls, run: Run, name: str) -> bool:
        return super().wrote(run, name) and {cls.TRUTH, "score", "client"} <= run.attack(name).keys()

    @property
    @abstractmethod
    def is_about_users(self) -> bool:
        """Whether a coin changes more than one record."""

    @cached_property
    def fprs(self) -> dict[str, float]:
        found = (_TPR.fullmatch(key) for scores in self.scores for key in scores)
        return dict(sorted({(each[1], float(each[2]) / 100) for each in found if each}, key=lambda pair: -pair[1]))

    @property
    def metrics(self) -> Mapping[str, Metric]:
        rates = {key: Metric(f"TPR at {100 * fpr:g}% FPR", percent, _RATES, "chance") for key, fpr in self.fprs.items()}
        return {**self.METRICS, **rates}

    def breaches(self, *metrics: str) -> int:
        """The repeats in which an interval, of these metrics or of any, lies wholly above its own ceiling."""
        keys = metrics or tuple(self.metrics)
        return sum(
            any(scores[f"{key}_low"] > scores[f"{key}_ceiling"] for key in keys if f"{key}_ceiling" in scores)
            for scores in self.scores
        )

    def may_be_luck(self, tries: int) -> bool:
        """Whether it won, but neither one repeat nor all together would at Bonferroni's level for so many tries."""
        if not self.wins or self.breaches() or tries < 2:
            return False
        bar = ndtri(TAIL / tries) / ndtri(TAIL)
        margins = [(scores["auc"] - 0.5) / max(scores["auc"] - scores["auc_low"], 1e-9) for scores in self.scores]
        return bool(max(*margins, sum(margins) / len(margins) ** 0.5) < bar)

    def ceiling(self, metric: str) -> str:
        """The highest over the repeats, as their epsilon is the worst."""
        return f"ceiling: {self.metrics[metric].text(max(self.values(f'{metric}_ceiling')))}"

    @property
    def limit(self) -> str:
        """Where its ceiling comes from, or why it has none."""
        privacy = self.arm.privacy
        if self.has("ceiling_epsilon"):
            return f"ceiling from ε = {epsilon_text(max(self.values('ceiling_epsilon')))}"
        if not self.arm.is_private:
            return "no ceiling: there is no DP"
        if privacy.placement == "central" and self.role == "server":
            return "no ceiling: central DP does not limit the server"
        if privacy.unit == "instance" and self.is_about_users:
            return "no ceiling: instance-level DP covers one record, not a client's data"
        return "no ceiling: no ε is proven against this party"

    def outcome(self) -> tuple[str, Tone]:
        if self.breaches():
            return self.in_repeats("above the DP ceiling", self.breaches()), "alarm"
        return super().outcome()

    def gist(self) -> str:
        return f"AUC {self.estimate('auc')}" + (f", {self.ceiling('auc')}" if self.has("auc_ceiling") else "")

    def figures(self) -> list[str]:
        ceiling = self.ceiling("auc") if self.has("auc_ceiling") else "no ceiling"
        return [f"{self.question}, by {self.party}", f"AUC {self.estimate('auc')}", f"chance: 0.5, {ceiling}"]

    def cell(self, metric: str) -> Cell:
        if self.has(f"{metric}_unresolved") and not self.has(metric):
            return Cell("too few targets", [f"it takes {non_members_to_resolve(self.fprs[metric]):,} {self.OTHERS}"])
        cell = super().cell(metric)
        if not self.has(f"{metric}_ceiling"):
            return cell
        tone: Tone = "alarm" if self.breaches(metric) else "plain"
        return replace(cell, details=[*cell.details, self.ceiling(metric)], tone=tone)


def breach_notes(found: Sequence[Detection]) -> Iterator[Note]:
    if some := [attack for attack in found if attack.breaches()]:
        text = (
            f"A whole interval of {', '.join(dict.fromkeys(attack.name for attack in some))} lies above what ε allows "
            "any attack. Do not rely on this ε until that is explained. An attack that is as good as DP allows does "
            "so by chance in one interval of 40, so repeat the run."
        )
        if any(0 in attack.values("randomized") for attack in some):
            text += " On a finished run, a shift between training and held-out records can also cause it."
        yield Note("An attack exceeded the DP ceiling.", text, arm_names(some), "alarm")


def roc_charts(found: Sequence[Detection]) -> Iterator[Chart]:
    """Curves share a panel only if they share a ceiling. An arm with several attacks has panels of its own."""

    def panel(attack: Detection) -> tuple[object, ...]:
        several = sum(other.arm is attack.arm and other.role == attack.role for other in found) > 1
        ceiling = attack.limit, attack.scores[0].get("auc_ceiling")
        return attack.question, attack.party, ceiling, several and attack.arm

    for some in grouped(found, panel).values():
        for at in range(0, len(some), _MOST_CURVES):
            yield _roc_chart(some[at : at + _MOST_CURVES])


def _roc_chart(some: Sequence[Detection]) -> Chart:
    first, one_arm = some[0], len(arm_names(some)) == 1
    series = [_curve(attack, attack.name if one_arm else f"{attack.arm.name}: {attack.name}") for attack in some]
    least = min(each.x[0] for each in series)
    guides = [Guide("chance", [least, 1], [least, 1])]
    if "ceiling_fpr" in first.arrays:
        fpr, tpr = (first.arrays[name].tolist() for name in ("ceiling_fpr", "ceiling_tpr"))
        guides.append(Guide("DP ceiling", fpr, tpr, is_limit=True))
    caption = (
        f"{first.limit[0].upper()}{first.limit[1:]}. Higher means that more leaked, and the left side shows what the "
        "attacker can be sure of. It rests on few targets, so a curve may stray there by chance."
    )
    caption += " Curves are of the first repeat." * any(len(attack.runs) > 1 for attack in some)
    title = f"ROC: {first.question}, by {first.party}" + f", in “{first.arm.name}”" * one_arm
    x = Axis("false positive rate", "log share", (least, 1.15))
    return chart(title, caption, x, Axis("true positive rate", "log share", (least / 2, 1.1)), series, guides=guides)


def _curve(attack: Detection, label: str) -> Series:
    """From one false positive on, since the sample says nothing of lower rates."""
    truth = attack.arrays[attack.TRUTH]
    fpr = np.geomspace(1 / (~truth).sum(), 1, _POINTS)
    tpr = np.interp(fpr + 1e-15, *roc(truth, attack.arrays["score"]))  # just past a vertical step, so at its top
    return Series(label, fpr.tolist(), tpr.tolist())
