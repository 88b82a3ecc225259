"""Exact records from rows that hold only one, and peeling: taking a record's gradient out frees further rows.

Peeling follows Shariati and Alambardar Meybodi, "Cascading Gradient Inversion via LT-Code Inspired Peeling".
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.dense.rows import Found, Rows, with_one
from fedpriv.attacks.guess import most_records

_AGREE = 1e-3  # relative, between a delta computed here and the client's own in float32


@dataclass(frozen=True)
class Isolated:
    """Verified records. The gradients of those `peeled` are gone from the `residual` rows; the others' are not."""

    found: Found
    peeled: Tensor
    residual: Tensor


def ratios(rows: Tensor) -> Tensor:
    """Each row's weights over its bias: the record, if the row holds just one."""
    return (rows[:, :-1] / rows[:, -1:]).nan_to_num(0, 0, 0)


def on_grid(values: Tensor, passage: Passage) -> Tensor:
    """Which of these are 8-bit images. A blend of several is spread evenly between the levels."""
    miss = passage.off_grid(values)
    between = (miss > 0.25).double().mean(1)
    return (miss.amax(1) < 0.45) & (between < 0.02)


def same(a: Tensor, b: Tensor, passage: Passage) -> Tensor:
    """For each pair, whether they are one record."""
    if passage.quantised:
        return torch.cdist(a, b) < 0.5 * passage.grid[1].min()
    return torch.cdist(a, b).le(2e-5 * with_one(a).norm(dim=1, keepdim=True))


def first_of_each(twins: Tensor) -> Tensor:
    """Given which candidates are the same, those that repeat no earlier one."""
    return ~twins.tril(-1).any(1)


def label(rows: Rows, gradient: Tensor, values: Tensor) -> Tensor:
    """Labels for records of `gradient`. A regression gives roughly their whole deltas, which say more than a row."""
    return rows.best_labels(values, torch.linalg.pinv(with_one(values)).T @ gradient.T)


def isolate(rows: Rows, *, peel: bool) -> Isolated:
    passage, residual = rows.passage, rows.gradient.clone()
    found, peeled = rows.nothing, torch.zeros(0, dtype=torch.bool, device=residual.device)
    size = residual.norm(dim=1)
    scale = _known_scale(rows)
    while len(found) < most_records(rows.recipe) or (peel and not peeled.all()):
        at = ((residual.norm(dim=1) > 1e-4 * size) & (residual[:, -1] != 0)).nonzero()[:, 0]
        values = ratios(residual[at])
        if passage.quantised:
            exact = on_grid(values, passage)
            at, values = at[exact], passage.rounded(values[exact])
        if not len(at):
            break
        twins = same(values, values, passage)
        first = first_of_each(twins)
        values, shown = values[first], twins[first] * residual[at, -1]
        deltas = rows.deltas(values)
        y, scales, sure = _explain(deltas[:, :, at], shown, scale)
        if not passage.quantised and len(deltas) == 2:
            # With two classes all records' deltas may be parallel, and then a blend agrees across rows too.
            sure &= (scales / (scale or torch.nan) - 1).abs() < _AGREE / 10
        if scale is None and rows.recipe.record_clip is None and sure.any():
            scale = float(scales[sure].median())
        verified = sure | passage.quantised
        known = same(values, found.values, passage)
        new = verified & ~known.any(1)
        take = sure & ~(known & peeled).any(1)
        again, which = (known & take[:, None]).nonzero().T
        found.y[which], peeled[which] = y[again], True
        found, peeled = found + Found(values, y)[new], torch.cat([peeled, take[new]])
        residual -= (deltas[y, torch.arange(len(y))] * scales[:, None])[take].T @ with_one(values[take])
        if not (peel and take.any()):
            break
    if not peeled.all():
        found.y[~peeled] = label(rows, residual, found.values[~peeled])
    return Isolated(found, peeled, residual)


def repeated(rows: Rows, gradient: Tensor) -> Found:
    """Ratios that several rows share, the commonest first. They are likely records, but a blend can repeat too."""
    values = ratios(gradient[gradient.norm(dim=1) > 1e-4 * rows.gradient.norm(dim=1)])
    values = values[_is_one_hot(values, rows.passage)]
    twins = same(values, values, rows.passage)
    keep = first_of_each(twins) & (twins.sum(1) > 1)
    values = values[keep][twins.sum(1)[keep].argsort(descending=True, stable=True)]
    return Found(values, label(rows, gradient, values)) if len(values) else rows.nothing


def _is_one_hot(values: Tensor, passage: Passage) -> Tensor:
    """Whether each has a 0 or a 1 for every category of a table, as a blend of records seldom does."""
    features = [at for column in passage.prior.space.columns if column.categories for at in column.features]
    marks = values[:, features if passage.lossless else []]
    return (torch.minimum(marks.abs(), (marks - 1).abs()) < _AGREE).all(1)


def _known_scale(rows: Rows) -> float | None:
    """The factor on every record's gradient, unless clipping or several steps have changed it."""
    recipe = rows.recipe
    plain = recipe.steps == 1 and recipe.record_clip is None and recipe.update_clip is None
    return recipe.lr / recipe.batch_size if plain else None


def _explain(deltas: Tensor, shown: Tensor, scale: float | None) -> tuple[Tensor, Tensor, Tensor]:
    """For each record: the label and the scale that best give the biases `shown`, and whether they leave no doubt.

    Two rows fix both. One row can be explained by any label at some scale, so there the scale must be known.
    """
    deltas = deltas * (shown != 0)
    scales = ((deltas * shown).sum(2) / deltas.square().sum(2)).nan_to_num(0, 0, 0).clamp(min=0)
    misfit = (deltas * scales[..., None] - shown).norm(dim=2) / shown.norm(dim=1)
    if scale is not None:
        off = (scales / scale - 1).abs()
        misfit = torch.where((shown != 0).sum(1) > 1, misfit + _AGREE / 2 * off.clamp(max=1), off)
    best, y = misfit.min(0)
    sure = (best < _AGREE) & (((shown != 0).sum(1) > 1) | (scale is not None))
    return y, scales.gather(0, y[None])[0], sure
