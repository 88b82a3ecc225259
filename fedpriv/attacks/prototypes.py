"""Class inversion (Fredrikson, Jha and Ristenpart 2015): the image that a model takes most surely for a class.

Plain ascent on the pixels finds adversarial noise. Here an image is the mean of other classes' images plus a change
that varies as they do, and that is as large as the differences between classes are.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.devices import differentiable, moved, placed
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.space import Space

_MOST_RECORDS = 500
_REHEARSALS = 3
_POWERS = (0.25, 0.0, 0.5)  # the first is the default
_BLUR = 0.3  # the part of a change that need not look like any known image
_CLUTTER = 0.5


@dataclass(frozen=True, eq=False)
class Canvas:
    """Turns codes, which are shaped like images, into likely images. All are in pixels from 0 to 1."""

    space: Space
    mean: Tensor
    deviations: Tensor  # of known images from it
    axes: Tensor  # their principal ones, as rows
    variances: Tensor  # along those, as shares of the largest
    radius: float
    power: float = _POWERS[0]  # 0 treats all axes alike, and 1/2 favors them as the images do

    @staticmethod
    def of(space: Space, x: Tensor, y: Tensor) -> "Canvas":
        pixels, y = space.decode(x[:_MOST_RECORDS]), y[:_MOST_RECORDS]
        deviations = pixels - pixels.mean(0)
        rows = deviations.flatten(1)
        variances, mixes = torch.linalg.eigh(rows @ rows.T)
        variances = (variances / variances[-1].clamp(min=1e-12)).clamp(min=0)
        kept = variances > 1e-4
        axes = functional.normalize(mixes.T[kept] @ rows)
        classes = y.unique()
        if len(classes) > 1:  # a class is further from the others' mean than from a mean that includes it
            distances = torch.stack([rows[y == each].mean(0).norm() for each in classes])
            radius = float(distances.mean()) * len(classes) / (len(classes) - 1)
        else:
            radius = float(rows.norm(dim=1).mean()) * 0.7
        return Canvas(space, pixels.mean(0), deviations, axes, variances[kept], radius)

    def paint(self, codes: Tensor) -> Tensor:
        """Only a code's direction matters."""
        codes = _unit(codes)
        known = (codes.flatten(1) @ self.axes.T * self.variances**self.power) @ self.axes
        change = known.view_as(codes) + _BLUR * _blur(codes)
        # Scaled by a constant as far as gradients know, or ascent would undo the preference for likely changes.
        size = change.detach().flatten(1).norm(dim=1).clamp(min=1e-12)
        pixels: Tensor = self.mean + change * (self.radius / size).view(-1, 1, 1, 1)
        return pixels.clamp(0, 1)

    def margins(self, model: nn.Module, pixels: Tensor, label: int, key: Key) -> Tensor:
        """The model's log-odds for the class, when each image is blended with the quirks of a random known one."""
        picks = key.generator().integers(len(self.deviations), size=len(pixels))
        with differentiable(model):
            logits: Tensor = model(self.space.encode(pixels + _CLUTTER * self.deviations[picks]))
        return logits[:, label] - torch.cat([logits[:, :label], logits[:, label + 1 :]], 1).mean(1)


def invert(model: nn.Module, prior: Prior, label: int, samples: int, steps: int, key: Key) -> Tensor:
    """Pictures of a class that `prior` lacks, each from a start of its own."""
    model, prior = moved(model, prior.device), placed(prior)
    canvas = replace(Canvas.of(prior.space, prior.x, prior.y), power=_rehearse(model, prior, steps, key))
    return _ascend(model, canvas, label, samples, steps, key.child("ascent")).cpu()


def _rehearse(model: nn.Module, prior: Prior, steps: int, key: Key) -> float:
    """The power that best recovers classes which the adversary knows, each with its records set aside."""
    known = key.child("rehearsals").generator().permutation(prior.y.unique().cpu())
    likeness = prior.x.new_zeros(len(_POWERS))
    for label in known[:_REHEARSALS].tolist() if len(known) > 2 else ():
        canvas = Canvas.of(prior.space, prior.x[prior.y != label], prior.y[prior.y != label])
        goal = prior.space.decode(prior.x[prior.y == label]).mean(0) - canvas.mean
        for index, power in enumerate(_POWERS):
            found = _ascend(model, replace(canvas, power=power), label, 4, steps, key.child("rehearsal", label))
            likeness[index] += torch.cosine_similarity((found.mean(0) - canvas.mean).flatten(), goal.flatten(), 0)
    return _POWERS[int(likeness.argmax())]


def _ascend(model: nn.Module, canvas: Canvas, label: int, samples: int, steps: int, key: Key) -> Tensor:
    codes = _unit(key.child("start").normal(samples, *canvas.space.shape).to(canvas.mean))
    for step in range(steps):
        codes.requires_grad_()
        margins = canvas.margins(model, canvas.paint(codes), label, key.child("step", step))
        (slope,) = torch.autograd.grad(margins.sum(), codes)
        codes = _unit(codes.detach() + _unit(slope) * (1 - step / steps) / 2)
    return canvas.paint(codes)


def _unit(codes: Tensor) -> Tensor:
    return functional.normalize(codes.flatten(1)).view_as(codes)


def _blur(images: Tensor) -> Tensor:
    def smoother(size: int) -> Tensor:
        places = torch.arange(size, device=images.device) * 28 / size
        return (-((places[:, None] - places) ** 2) / 2).softmax(1)

    return smoother(images.shape[2]) @ images @ smoother(images.shape[3]).T
