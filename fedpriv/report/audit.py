"""The claimed epsilon beside the measured one."""

import math
from collections.abc import Iterator, Sequence

from fedpriv.privacy.guarantee import epsilon_text
from fedpriv.report.arms import Arm, names
from fedpriv.report.blocks import Cell, Chart, Note, Section, Table, Tone
from fedpriv.report.charts import Axis, Dots, Guide, Series, chart, row_chart
from fedpriv.report.words import count, percent
from fedpriv.results.audit import Audit

_WEAK_SHARE = 0.5  # of the claim; an audit that measures less would miss half of the noise
_WEAK_REACH = 0.8
_MOST_CHARTS = 2  # the rejected come first
_ADVERSARIES = {"server": "the server", "clients": "another client", "public": "the public"}
_INTRO = (
    "The run was repeated with canaries: crafted users or records that a secret coin puts in or leaves out, or under "
    "replace-one turns to one side or the other. The better a party guesses the coins from its own view, the larger ε "
    "must be. An audit can refute a claim, and never prove one."
)
_CAPTION = (
    "Each figure holds at 95% confidence on its own. The first bound is Steinke et al.'s. The Gaussian figure is Nasr "
    "et al.'s: a bound if the trade-off curve is Gaussian and the trials are independent, and otherwise an estimate "
    "that may exceed a true claim. Neither decides. The verdict is one test of the claimed curve, which rejects a "
    "true claim at most 1 time in 20."
)


def lower_text(epsilon: float) -> str:
    """Rounded down, so that what is shown still holds.

    >>> lower_text(0.999)
    '0.99'
    """
    return f"{math.floor(100 * epsilon) / 100:,.2f}"


def verdict(audit: Audit) -> tuple[str, Tone]:
    if audit.epsilon_claimed is None:
        return "no claim to test", "plain"
    if audit.rejected:
        return "rejected", "alarm"
    return ("not rejected, but the audit is weak", "caution") if weaknesses(audit) else ("not rejected", "plain")


def weaknesses(audit: Audit) -> list[str]:
    """Why passing says little."""
    found = []
    if audit.reach < _WEAK_REACH:
        found.append(f"this model admits only canaries that reach {percent(audit.reach)} of the sensitivity")
    if max(audit.epsilon_lower, audit.epsilon_gaussian) < _WEAK_SHARE * (audit.epsilon_claimed or 0):
        found.append(f"{count(audit.trials, 'trial')} measured under half of the claim")
    elif audit.epsilon_claimed is not None and audit.points and audit.points[0].true == 1:
        found.append("canaries were told apart almost perfectly, but the trials are too few to refute so large an ε")
    return found


def audits_of(arms: Sequence[Arm]) -> list[tuple[Arm, str, Audit]]:
    """Each repeat's, with a label. They are never averaged."""
    return [
        (arm, arm.name + f", repeat {run.repeat}" * (len(arm.runs) > 1), run.summary.audit)
        for arm in arms
        for run in arm.runs
        if run.summary.audit is not None
    ]


def section(arms: Sequence[Arm]) -> Section | None:
    if not (found := audits_of(arms)):
        return None
    table = Table(
        ["Arm", "Against", "Claimed ε", "ε is at least, assuming nothing", "ε if Gaussian", "Trials", "The claim is"],
        [_row(label, audit) for _, label, audit in found],
        _CAPTION,
    )
    urgent = sorted(found, key=lambda each: not each[2].rejected)[:_MOST_CHARTS]
    charts = [_chart(label, audit) for _, label, audit in urgent if audit.points]
    return Section("The audit", _INTRO, [table, _claims(found), *charts], list(_findings(found)), list(_banners(found)))


def _row(label: str, audit: Audit) -> list[Cell]:
    word, tone = verdict(audit)
    claimed = [f"δ {audit.delta:.3g}", *["from audit.claim"] * (audit.claimed_by == "user")]
    return [
        Cell(label),
        Cell(_ADVERSARIES[audit.adversary], [f"{audit.unit} level, {audit.relation}"]),
        Cell(epsilon_text(audit.epsilon_claimed), claimed),
        Cell(lower_text(audit.epsilon_lower), [f"{audit.right:,} of {audit.guesses:,} guesses right"]),
        Cell(lower_text(audit.epsilon_gaussian), ["a lower bound" if audit.gaussian_is_bound else "only an estimate"]),
        Cell(f"{audit.trials:,}", [f"in {count(audit.runs, 'run')}", f"canaries: {audit.probe}"]),
        Cell(word, [] if audit.rejected else weaknesses(audit), tone),
    ]


def _claims(found: Sequence[tuple[Arm, str, Audit]]) -> Chart:
    audits = [audit for *_, audit in found]
    claimed = [math.nan if audit.epsilon_claimed is None else audit.epsilon_claimed for audit in audits]
    dots = [
        Dots("claimed: ε is at most", claimed),
        Dots("measured, if Gaussian", [audit.epsilon_gaussian for audit in audits]),
        Dots("measured: ε is at least", [audit.epsilon_lower for audit in audits]),
    ]
    most = max(value for each in dots for value in each.values if math.isfinite(value))
    caption = "A measurement far below the claim shows a weak audit or a loose claim, and never more privacy."
    rows = [f"{label}: {verdict(audit)[0].partition(',')[0]}" for _, label, audit in found]
    return row_chart(
        "Claimed beside audited epsilon", caption, Axis("epsilon", limits=(0, 1.05 * most or 1)), rows, dots
    )


def _chart(label: str, audit: Audit) -> Chart:
    false = [point.false for point in audit.points]
    limit = Guide("the most that the claim allows", false, [point.allowed for point in audit.points], is_limit=True)
    return chart(
        f"{label}: guesses at the coins",
        "A point may pass the limit by chance, most of all on the left.",
        Axis("false positives", "share", (0, 1.03)),
        Axis("true positives", "share", (0, 1.02)),
        [Series("measured", false, [point.true for point in audit.points])],
        guides=[Guide("chance", [0, 1], [0, 1]), *[limit] * (audit.epsilon_claimed is not None)],
    )


def _banners(found: Sequence[tuple[Arm, str, Audit]]) -> Iterator[Note]:
    if some := [arm for arm, _, audit in found if audit.rejected]:
        text = "Canaries were told apart better than the claim allows, at 95% confidence. Do not rely on that ε."
        if len(found) > 1:
            text += f" This page holds {len(found)} audits, each of which may reject a true claim up to 1 time in 20."
        yield Note("The audit rejects the claimed ε.", text, names(some), "alarm")


def _findings(found: Sequence[tuple[Arm, str, Audit]]) -> Iterator[Note]:
    passed = [(arm, audit) for arm, _, audit in found if audit.epsilon_claimed is not None and not audit.rejected]
    if some := [arm for arm, audit in passed if weaknesses(audit)]:
        text = "It could have missed a serious fault: the audit's table says why. More audit.trials may help."
        yield Note("The audit is weak.", text, names(some), "caution")
    if some := [arm for arm, audit in passed if not weaknesses(audit)]:
        text = "The canaries showed no more than the claim allows. That is evidence, and no proof."
        yield Note("The audit did not reject the claimed ε.", text, names(some))
