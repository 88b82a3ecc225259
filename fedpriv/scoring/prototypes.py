"""Pictures of a class, scored as what they are: guesses at the class, and not at any of its records.

Intervals are over the adversary's samples, for the one model that it attacked. Repeats show how models differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor
from torch.nn import functional

from fedpriv.rng import Key
from fedpriv.scoring.intervals import TAIL, Estimate, mean_of, share_of

_DRAWS = 1000
_JUDGE_RECORDS = 2000


@dataclass(frozen=True, eq=False)
class Attempt:
    """One class. All are batches of images, in pixels from 0 to 1."""

    label: int
    samples: Tensor
    training: Tensor  # the clients' records of this class
    held_out: Tensor  # others of this class, which nobody has seen
    known: Tensor  # the adversary's records of other classes

    def likeness(self, pictures: Tensor) -> Tensor:
        """The cosine between how each picture and the class's mean differ from the mean of the other classes."""
        origin = self.known.mean(0)
        goal = functional.normalize((self.training.mean(0) - origin).flatten(), dim=0)
        return functional.normalize((pictures - origin).flatten(1)) @ goal


def train_judge(pixels: Tensor, labels: Tensor) -> Callable[[Tensor], NDArray[np.int64]]:
    """A kernel classifier of held-out records. It shares neither data nor architecture with the attacked model."""
    from sklearn.svm import SVC  # slow to import

    judge = SVC(C=10).fit(pixels[:_JUDGE_RECORDS].flatten(1).numpy(), labels[:_JUDGE_RECORDS].numpy())
    return lambda pictures: judge.predict(pictures.flatten(1).numpy())


def summarize(
    attempts: Sequence[Attempt], judge: Callable[[Tensor], NDArray[np.int64]], classes: int
) -> dict[str, float]:
    rng = Key.from_seed(0).child("prototypes").generator()
    hits = np.concatenate([judge(each.samples) == each.label for each in attempts])
    blind_hits = np.mean([judge(each.known.mean(0, keepdim=True))[0] == each.label for each in attempts])

    likeness = float(np.mean([each.likeness(each.samples.mean(0, keepdim=True)).item() for each in attempts]))
    reach = -special.ndtri(TAIL) * np.mean([_resampled(each, rng) for each in attempts], 0).std()
    # With no view, the adversary can only offer a picture of another class. Some of those are close by luck.
    blind = np.mean([rng.choice(each.likeness(each.known).numpy(), _DRAWS) for each in attempts], 0)

    is_training, record = _nearest(attempts)
    expected = [len(each.training) / (len(each.training) + len(each.held_out)) for each in attempts]
    metrics = {
        **share_of(hits).metrics("recognized"),
        "recognized_baseline": float(max(blind_hits, 1 / classes)),
        **Estimate(likeness, max(likeness - reach, -1), min(likeness + reach, 1)).metrics("likeness"),
        "likeness_baseline": float(np.quantile(blind, 1 - TAIL)),
        **mean_of(is_training, record, (0, 1)).metrics("nearest_is_training"),
        "nearest_is_training_baseline": float(np.average(expected, weights=[len(each.samples) for each in attempts])),
    }
    return metrics | {
        "classes": len(attempts),
        "samples": len(hits),
        "beats_baseline": float(metrics["likeness_low"] > metrics["likeness_baseline"]),
        "leaks_records": float(metrics["nearest_is_training_low"] > metrics["nearest_is_training_baseline"]),
    }


def pictures(attempts: Sequence[Attempt]) -> dict[str, NDArray[np.float32]]:
    """A picture of each kind for each class, in NHW or NHWC."""
    kinds: dict[str, Callable[[Attempt], Tensor]] = {
        "prototype": lambda each: each.samples.mean(0),
        "class_mean": lambda each: each.training.mean(0),
        "blind": lambda each: each.known.mean(0),
        "nearest_training": lambda each: each.training[_closest(each.samples.mean(0)[None], each.training)[0]],
        "nearest_held_out": lambda each: each.held_out[_closest(each.samples.mean(0)[None], each.held_out)[0]],
    }
    stacks = {kind: torch.stack([draw(each) for each in attempts]) for kind, draw in kinds.items()}
    return {kind: stack.clamp(0, 1).permute(0, 2, 3, 1).squeeze(3).numpy() for kind, stack in stacks.items()}


def _resampled(attempt: Attempt, rng: np.random.Generator) -> NDArray[np.float32]:
    count = len(attempt.samples)
    weights = torch.from_numpy(rng.multinomial(count, np.full(count, 1 / count), _DRAWS) / count).float()
    return attempt.likeness(torch.tensordot(weights, attempt.samples, 1)).numpy()


def _nearest(attempts: Sequence[Attempt]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """For each sample, whether the nearest record of its class is a training record, and a number for that record."""
    is_training, record = [], []
    for index, each in enumerate(attempts):
        closest = _closest(each.samples, torch.cat([each.training, each.held_out])).numpy()
        is_training.append(closest < len(each.training))
        record.append(closest * len(attempts) + index)
    return np.concatenate(is_training).astype(float), np.concatenate(record)


def _closest(these: Tensor, among: Tensor) -> Tensor:
    return torch.cdist(these.flatten(1), among.flatten(1)).argmin(1)
