"""What a malicious server does before it sets the first dense layer: it lets records through the convolutions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.anatomy import Anatomy, Call, loaded
from fedpriv.attacks.dense.passage import Passage
from fedpriv.engine.layout import Layout
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior
from fedpriv.space import Space


@dataclass(frozen=True)
class Draft:
    """Flat weights in the making. `parts` are views of them, by parameter name."""

    weights: Tensor
    parts: dict[str, Tensor]
    anatomy: Anatomy
    passage: Passage

    @staticmethod
    def of(weights: Tensor, prior: Prior) -> "Draft":
        """A copy of `weights` with open convolutions. Raises `UserError` if the model has no layer to trap."""
        anatomy = Anatomy.required(loaded(prior.model), prior.x[:2], gated=True)
        weights = weights.detach().clone()
        parts = Layout.of(prior.model).split(weights)
        live = prior.space.shape[0]
        for depth, call in enumerate(anatomy.before):
            live = _open(call, parts, live, prior.space if depth == 0 else None)
        passage = Passage.of(loaded(prior.model, weights), prior)
        if not len(passage.columns):
            raise UserError(
                "server: this attack cannot apply, as no part of a record can be made to reach the model's first "
                f"dense layer ({anatomy.first.weight}). Use model=mlp, or server=inversion."
            )
        return Draft(weights, parts, anatomy, passage)

    def set_layer(self, on_values: Tensor, shift: Tensor) -> None:
        """Make the first dense layer compute `on_values @ values + shift`."""
        layout = Layout.of(self.passage.model)
        self.passage.write_layer(*self.anatomy.layer(layout, self.weights), on_values, shift)


def _open(call: Call, parts: dict[str, Tensor], live: int, space: Space | None) -> int:
    """Make each filter copy one of the first `live` channels, and return how many do.

    The first convolution is given the `space`, and undoes its normalisation: pixels in 0 to 1 survive a ReLU.
    """
    weight = parts[call.weight].zero_()
    bias = parts[call.bias].zero_() if call.bias else None
    filters, reach = weight.shape[:2]
    groups = call.inputs.shape[1] // reach
    live = min(live, reach)
    # A convolution that crops or strides misses pixels, so its spare filters take shifted copies.
    keeps_size = call.inputs.shape[2:] == call.outputs.shape[2:]
    taps = [tuple((k - 1) // 2 for k in weight.shape[2:])] if keeps_size else _spread_taps(weight.shape[2:])
    used = min(filters // groups, live * len(taps))
    for group in range(groups):
        for number in range(used):
            at, channel = group * (filters // groups) + number, number % live
            source = group * reach + channel
            weight[(at, channel, *taps[number // live])] = space.std[source % len(space.std)] if space else 1.0
            if space and bias is not None:
                bias[at] = space.mean[source % len(space.mean)]
    return used if groups == 1 else filters


def _spread_taps(kernel: torch.Size) -> list[tuple[int, ...]]:
    """A kernel's positions, each as far as can be from those before it."""
    left = [tuple(tap) for tap in torch.ones(kernel).nonzero().tolist()]
    taps = [left.pop(0)]
    while left:
        gaps = torch.cdist(torch.tensor(left).double(), torch.tensor(taps).double()).amin(1)
        taps.append(left.pop(int(gaps.argmax())))
    return taps
