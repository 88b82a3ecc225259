"""Guesses of which tokens are behind an update, beside the guess that their frequencies alone give."""

import numpy as np

from fedpriv.scoring.intervals import clustered_interval
from fedpriv.scoring.membership import Bools


def summarize(used: Bools, guess: Bools, blind: Bools) -> dict[str, float]:
    """Each has a row for each update, and a column for each token. An update counts as one piece of evidence."""
    update = np.indices(used.shape)[0]
    metrics = {"updates": float(len(used)), "tokens_used": float(used.sum(1).mean())}
    for name, among in (("token_accuracy", np.ones_like(used)), ("used_found", used), ("unused_cleared", ~used)):
        if among.any():
            right = (guess == used)[among].astype(float)
            low, high = clustered_interval(right, update[among], (0, 1))
            metrics |= {name: float(right.mean()), f"{name}_low": low, f"{name}_high": high}
            metrics[f"{name}_baseline"] = float((blind == used)[among].mean())
    gains = (guess == used).astype(float) - (blind == used)
    return metrics | {"beats_baseline": float(clustered_interval(gains.ravel(), update.ravel(), (-1, 1))[0] > 0)}
