"""Searches for the records that no row holds alone, or that noise hides: several starts, and the best fit wins."""

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.dense.posterior import Estimates, Fit, Posterior
from fedpriv.attacks.dense.rows import Found, Rows, with_one
from fedpriv.attacks.dense.sparsity import Span
from fedpriv.rng import Key

_WORK = 5e9  # multiplications to spend, roughly
_STEPS = 8  # from one start
_MOST_STARTS = 6


def unmix(rows: Rows, gradient: Tensor, known: Found, count: int, key: Key) -> tuple[Found, Found]:
    """Up to `count` records that `gradient` holds beside those `known`: the verified ones, and estimates.

    The surest estimates come first.
    """
    posterior = Posterior(rows, gradient, known, len(known) + count)
    span = Span.of(rows, gradient, posterior.records, key.child("span"))
    fixed = Estimates(known, gradient.new_zeros(len(known)), known.values)
    rest = gradient
    if len(known):
        rest = gradient - (torch.linalg.pinv(with_one(known.values)).T @ gradient.T).T @ with_one(known.values)
    cost = 3 * posterior.records * gradient.shape[1] * (len(gradient) + len(rows.passage.statistics.axes))
    entries = gradient.numel()
    audible = posterior.energy > posterior.noise * (entries + 2 * (2 * entries) ** 0.5)
    starts = min(max(int(_WORK / cost / _STEPS / 2), 2), _MOST_STARTS) if audible and posterior.few else 1
    steps = _STEPS if posterior.few else min(max(int(_WORK / cost), 1), _STEPS)
    enough = 1e-9 * posterior.energy + posterior.noise * (len(gradient) - count) * gradient.shape[1] * 1.02

    fits: list[Fit] = []
    verified = rows.nothing
    for number in range(starts):
        own = key.child("start", number)
        if number < 2:
            start = fixed + (_from_rows(posterior, rest, count) if number else _typical(posterior, rest, count, own))
        else:
            start = _partly_anew(posterior, min(fits, key=_misfit), own)
        fits.append(posterior.settle(start, steps))
        if span is not None:
            better, exact = _separated(span, fits[-1], len(known))
            verified = max(verified, exact, key=len)
            if len(verified) >= len(span.basis):
                break
            fits.append(posterior.settle(better, steps))
        if min(map(_misfit, fits)) <= enough:
            break
    best = min(fits, key=_misfit).estimates[len(known) :]
    return verified, best.found[best.doubt.argsort()]


def _misfit(fit: Fit) -> float:
    return fit.misfit


def _separated(span: Span, fit: Fit, known: int) -> tuple[Estimates, Found]:
    """The estimates with the strongest replaced by what the span makes of them, and those of these that are exact."""
    strength = fit.deltas.norm(dim=1)
    strength[:known] = torch.inf
    chosen = strength.topk(len(span.basis)).indices
    now = fit.estimates
    better, exact = span.separate(now.found.values[chosen])
    values, y = now.found.values.clone(), now.found.y.clone()
    moved = chosen >= known
    values[chosen[moved]], y[chosen[moved]] = better.values[moved], better.y[moved]
    return Estimates(Found(values, y), now.doubt / 3, now.blind), better[exact]


def _partly_anew(posterior: Posterior, fit: Fit, key: Key) -> Estimates:
    """Start some records again, the weakest most often, on what the others leave unexplained."""
    rng, known = key.generator(), len(posterior.known)
    strength = fit.deltas.norm(dim=1) * torch.from_numpy(rng.gamma(3, size=len(fit.deltas))).to(fit.deltas)
    strength[:known] = torch.inf
    count = int(rng.integers(max((len(strength) - known) // 2, 1))) + 1
    keep = strength.argsort()[count:].sort().values
    rest = posterior.gradient - fit.deltas[keep].T @ with_one(fit.estimates.found.values[keep])
    fresh = (
        _from_rows(posterior, rest, count) if rng.integers(2) else _typical(posterior, rest, count, key.child("new"))
    )
    return fit.estimates[keep] + fresh


def _typical(posterior: Posterior, gradient: Tensor, count: int, key: Key) -> Estimates:
    """Typical records, of each class as many as explain `gradient`."""
    passage, labels = posterior.rows.passage, posterior.rows.labels
    model = passage.statistics
    classes = torch.arange(len(model.means), device=gradient.device)
    if labels is not None and len(labels) == count:
        y = labels
    else:
        deltas, means = posterior.expected(model.means, classes, torch.ones_like(model.shares)), with_one(model.means)
        gram = (deltas @ deltas.T) * (means @ means.T)
        usual = posterior.scale * count * model.shares
        trust = posterior.noise / (posterior.scale * usual)  # in the usual amounts, which vary as Poisson counts do
        gram.diagonal().add_(0.02 * gram.diagonal().mean() + trust)
        amounts = torch.linalg.solve(gram, (deltas @ gradient * means).sum(1) + trust * usual).clamp(min=1e-200)
        amounts = amounts / amounts.sum()
        # The deltas of a large batch of the usual classes cancel, so the rows show little of its labels.
        amounts = amounts.lerp(model.shares, min(count / len(gradient), 1.0) if count > 4 * len(classes) else 0.0)
        seats = count * amounts[:, None] - torch.arange(count, device=gradient.device)
        y = seats.flatten().topk(count).indices // count
    blind = _centres(passage.auxiliary, passage.labels, y, model.means, key)
    return Estimates(Found(blind, y), torch.ones_like(blind[:, 0]), blind)


def _from_rows(posterior: Posterior, gradient: Tensor, count: int) -> Estimates:
    """The strongest rows that are unlike each other, each taken for one record."""
    model = posterior.rows.passage.statistics
    top = gradient[gradient.norm(dim=1).argsort(descending=True)[: 8 * count]]
    gram, picked = top @ top.T, []
    for _ in range(count):
        picked.append(int(gram.diagonal().argmax()))
        column = gram[picked[-1]].clone()
        gram -= column[:, None] * column / (column[picked[-1]].abs() + 1e-6 * posterior.noise)
    scales = top[picked] @ posterior.probe
    values = (top[picked, :-1] / scales[:, None]).nan_to_num(0, 0, 0)
    blur = float((posterior.noise / scales.square().clamp(min=posterior.noise)).median())
    values = values - blur * model.solve(values - model.centre, blur)
    doubt = torch.full_like(scales, 0.3)
    y = (posterior.expected(values, None, doubt) * (with_one(values) @ gradient.T)).sum(2).argmax(0)
    return Estimates(Found(values, y), doubt, model.means[y])


def _centres(auxiliary: Tensor, labels: Tensor, y: Tensor, means: Tensor, key: Key) -> Tensor:
    """A record for each label in `y`. Those of one class spread over its auxiliary records, by k-means."""
    centres = means[y]
    rng = key.generator()
    for label in y.unique():
        members, seats = auxiliary[labels == label], (y == label).nonzero()[:, 0]
        if len(seats) == 1 or not len(members):
            continue
        points = members[torch.from_numpy(rng.permutation(max(len(members), len(seats)))[: len(seats)] % len(members))]
        for _ in range(3):
            near = functional.one_hot(torch.cdist(members, points).argmin(1), len(seats)).to(members)
            points = (near.T @ members + (points + means[label]) / 2) / (near.sum(0)[:, None] + 1)
        centres[seats] = points
    return centres
