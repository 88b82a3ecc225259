"""A membership attack's scores against the truth, each beside chance and beside the ceiling that DP puts on it."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from fedpriv.rng import Key
from fedpriv.scoring.ceiling import Ceiling
from fedpriv.scoring.intervals import TAIL, Bools, Estimate, Floats, share_interval, share_of

FPRS = (0.01, 0.001)


def summarize(
    member: Bools, score: Floats, guess: Bools, ceiling: Ceiling | None = None, fprs: Sequence[float] = FPRS
) -> dict[str, float]:
    """The flat metrics. Membership is taken to be at even odds. A TPR that the sample cannot resolve is flagged."""
    _check(member, score)
    _check(member, guess)
    advantage = share_of(guess[member]).less(share_of(guess[~member]))  # TPR less FPR
    rows = {
        "auc": (auc(member, score), 0.5, ceiling.auc if ceiling else None),
        "accuracy": (share_of(guess == member), 0.5, ceiling.accuracy if ceiling else None),
        "advantage": (advantage, 0.0, ceiling.advantage if ceiling else None),
    }
    metrics = {}
    for fpr in fprs:
        if (~member).sum() >= non_members_to_resolve(fpr):
            rows[tpr_name(fpr)] = tpr_at(member, score, fpr), fpr, float(ceiling.tpr(fpr)) if ceiling else None
        else:
            metrics[f"{tpr_name(fpr)}_unresolved"] = 1.0
    for name, (estimate, chance, most) in rows.items():
        metrics |= estimate.metrics(name) | {f"{name}_baseline": chance}
        if most is not None:
            metrics[f"{name}_ceiling"] = most
    return metrics | {"targets": len(member), "beats_baseline": float(metrics["auc_low"] > 0.5)}


def tpr_name(fpr: float) -> str:
    """
    >>> tpr_name(0.001)
    'tpr_at_0.1pct_fpr'
    """
    return f"tpr_at_{100 * fpr:g}pct_fpr"


def non_members_to_resolve(fpr: float) -> int:
    """With fewer, even a threshold above every non-member is not shown to keep within this rate.

    >>> non_members_to_resolve(0.01), non_members_to_resolve(0.001)
    (368, 3688)
    """
    return math.ceil(math.log(TAIL) / math.log1p(-fpr))


def roc(member: Bools, score: Floats) -> tuple[Floats, Floats]:
    """FPR and TPR from (0, 0) to (1, 1), with a point for each distinct score."""
    _check(member, score)
    order = np.argsort(score)[::-1]
    ends = np.append(score[order][1:] != score[order][:-1], True)
    false, true = (np.append(0, np.cumsum(side[order])[ends]) for side in (~member, member))
    return false / false[-1], true / true[-1]


def auc(member: Bools, score: Floats) -> Estimate:
    """The interval is that of as many independent trials as have DeLong's variance, so it stays within 0 and 1."""
    _check(member, score)
    wins, losses = _placements(score[member], score[~member]), _placements(score[~member], score[member])
    area = float(wins.mean())
    variance = float(wins.var(ddof=1) / len(wins) + losses.var(ddof=1) / len(losses))
    trials = area * (1 - area) / variance if variance > 1e-18 else min(len(wins), len(losses))
    return Estimate(area, *share_interval(area, trials))


def tpr_at(member: Bools, score: Floats, fpr: float) -> Estimate:
    """Read off the ROC, with ties broken by a coin. The interval allows for not knowing the threshold either.

    The number of non-members above the true threshold is binomial. Each such number puts the threshold between two
    of them, and the interval is that of the resulting mixture of Clopper and Pearson's distributions.
    """
    value = float(np.interp(fpr + 1e-15, *roc(member, score)))  # just past a vertical step, so at its top
    coins = Key.from_seed(0).child("ties").generator().random(len(score))
    ranked = member[np.lexsort((coins, score))[::-1]]
    members, others = int(member.sum()), int((~member).sum())
    hits = np.concatenate([[0], np.cumsum(ranked)[~ranked], [members]])  # above each non-member
    chances = np.diff(special.bdtr(np.arange(others + 1), others, fpr), prepend=0)
    low = _mixture_quantile(chances, hits[:-1], members, TAIL)
    high = 1 - _mixture_quantile(chances, members - hits[1:], members, TAIL)
    return Estimate(value, min(low, value), max(high, value))


def _mixture_quantile(chances: Floats, hits: NDArray[np.int64], trials: int, level: float) -> float:
    at_zero, kept = chances[hits == 0].sum(), (hits > 0) & (chances > 1e-12)
    if at_zero >= level:
        return 0.0

    def excess(share: float) -> float:
        return float(at_zero + chances[kept] @ special.betainc(hits[kept], trials - hits[kept] + 1, share) - level)

    return float(scipy.optimize.brentq(excess, 0, 1))


def _placements(these: Floats, those: Floats) -> Floats:
    """The share of `those` below each of `these`. A tie counts half."""
    ordered = np.sort(those)
    return (ordered.searchsorted(these, "left") + ordered.searchsorted(these, "right")) / (2 * len(those))


def _check(member: Bools, answers: Floats | Bools) -> None:
    if member.dtype != bool or member.ndim != 1 or answers.shape != member.shape:
        raise ValueError(f"answers of shape {answers.shape} do not match the {member.dtype} truth of {member.shape}")
    if np.isnan(answers).any():
        raise ValueError(f"{np.isnan(answers).sum()} of the answers are NaN")
    if min(member.sum(), (~member).sum()) < 2:
        raise ValueError("scoring needs at least two members and two non-members")
