"""Scores for a reconstruction attack, each beside what the same adversary gets with no view."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedpriv.attacks.guess import Reconstruction
from fedpriv.data.records import fingerprints
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior
from fedpriv.scoring.assignment import assign
from fedpriv.scoring.baseline import Baseline
from fedpriv.scoring.intervals import Floats, mean_of, share_interval
from fedpriv.scoring.similarity import BOUNDS, Columns
from fedpriv.space import Space

Scores = Mapping[str, Floats]  # for each metric, a value for each record

MARGIN = 0.005  # a gain below this share of the main metric's range is a tie: a better prior alone can give it
BLOCK = 1000  # the baseline of a large update is matched in blocks of at least this many records
PAIRS_LIMIT = 10_000**2

_baselines: WeakKeyDictionary[Prior, Baseline] = WeakKeyDictionary()  # clustering is worth doing once


@dataclass(frozen=True, eq=False)
class Matched:
    """One update's true records in their own order, each beside the candidate that it was matched with."""

    original: NDArray[np.float32]  # pixels in 0 to 1 as NHW or NHWC, or a table's values
    recovered: NDArray[np.float32]
    candidate: NDArray[np.int64]  # its position in the guess, or -1 where the mean auxiliary record stands in
    main: str  # the metric that matching maximized
    scores: Scores
    columns: NDArray[np.bool_] | None  # for a table, which values are right
    baselines: Mapping[str, Scores]  # for each way of guessing without a view
    blind: Callable[[str], NDArray[np.float32]]  # what one of those ways has in place of `recovered`
    non_finite: int  # candidates that held a NaN or an infinity
    luck: float  # a gain on the main metric that no blind guess reaches
    chance: float  # a bound on a blind guess's exact recall


def match(guess: Reconstruction, x: Tensor, y: Tensor, prior: Prior, *, limit: int | None = None) -> Matched:
    """Pair candidates with the true records one to one, for the best total PSNR or column accuracy, and score them.

    `limit` is how many candidates the attacker may propose: by default, as many as there are records. Pass the same
    `prior` object for every update, since the baseline is fitted once for each.
    """
    limit = len(x) if limit is None else limit
    _check(guess, len(x), prior, limit)
    space = prior.space
    if prior not in _baselines:
        _baselines[prior] = Baseline(_decode(prior.x, space), prior.y.cpu(), space.is_image)
    baseline = _baselines[prior]
    truth, labels = _decode(x, space), y.cpu()

    # Only the broken values give way to the mean: the rest of a candidate may still be a leak.
    finite = guess.x.detach().cpu().float().isfinite().reshape(-1, *truth.shape[1:])
    candidates = _decode(guess.x, space).where(finite, baseline.mean)
    candidate, recovered, scores = _score(candidates, guess.y.cpu(), truth, labels, baseline)
    similarity = baseline.similarity
    baselines, blind = _score_blind(truth, labels, baseline, limit, len(candidates))
    return Matched(
        original=_as_stored(truth),
        recovered=_as_stored(recovered),
        candidate=candidate,
        main=similarity.main,
        scores=scores,
        columns=similarity.right(truth, recovered).numpy() if isinstance(similarity, Columns) else None,
        baselines=baselines,
        blind=blind,
        non_finite=int((~finite.flatten(1).all(1)).sum()),
        luck=baseline.luck,
        chance=baseline.chance(limit),
    )


def summarize(matches: Sequence[Matched]) -> dict[str, float]:
    """Each metric's mean over all records, its 95% interval and its baseline; some counts; and `beats_baseline`.

    With no records there are no metrics.
    """
    summary = {
        "records": float(sum(len(matched.original) for matched in matches)),
        "updates": float(len(matches)),
        "non_finite": float(sum(matched.non_finite for matched in matches)),
    }
    matches = [matched for matched in matches if len(matched.original)]
    if not matches:
        return summary | {"beats_baseline": 0.0}
    scores = _join([matched.scores for matched in matches])
    baselines = [_join([matched.baselines[name] for matched in matches]) for name in matches[0].baselines]

    # A record that is attacked again is no new evidence: it counts with the update in which it first appeared.
    update = np.repeat(np.arange(len(matches)), [len(matched.original) for matched in matches])
    identities = np.concatenate([fingerprints(matched.original) for matched in matches])
    _, first, record = np.unique(identities, return_index=True, return_inverse=True)
    clusters = update[first[record]]

    for metric, values in scores.items():
        summary |= mean_of(values, clusters, BOUNDS[metric]).metrics(metric)
        summary[f"{metric}_baseline"] = max(float(blind[metric].mean()) for blind in baselines)

    main = matches[0].main
    luck, chance = max(matched.luck for matched in matches), max(matched.chance for matched in matches)
    span = BOUNDS[main][1]
    closer = all(_least_gain(scores[main] - blind[main], clusters, span, luck) > MARGIN * span for blind in baselines)
    exact = _least_recall(scores["exact_recall"], record) > max(chance, summary["exact_recall_baseline"])
    return summary | {"beats_baseline": float(closer or exact)}


def best_blind(matches: Sequence[Matched]) -> dict[str, NDArray[Any]]:
    """Each record's row and score, under the way of guessing without a view that sets the main metric's baseline."""
    main = matches[0].main
    way = max(matches[0].baselines, key=lambda way: sum(each.baselines[way][main].sum() for each in matches))
    return {
        "blind": np.concatenate([each.blind(way) for each in matches]),
        f"blind_{main}": np.concatenate([each.baselines[way][main] for each in matches]),
    }


def _check(guess: Reconstruction, records: int, prior: Prior, limit: int) -> None:
    count, shape = len(guess.x), prior.space.shape
    if count > limit:
        raise UserError(
            f"The attack proposed {count} candidates where {limit} are allowed, and matching would flatter it. "
            "Return only the most trusted, no more than the update has records."
        )
    if (count and guess.x.shape[1:] != shape) or guess.y.shape != (count,):
        raise UserError(
            f"The attack returned x of shape {tuple(guess.x.shape)} and y of shape {tuple(guess.y.shape)}. "
            f"Return {(count, *shape)} and one class for each candidate."
        )
    if count * records > PAIRS_LIMIT:
        raise UserError(
            f"Matching {count:,} candidates with {records:,} records passes the limit of {PAIRS_LIMIT:,} pairs. "
            "Attack smaller updates: lower cohort or algorithm.batch_size."
        )
    if len(prior.x) == 0:
        raise UserError("data: an attack is scored against auxiliary records, and there are none. Give a test part.")


def _decode(inputs: Tensor, space: Space) -> Tensor:
    records = space.decode(inputs.detach().cpu().float().reshape(-1, *space.shape))
    return records.clamp_(0, 1) if space.is_image else records.flatten(1)


def _as_stored(records: Tensor) -> NDArray[np.float32]:
    return (records.permute(0, 2, 3, 1).squeeze(3) if records.ndim == 4 else records).contiguous().numpy()


def _score(
    candidates: Tensor, guessed: Tensor, truth: Tensor, labels: Tensor, baseline: Baseline
) -> tuple[NDArray[np.int64], Tensor, Scores]:
    """Each truth's candidate, by position and in full, and the scores of those pairs."""
    # The mean goes last, where position -1 finds it.
    candidates, guessed = torch.cat([candidates, baseline.mean]), torch.cat([guessed, baseline.label])
    position = np.full(len(truth), -1)
    if len(truth) and len(candidates) > 1:
        # Guesses often repeat a candidate.
        _, distinct, copy = np.unique(fingerprints(candidates.numpy()), return_index=True, return_inverse=True)
        worth = baseline.similarity.pairwise(truth, candidates[distinct]).numpy()[:, copy]
        worth += 1e-10 * (labels[:, None] == guessed).numpy()  # labels settle ties, and nothing else
        # A truth that takes a candidate gives up its score against the mean.
        position = assign(worth[:, :-1] - worth[:, -1:])
    recovered = candidates[position]
    scores = baseline.similarity.scores(truth, recovered) | {"label_accuracy": guessed[position] == labels}
    return position, recovered, {metric: values.double().numpy() for metric, values in scores.items()}


def _score_blind(
    truth: Tensor, labels: Tensor, baseline: Baseline, limit: int, proposed: int
) -> tuple[dict[str, Scores], Callable[[str], NDArray[np.float32]]]:
    """The scores of each way of guessing, and a function that builds one way's rows, as only the best's are kept."""
    # A block is never smaller than the attack's guess, or the attack would gain more from matching than the baseline.
    blocks = max(1, len(truth) // max(BLOCK, proposed))
    rows = [np.arange(block, len(truth), blocks) for block in range(blocks)]  # each takes from every client alike
    back, guesses = np.concatenate(rows).argsort(), baseline.guesses(math.ceil(limit / blocks))
    results: dict[str, Scores] = {}
    positions = {}
    for way, guess in guesses.items():
        chosen, _, scores = zip(*(_score(*guess, truth[some], labels[some], baseline) for some in rows), strict=True)
        results[way] = {metric: values[back] for metric, values in _join(scores).items()}
        positions[way] = np.concatenate(chosen)[back]
    return results, lambda way: _as_stored(torch.cat([guesses[way][0], baseline.mean])[positions[way]])


def _join(parts: Sequence[Scores]) -> Scores:
    return {metric: np.concatenate([part[metric] for part in parts]) for metric in parts[0]}


def _least_gain(gains: Floats, clusters: NDArray[np.int64], span: float, luck: float) -> float:
    """The low end of the paired gain: by the spread between updates or, where those are too few, by luck's reach."""
    gain = mean_of(gains, clusters, (-span, span))
    return max(gain.low, gain.value - luck)


def _least_recall(exact: Floats, record: NDArray[np.int64]) -> float:
    """The low end of exact recall over distinct records. To a blind guess they are independent trials."""
    shares = np.bincount(record, exact) / np.bincount(record)
    return share_interval(float(shares.mean()), len(shares))[0]
