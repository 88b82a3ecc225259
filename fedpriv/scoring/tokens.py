"""Guesses of which tokens are behind an update, beside the guess that their frequencies alone give."""

import numpy as np

from fedpriv.scoring.intervals import Bools, mean_of


def summarize(used: Bools, guess: Bools, blind: Bools) -> dict[str, float]:
    """Each has a row for each update, and a column for each token. An update counts as one piece of evidence."""
    update = np.indices(used.shape)[0]
    metrics = {"updates": float(len(used)), "tokens_used": float(used.sum(1).mean())}
    for name, among in (("token_accuracy", np.ones_like(used)), ("used_found", used), ("unused_cleared", ~used)):
        if among.any():
            metrics |= mean_of((guess == used)[among].astype(float), update[among], (0, 1)).metrics(name)
            metrics[f"{name}_baseline"] = float((blind == used)[among].mean())
    gains = (guess == used).astype(float) - (blind == used)
    return metrics | {"beats_baseline": float(mean_of(gains.ravel(), update.ravel(), (-1, 1)).low > 0)}
