"""Models of dense layers alone."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from torch import nn

from fedpriv.errors import UserError
from fedpriv.settings import Count
from fedpriv.space import Space


@dataclass(frozen=True)
class Linear:
    """Multinomial logistic regression, or linear regression."""

    def build(self, space: Space) -> nn.Module:
        return Mlp(hidden=()).build(space)


@dataclass(frozen=True)
class Mlp:
    """A multilayer perceptron."""

    hidden: tuple[Count, ...] = (256,)
    activation: Literal["relu", "tanh"] = "relu"

    def build(self, space: Space) -> nn.Module:
        if space.vocabulary:
            raise UserError("model: a dense model needs numbers, but the records are tokens. Use model=lstm.")
        widths = (space.features, *self.hidden)
        activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[self.activation]
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
        return nn.Sequential(nn.Flatten(), *layers, nn.Linear(widths[-1], space.outputs))
