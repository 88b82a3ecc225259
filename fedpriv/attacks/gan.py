"""The generator of Hitaj, Ateniese and Perez-Cruz (2017), whose discriminator is the shared model."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.prototypes import Canvas
from fedpriv.rng import Key

LAYERS = "first", "second"

_LATENT, _HIDDEN, _BATCH = 16, 64, 16
_RATE = 0.01

Weights = dict[str, Tensor]


def initial(canvas: Canvas, key: Key) -> Weights:
    return {
        "first": key.child("first").normal(_HIDDEN, _LATENT) / _LATENT**0.5,
        "second": key.child("second").normal(canvas.space.features, _HIDDEN) * _RATE,  # a few steps outweigh it
    }


def generate(weights: Weights, canvas: Canvas, count: int, key: Key) -> Tensor:
    """Pictures, in pixels from 0 to 1."""
    hidden = functional.relu(key.normal(count, _LATENT).to(canvas.mean) @ weights["first"].T)
    return canvas.paint((hidden @ weights["second"].T).view(count, *canvas.space.shape))


def train(weights: Weights, canvas: Canvas, model: nn.Module, label: int, steps: int, key: Key) -> Weights:
    """New weights, whose pictures the model takes more surely for this class."""
    trained = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    optimizer = torch.optim.AdamW(trained.values(), _RATE, weight_decay=0.5)  # the decay lets it follow the model
    for step in range(steps):
        pictures = generate(trained, canvas, _BATCH, key.child("latent", step))
        optimizer.zero_grad()
        loss = -canvas.margins(model, pictures, label, key.child("clutter", step)).mean()
        loss.backward(inputs=[*trained.values()])
        optimizer.step()
    return {name: weight.detach() for name, weight in trained.items()}
