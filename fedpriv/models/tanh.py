"""A network for DP training from pixels. Bounded activations lose less to clipping (Papernot et al. 2021)."""

from dataclasses import dataclass
from itertools import pairwise

from torch import nn

from fedpriv.errors import UserError
from fedpriv.settings import Count
from fedpriv.space import Space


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
