"""Attacks that compare the released model with shadow models, record by record. Each scores a case's pool.

An online attack also learns from the shadows that trained on the record; an offline one uses only the others.
"""

import torch
from torch import Tensor

from fedpriv.attacks.membership.case import Case, share_below

_POOLED_MODELS = 8  # a record's variance is shrunk towards the pool's, which counts as this many models
_LEAST_VARIANCE = 1e-12
_REHEARSALS = 4


def loss_threshold(case: Case) -> Tensor:
    """Yeom, Giacomelli, Fredrikson and Jha (2018): the lower the loss, the likelier a member. It needs no shadows."""
    return case.fit(case.answers, case.pool.y)


def lira(case: Case, online: bool) -> Tensor:
    """Carlini et al. (2022): a record's log-odds are Gaussian over the models that trained on it, and over the rest.

    Online, the score is the log-likelihood ratio. The two Gaussians share a variance, and training never lowers the
    mean, so that a few shadows suffice. Offline, it is the distance above the second, in standard deviations.
    """
    (seen, shadows), inside = _gaussian(case), case.shadows.inside
    mean_in, mean_out = _mean(shadows, inside), _mean(shadows, ~inside)
    deviations = shadows - mean_in.where(inside, mean_out)
    if not online:
        return (seen - mean_out) / _variance(deviations * ~inside, (~inside).sum(0) - 1).sqrt()
    variance = _variance(deviations, torch.full_like(seen, len(shadows) - 2))
    return (mean_in - mean_out).clamp(min=0) * (seen - (mean_in + mean_out) / 2) / variance


def rmia(case: Case, online: bool) -> Tensor:
    """Zarifzadeh, Liu and Shokri (2024), with gamma = 1.

    A record's ratio is its confidence over the mean that models give it. Its score is the share of outsiders whose
    ratio is lower. Offline, the mean of models that trained on it is taken as `1 - slope * (1 - that of the rest)`.
    """
    seen, shadows = loss_threshold(case).sigmoid(), case.fit(case.shadows.answers, case.pool.y).sigmoid()
    inside = case.shadows.inside
    usual = _mean(shadows, ~inside)
    ratios = _ratios(seen, usual, _mean(shadows, inside) if online else 1 - _slope(shadows, inside) * (1 - usual))
    outsiders = ratios[case.outsiders]
    # Less than one outsider's worth. Without it, few outsiders would leave the top targets tied with each other.
    return share_below(outsiders, ratios) + share_below(ratios, ratios) / (len(outsiders) + 1)


def _gaussian(case: Case) -> tuple[Tensor, Tensor]:
    """For the model and its shadows, a number that training on a record raises, and that varies about normally."""
    shadows, y = case.shadows, case.pool.y
    if not case.prior.space.is_regression:
        return case.fit(case.answers, y), case.fit(shadows.answers, y)
    # The prediction itself, towards the label. The size of the error would fold the Gaussian at 0.
    towards = (y - shadows.answers[..., 0].mean(0)).sign()
    return case.answers[:, 0] * towards, shadows.answers[..., 0] * towards


def _slope(shadows: Tensor, inside: Tensor) -> float:
    """The one that best attacks a few of the shadows, whose members the attacker knows, with the help of the rest."""
    slopes = [tenths / 10 for tenths in range(11)]
    areas = shadows.new_zeros(len(slopes))
    for model, member in enumerate(inside[:_REHEARSALS]):
        others = torch.arange(len(shadows), device=shadows.device) != model
        usual = _mean(shadows[others], ~inside[others])
        for position, slope in enumerate(slopes):
            ratios = _ratios(shadows[model], usual, 1 - slope * (1 - usual))
            areas[position] += share_below(ratios[~member], ratios[member]).mean()
    return slopes[int(areas.argmax())]


def _ratios(seen: Tensor, mean_out: Tensor, mean_in: Tensor) -> Tensor:
    return seen / ((mean_out + mean_in) / 2).clamp(min=torch.finfo(seen.dtype).tiny)


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum(0) / chosen.sum(0)


def _variance(deviations: Tensor, freedom: Tensor) -> Tensor:
    squares = deviations.square().sum(0)
    pooled = (squares.sum() / freedom.sum()).clamp(min=_LEAST_VARIANCE)
    return (squares + _POOLED_MODELS * pooled) / (freedom + _POOLED_MODELS)
