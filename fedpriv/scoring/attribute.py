"""Guesses of a hidden column against the truth, beside imputation and beside the same guesses about non-members."""

import numpy as np
from numpy.typing import NDArray

from fedpriv.scoring.intervals import Bools, Estimate, Floats, mean_of, share_of
from fedpriv.scoring.membership import auc


def summarize(member: Bools, truth: NDArray[np.int64], beliefs: Floats, imputed: Floats) -> dict[str, float]:
    """`beliefs` and `imputed` have a row for each record, with a column for each answer."""
    right, blind = beliefs.argmax(1) == truth, imputed.argmax(1) == truth
    gain, others_gain = _gain(right[member], blind[member]), _gain(right[~member], blind[~member])
    rows = {
        "accuracy": share_of(right[member]),
        "gain": gain,
        "non_member_accuracy": share_of(right[~member]),
        "non_member_gain": others_gain,
        "member_gap": gain.less(others_gain),
    }
    metrics = {
        "accuracy_baseline": float(blind[member].mean()),
        "non_member_accuracy_baseline": float(blind[~member].mean()),
    }
    # Where one value is rare, accuracy barely moves however well its holders are ranked.
    second = truth[member] == 1
    if beliefs.shape[1] == 2 and 2 <= second.sum() <= len(second) - 2:
        rows["column_auc"] = auc(second, beliefs[member, 1] - beliefs[member, 0])
        metrics["column_auc_baseline"] = auc(second, imputed[member, 1] - imputed[member, 0]).value
    for name, estimate in rows.items():
        metrics |= estimate.metrics(name)
    return metrics | {
        "targets": int(member.sum()),
        "non_members": int((~member).sum()),
        "beats_baseline": float(metrics["gain_low"] > 0),
        "leaks_records": float(metrics["member_gap_low"] > 0),
    }


def _gain(right: Bools, blind: Bools) -> Estimate:
    return mean_of(right.astype(float) - blind, np.arange(len(right)), (-1, 1))
