"""Takes the records that need no search out of an update."""

from dataclasses import replace

import scipy
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.devices import differentiable
from fedpriv.attacks.guess import Reconstruction
from fedpriv.attacks.inversion.network import Network
from fedpriv.attacks.inversion.target import Target
from fedpriv.attacks.limits import is_selective
from fedpriv.federation.views import SeenUpdate


def can_subtract(network: Network, seen: SeenUpdate) -> bool:
    """Whether a known record's share of the update is known too."""
    recipe = seen.recipe
    unclipped = recipe.update_clip is None or (
        len(seen.clients) == 1 and float(seen.update.norm()) < 0.999 * recipe.update_clip
    )
    is_whole = not (is_selective(recipe) or recipe.defended)
    return recipe.steps == 1 and unclipped and is_whole and not network.dropouts


def subtract(network: Network, target: Target, known: Reconstruction) -> Target:
    """What the other records would have sent alone."""
    total = target.gradient * target.records - _total_gradient(network, target, known)
    left = target.records - len(known.x)
    labels = None if target.labels is None else without(target.labels, known.y)
    noise = target.noise * target.records / left
    return replace(target, gradient=total / left, records=left, noise=noise, clip=None, labels=labels)


def agreement(network: Network, target: Target, guess: Reconstruction) -> float:
    """The cosine between the gradient that was seen and what these records would have sent."""
    own = _total_gradient(network, target, guess)
    if target.form is not None:
        own = target.form(own / max(len(guess.x), 1))
    if target.limits is not None:
        top = target.gradient.abs().max()
        own = torch.where(target.limits.low < target.limits.high, own.clamp(-top, top), own) * (target.gradient != 0)
    return float(functional.cosine_similarity(own.double(), target.gradient.double(), dim=0, eps=1e-300))


def merge(known: Reconstruction, found: Reconstruction, limit: int) -> Reconstruction:
    """The known records first. Where that makes too many, they push out the candidates that are nearest to them."""
    keep = torch.ones_like(found.y, dtype=torch.bool)
    if len(known.x) and len(known.x) + len(found.x) > limit:
        keep[scipy.optimize.linear_sum_assignment(torch.cdist(known.x.flatten(1), found.x.flatten(1)).cpu())[1]] = False
    return Reconstruction(torch.cat([known.x, found.x[keep]])[:limit], torch.cat([known.y, found.y[keep]])[:limit])


def without(labels: Tensor, taken: Tensor) -> Tensor:
    """The sorted labels that are left when each of `taken` removes one: its like, or failing that another."""
    left = labels.tolist()
    for label in sorted(taken.tolist(), key=lambda label: label not in left):
        left.remove(label if label in left else left[-1])
    return labels.new_tensor(left)


def _total_gradient(network: Network, target: Target, records: Reconstruction) -> Tensor:
    """The sum of these records' gradients, each clipped as the client would."""
    weights = target.weights.clone().requires_grad_()
    total = torch.zeros_like(target.gradient)
    size = 1 if target.record_clip else len(records.x)
    for x, y in zip(records.x.split(size), records.y.split(size), strict=True):
        with differentiable(network.model):
            logits = torch.func.functional_call(network.model, network.layout.split(weights), (x,))
        (own,) = torch.autograd.grad(network.loss(logits, y).sum(), weights)
        total += own * ((target.record_clip or torch.inf) / own.norm()).clamp(max=1)
    return total
