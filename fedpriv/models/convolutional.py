"""Models for images."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from fedpriv.errors import UserError
from fedpriv.settings import Count
from fedpriv.space import Space


@dataclass(frozen=True)
class Cnn:
    """The small tanh network that is usual in DP-SGD work on MNIST (Papernot et al. 2021)."""

    def build(self, space: Space) -> nn.Module:
        stem = [
            *(nn.Conv2d(_channels(space), 16, 8, 2, padding=3), nn.Tanh(), nn.MaxPool2d(2, 1)),
            *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
            nn.Flatten(),
        ]
        return nn.Sequential(*stem, nn.Linear(_width(stem, space), 32), nn.Tanh(), nn.Linear(32, space.outputs))


@dataclass(frozen=True)
class CifarCnn:
    """The network of pfl-research's CIFAR-10 benchmark: two convolutions, a wide dense layer, and dropout."""

    def build(self, space: Space) -> nn.Module:
        stem = [
            *(nn.Conv2d(_channels(space), 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Dropout(0.25), nn.Flatten()),
        ]
        head = [nn.Linear(_width(stem, space), 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, space.outputs)]
        return nn.Sequential(*stem, *head)


@dataclass(frozen=True)
class DssgdCnn:
    """Shokri and Shmatikov's MNIST network (2015), of 105,506 parameters. Smaller images are padded to 32 by 32."""

    def build(self, space: Space) -> nn.Module:
        channels = _channels(space)
        rows, columns = (max(0, 33 - side) // 2 for side in space.shape[1:])
        stem = [
            *(nn.Conv2d(channels, 32, 5, padding=(rows, columns)), nn.Tanh(), nn.MaxPool2d(3)),
            *(nn.Conv2d(32, 64, 5), nn.Tanh(), nn.MaxPool2d(2)),
            nn.Flatten(),
        ]
        return nn.Sequential(*stem, nn.Linear(_width(stem, space), 200), nn.Tanh(), nn.Linear(200, space.outputs))


@dataclass(frozen=True)
class LeNet:
    """The shape of LeNet-5, with ReLU and max-pooling."""

    def build(self, space: Space) -> nn.Module:
        stem = [
            *(nn.Conv2d(_channels(space), 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
            nn.Flatten(),
        ]
        head = [nn.Linear(_width(stem, space), 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()]
        return nn.Sequential(*stem, *head, nn.Linear(84, space.outputs))


@dataclass(frozen=True)
class TanhCnn:
    """Tramer and Boneh's end-to-end CIFAR-10 network: three stages of two convolutions and a pool, with tanh."""

    width: Count = 32  # of the first stage; each later one doubles it

    def build(self, space: Space) -> nn.Module:
        if len(space.shape) != 3 or min(space.shape[1:]) < 8:
            raise UserError(
                f"model: tanh_cnn needs images of 8 by 8 pixels or more, but records have shape {space.shape}. Use mlp."
            )
        colors, rows, columns = space.shape
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((colors, self.width, 2 * self.width, 4 * self.width)):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.Tanh()]
            layers += [nn.Conv2d(outputs, outputs, 3, padding=1), nn.Tanh(), nn.MaxPool2d(2)]
        hidden = nn.Linear(4 * self.width * (rows // 8) * (columns // 8), 128)
        return nn.Sequential(*layers, nn.Flatten(), hidden, nn.Tanh(), nn.Linear(128, space.outputs))


@dataclass(frozen=True)
class ResNet:
    """He et al.'s CIFAR network of `6 * blocks + 2` layers, with group norm so that records do not mix."""

    blocks: Count = 1
    width: Count = 16

    def build(self, space: Space) -> nn.Module:
        layers = [*_normed_convolution(_channels(space), self.width, 3, 1), nn.ReLU()]
        width = self.width
        for stage in range(3):
            for block in range(self.blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                layers.append(_Residual(width, stride))
                width *= stride
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, space.outputs))


class _Residual(nn.Module):
    """A basic block. Stride 2 halves the resolution and doubles the channels."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        wider = width * stride
        self.body = nn.Sequential(
            *_normed_convolution(width, wider, 3, stride), nn.ReLU(), *_normed_convolution(wider, wider, 3, 1)
        )
        self.shortcut = nn.Sequential(*_normed_convolution(width, wider, 1, stride) if stride > 1 else [])
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.activation(self.body(x) + self.shortcut(x))
        return out


def _normed_convolution(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    groups = 4 if outputs % 4 == 0 else 1
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.GroupNorm(groups, outputs)]


def _channels(space: Space) -> int:
    if len(space.shape) != 3:
        raise UserError(f"model: a convolutional model needs images, but records have shape {space.shape}. Use mlp.")
    return space.shape[0]


def _width(stem: list[nn.Module], space: Space) -> int:
    try:
        return int(nn.Sequential(*stem)(torch.zeros(1, *space.shape)).shape[1])
    except RuntimeError as error:
        raise UserError(f"model: images of shape {space.shape} are too small for this model. Use mlp.") from error
