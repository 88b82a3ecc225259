"""Adapting a reconstruction attack to a defense, whatever that does.

The defense is public, so the attacker tries it on a stand-in update of its own. That shows how much noise it amounts
to. If it has a differentiable form, the attacker also solves for the update that went in. If it only withholds
values, the others are read as exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedpriv.attacks.anatomy import loaded
from fedpriv.engine.layout import Layout
from fedpriv.federation.views import KnownDefense, Prior, SeenUpdate
from fedpriv.foreign import blaming
from fedpriv.rng import Key

_MOST_RECORDS = 128  # in a stand-in
_STEPS = 20
_ROUNDING = 1e-5  # relative: an error below this is not noise
_MEDIAN_GAP = 0.954  # between two standard normal draws
_TINY = 1e-30

Form = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Adapted:
    undone: SeenUpdate  # an estimate of the update before the defense, whose noise includes what the defense lost
    sent: SeenUpdate  # the update as it came, whose noise is its scatter around `form`
    form: Form | None = None  # from an update to what is sent on average. None if `undone` says as much


def adapt(seen: SeenUpdate, prior: Prior, key: Key) -> Adapted:
    defense, recipe = prior.defense, seen.recipe
    if defense is None or not recipe.defended or not len(prior.x) or not seen.update.any():
        return Adapted(seen, seen)
    stand_in, usual = _stand_in(seen, prior, key.child("stand-in")), _stand_in(seen, prior, key.child("start"))
    with blaming("defense", defense):
        tried = defense.transform(stand_in.clone(), key.child("defense"), {}).detach().to(stand_in)
        smooth = defense.surrogate(stand_in.clone())
        if smooth is None and (selected := _as_selection(seen, stand_in, tried)):
            return Adapted(selected, selected)
        factor = _clip_factor(tried, recipe.update_clip)
        mean = _nearest_multiple(tried, stand_in) if smooth is None else smooth.detach()
        strays = factor * (tried - mean) / math.sqrt(len(seen.clients))
        trial = factor * mean + strays + recipe.noise * key.child("noise").normal(len(mean)).to(mean)
        # The real update may be larger than the stand-in, and a defense's error usually grows with it.
        growth = _size(seen.update) / (_size(trial) + _TINY) if not recipe.noise and len(seen.clients) == 1 else 1.0
        sent = _with_noise(seen, seen.update, math.hypot(recipe.noise, growth * _size(strays)))
        if smooth is None:
            return Adapted(sent, sent)
        form = _form(defense, recipe.update_clip)
        retried = _undo(form, trial, usual)
        if (lost := _lost(retried, stand_in)) >= _lost(trial, stand_in):
            # Solving made the stand-in worse. The update is read as it is, with the noise of a typical coordinate.
            again = defense.transform(stand_in.clone(), key.child("again"), {}).detach().to(stand_in)
            typical = float(factor * (tried - again).abs().median()) / _MEDIAN_GAP / math.sqrt(len(seen.clients))
            return Adapted(_with_noise(seen, seen.update, math.hypot(recipe.noise, growth * typical)), sent, form)
        undone = _undo(form, seen.update, usual)
    estimate = _with_noise(seen, undone, lost * _size(undone))
    return Adapted(estimate, sent, form) if estimate.recipe.noise else Adapted(estimate, estimate)


@torch.enable_grad()
def _stand_in(seen: SeenUpdate, prior: Prior, key: Key) -> Tensor:
    """About what one client would send from these weights, if it held auxiliary records."""
    recipe, model = seen.recipe, loaded(prior.model)
    count = min(max(recipe.records // len(seen.clients), 1), _MOST_RECORDS)
    rows = key.generator().permutation(len(prior.x))[:count]
    weights = seen.weights.detach().clone().requires_grad_()
    outputs = torch.func.functional_call(model, Layout.of(model).split(weights), (prior.x[rows],))
    (gradient,) = torch.autograd.grad(prior.loss(outputs, prior.y[rows]).mean(), weights)
    return gradient.nan_to_num(0, 0, 0) * recipe.lr * recipe.steps


def _as_selection(seen: SeenUpdate, stand_in: Tensor, tried: Tensor) -> SeenUpdate | None:
    """The update as a selective upload, if the defense only withholds some values and scales the others alike.

    Taken for noise, such gaps would hide what the exact values give away. A sum, or noise on top, shows no gaps.
    """
    kept, withheld = tried != 0, (tried == 0) & (stand_in != 0)
    if seen.recipe.noise or len(seen.clients) > 1 or not (kept.any() and withheld.any()):
        return None
    if _lost(tried[kept], stand_in[kept]) > _ROUNDING:
        return None
    is_ranked = seen.recipe.ranked and bool(stand_in[kept].abs().min() >= stand_in[withheld].abs().max())
    share = int(seen.update.count_nonzero()) / len(seen.update)
    recipe = replace(seen.recipe, keep=share, sparse=True, ranked=is_ranked)
    return replace(seen, update=seen.update * (_size(stand_in[kept]) / _size(tried[kept])), recipe=recipe)


def _form(defense: KnownDefense, clip: float | None) -> Form:
    def form(update: Tensor) -> Tensor:
        with blaming("defense", defense):
            mean = defense.surrogate(update.to("cpu", copy=True))  # a defense is given tensors on the host
            if mean is None or mean.shape != update.shape or mean.requires_grad < update.requires_grad:
                raise ValueError("surrogate must give a tensor of the update's shape, with a gradient")
        return (mean * _clip_factor(mean, clip)).to(update.device)

    return form


@torch.enable_grad()
def _undo(form: Form, sent: Tensor, start: Tensor) -> Tensor:
    """The update whose form is nearest to `sent`. What the form hides stays as in `start`."""
    unit, scale = float(start.norm()) + _TINY, float(sent.norm()) + _TINY
    unknown = (start / unit).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [unknown],
        max_iter=_STEPS,
        history_size=5,
        tolerance_grad=0,
        tolerance_change=1e-16,
        line_search_fn="strong_wolfe",
    )

    def misfit() -> Tensor:
        optimizer.zero_grad()
        loss = ((form(unknown * unit) - sent) / scale).square().sum()
        loss.backward(inputs=[unknown])
        return loss

    optimizer.step(misfit)
    return unknown.detach() * unit if unknown.isfinite().all() else sent


def _lost(estimate: Tensor, truth: Tensor) -> float:
    """The share of an estimate that is error, whatever its scale."""
    return _size(estimate - _nearest_multiple(estimate, truth)) / (_size(estimate) + _TINY)


def _with_noise(seen: SeenUpdate, update: Tensor, noise: float) -> SeenUpdate:
    noise = noise if noise > _ROUNDING * _size(update) or seen.recipe.noise else 0.0
    return replace(seen, update=update, recipe=replace(seen.recipe, noise=noise))


def _clip_factor(update: Tensor, clip: float | None) -> Tensor | float:
    return 1.0 if clip is None else clip / update.norm().clamp(min=clip)


def _nearest_multiple(target: Tensor, of: Tensor) -> Tensor:
    return of * float(target.double() @ of.double() / (of.double().square().sum() + 1e-300))


def _size(values: Tensor) -> float:
    return float(values.double().square().mean().sqrt())
