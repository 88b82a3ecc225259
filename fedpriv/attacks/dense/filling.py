"""Fills in the first dense layer's share of a selective upload, so that it can be read like a whole one.

That share is the sum over records of `outer(deltas, record)`, so it has low rank. This seeks the most probable such
sum that keeps within the upload's limits, with the records drawn from a Gaussian model of the auxiliary ones.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.anatomy import Anatomy
from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.limits import Limits, noise_when_sent
from fedpriv.engine.layout import Layout
from fedpriv.federation.views import SeenUpdate
from fedpriv.rng import Key

_MOST_RANK = 32
_LENGTH_SPREAD = 0.25  # relative
_STEPS, _RATE = 200, 0.15
_CLOSEST = 0.03  # relative: no fit is trusted to be better than this


def filled(seen: SeenUpdate, anatomy: Anatomy, passage: Passage, key: Key) -> tuple[Tensor, Tensor]:
    """The gradients of the layer's weight and bias. A neuron of which nothing was sent keeps its zeros."""
    layout, update = Layout.of(passage.model), seen.update.nan_to_num(0, 0, 0)
    weight, bias = (part.clone() for part in anatomy.layer(layout, update))
    if (limits := Limits.of(update, seen.recipe)) is None:
        return weight, bias

    def rows_of(flat: Tensor) -> Tensor:
        weight, bias = anatomy.layer(layout, flat)
        return torch.cat([weight[:, passage.columns], bias[:, None]], 1)

    live = rows_of(update).any(1).nonzero()[:, 0]
    sent, low, high = (rows_of(flat)[live] for flat in (update, limits.low, limits.high))
    if (low < high).any():
        rank, noise = min(seen.recipe.records, _MOST_RANK), noise_when_sent(seen.recipe)
        unit = float(sent[sent != 0].double().square().mean().sqrt())
        fit = unit * _fit(low / unit, high / unit, int(sent.count_nonzero()), noise / unit, rank, passage, key)
        whole = fit.clamp(low, high)
        weight[live[:, None], passage.columns], bias[live] = whole[:, :-1], whole[:, -1]
    return weight, bias


@torch.enable_grad()
def _fit(low: Tensor, high: Tensor, measurements: int, noise: float, rank: int, passage: Passage, key: Key) -> Tensor:
    """The values that were sent have a mean square of 1."""
    model = passage.statistics
    between = (model.means - model.centre) * model.shares.sqrt()[:, None]
    spread = torch.cat([between, model.axes * (model.variances - model.floor).sqrt()[:, None]]).to(low)
    centre, gain, offset = model.centre.to(low), passage.gain.to(low), passage.offset.to(low)
    length = float((passage.auxiliary[:, passage.holds] * gain + offset).square().sum(1).mean().sqrt())
    size = (len(gain) / rank) ** 0.5 / length
    shapes = (rank, len(spread)), (rank, len(centre)), (rank, len(low)), (rank, 1)
    unknowns = [
        (0.1 * key.child("start", at).normal(*shape)).to(low).requires_grad_() for at, shape in enumerate(shapes)
    ]
    along, across, deltas, shortness = unknowns
    optimizer = torch.optim.Adam(unknowns, betas=(0.9, 0.9), fused=True)
    # The most probable point hugs a withheld value's limits, and its mean lies well inside them. So it is drawn in
    # as if it were uniform there; less for many records, where the pulls of all rows would add up to too much.
    inward = torch.where((low < 0) & (high > 0), 3 / rank**1.5 / high**2, 0.0)
    for step in range(_STEPS):
        values = centre + along @ spread + across * model.floor**0.5
        # With the bias withheld, a dim record and large deltas would fit as well, and the prior would choose those.
        # So a record keeps the usual length, and the bias's 1 changes in its place.
        inputs = length * functional.normalize(values[:, passage.holds] * gain + offset)
        rows: Tensor = size * deltas.T @ torch.cat([inputs, (_LENGTH_SPREAD * shortness).exp()], 1)
        gap = rows.detach() - rows.detach().clamp(low, high)
        # What is still unexplained counts as noise, so the prior leads at first and then gives way.
        variance = max(float(gap.square().sum()) / measurements, noise**2, _CLOSEST**2)
        for unknown in unknowns:
            unknown.grad = unknown.detach().clone()
        rows.backward(gap / variance + rows.detach() * inward)
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / _STEPS)) ** 2
        optimizer.step()
    return rows.detach()
