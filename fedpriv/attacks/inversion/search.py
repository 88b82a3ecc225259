"""The default search: the most probable records, through a smoothed network that sharpens as they come into focus."""

from collections.abc import Sequence
from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from fedpriv.attacks.adaptation import Form
from fedpriv.attacks.inversion.geometry import Geometry
from fedpriv.attacks.inversion.misfit import Misfit
from fedpriv.attacks.inversion.network import Network
from fedpriv.attacks.inversion.records import RecordModel
from fedpriv.attacks.inversion.target import Target
from fedpriv.rng import Key

# At the first step and at the last.
_WIDTHS = (0.55, 0.085)  # of the smoothing
_ERRORS = (1.0, 0.04)  # that the misfit expects
# Adam's step sizes.
_CODE_RATE, _SLOPE_RATE, _SIZE_RATE, _MASK_RATE = 0.15, 0.01, 0.02, 0.05


@dataclass(frozen=True)
class Attempt:
    """One restart on one update."""

    target: Target
    geometry: Geometry
    labels: Tensor  # one for each candidate
    slopes: Tensor  # a first guess at the slope of each candidate's loss in its logits
    key: Key


@dataclass(frozen=True)
class Outcome:
    """For each attempt: its candidates, their labels, and a loss by which restarts on one update compare."""

    x: Tensor
    y: Tensor
    loss: Tensor


def forms_of(attempts: Sequence[Attempt]) -> list[Form]:
    """One for each, or none at all."""
    return [attempt.target.form for attempt in attempts if attempt.target.form]


def search(network: Network, records: RecordModel, attempts: Sequence[Attempt], steps: int) -> Outcome:
    labels = torch.stack([attempt.labels for attempt in attempts])
    weights = torch.stack([attempt.target.weights for attempt in attempts])
    spreads = [torch.stack(site) for site in zip(*(attempt.geometry.spreads for attempt in attempts), strict=True)]
    centers = records.means[labels]
    code = 0.1 * torch.stack([attempt.key.normal(*centers.shape[1:]) for attempt in attempts]).to(centers)

    # The slope of each record's loss in its logits is an unknown of its own. On a trained network it is far too
    # sensitive to the record to be computed from a rough guess, and clipping rescales it anyway.
    slopes = torch.stack([attempt.slopes for attempt in attempts])
    scale = (1 / (slopes.double().square().sum(2).mean(1).sqrt() + 1e-30)).to(slopes)
    slopes, sizes = slopes * scale[:, None, None], torch.zeros_like(slopes[..., :1])
    # So is each dropout mask (Scheliga et al. 2023), which starts at its mean.
    masks = [code.new_ones(*labels.shape, *site.shape[1:]) for site in network.dropouts]
    misfits, is_balanced = _misfits(network, attempts, scale), attempts[0].geometry.classifier.is_balanced

    forms = forms_of(attempts)
    unknowns = [unknown.requires_grad_() for unknown in (code, slopes, sizes, *masks)]
    rates = [_CODE_RATE, _SLOPE_RATE, _SIZE_RATE, *[_MASK_RATE] * len(masks)]
    if len(network.blocks) == 1 or forms:
        # With no other layer to tie them down, or behind a lossy defense, free slopes let any mixture of records fit.
        rates[1:3] = 0.0, 0.0
    optimizer = torch.optim.Adam([{"params": [unknown]} for unknown in unknowns], betas=(0.9, 0.99), fused=True)
    average = centers.clone()
    for step in range(steps):
        progress = step / steps
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(1, (step + 1) / 10, 2 * (1 - progress))
        if step % max(1, steps // 50) == 0:
            widths = [spread * _between(*_WIDTHS, progress) for spread in spreads]
            for misfit in misfits:
                misfit.expect(_between(*_ERRORS, progress))
        x = centers + records.offset(code)
        errors = (slopes - slopes.mean(2, keepdim=True) if is_balanced else slopes) * sizes.exp() / labels.shape[1]
        run = network.run(weights, x, errors.expand_as, widths, masks)
        loss = records.penalty(code, x, progress)
        sent = network.through(forms, run.gradients, scale) if forms else run.gradients
        for misfit, gradient in zip(misfits, sent, strict=True):
            loss = loss + misfit(gradient)
        for mask, site in zip(masks, network.dropouts, strict=True):
            loss = loss + (mask - 1).square().flatten(1).sum(1) * (1 / site.rate - 1) / 2
        optimizer.zero_grad()
        loss.sum().backward(inputs=unknowns)
        optimizer.step()
        with torch.no_grad():
            average.lerp_(x, min(1, 10 / (step + 1)))  # over about the last tenth of the steps
            for mask, site in zip(masks, network.dropouts, strict=True):
                mask.clamp_(0, 1 / (1 - site.rate))
    y = torch.stack([_labels(attempt, own) for attempt, own in zip(attempts, slopes.detach(), strict=True)])
    return Outcome(records.finish(average), y, loss.detach())


def _misfits(network: Network, attempts: Sequence[Attempt], scale: Tensor) -> list[Misfit]:
    targets = [attempt.target for attempt in attempts]
    noise = scale * scale.new_tensor([target.noise for target in targets])

    def split(flats: list[Tensor]) -> list[Tensor]:
        return network.split(torch.stack(flats) * scale[:, None])

    seen = split([target.gradient for target in targets])
    ranges: Sequence[tuple[Tensor, Tensor] | None] = [None] * len(seen)
    if limits := [target.limits for target in targets if target.limits]:
        ranges = list(zip(split([each.low for each in limits]), split([each.high for each in limits]), strict=True))
    records, is_raw = len(attempts[0].labels), not forms_of(attempts)
    return [
        Misfit(block, [one.geometry.axes[at] for one in attempts], seen[at], noise, ranges[at], records, is_raw)
        for at, block in enumerate(network.blocks)
    ]


def _labels(attempt: Attempt, slopes: Tensor) -> Tensor:
    """A slope is negative at the label. Labels that were given only change places."""
    if attempt.target.labels is None:
        return slopes.argmin(1)
    return attempt.labels[scipy.optimize.linear_sum_assignment(slopes[:, attempt.labels].nan_to_num().cpu())[1]]


def _between(start: float, end: float, progress: float) -> float:
    return float(start * (end / start) ** progress)
