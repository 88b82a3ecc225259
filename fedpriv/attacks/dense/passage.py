"""How a record's values reach the first dense layer, and the way back."""

import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from fedpriv.attacks.anatomy import watch
from fedpriv.attacks.dense.statistics import Statistics
from fedpriv.federation.views import Prior
from fedpriv.rng import Key

_LEVELS = 255
_MOST_AUXILIARY = 2000
_KEY = Key.from_seed(0).child("passage")  # crafting and reading must find the same passage


@dataclass(frozen=True)
class Passage:
    """The dense layer's inputs `columns` hold `gain * value + offset`, for values in the units of model inputs.

    Column `i` holds value `holds[i]`, and several may hold one. Value `k` is the record's own at the flat position
    `sources[k]`, or what pooling made of those around it.
    """

    model: nn.Module
    prior: Prior
    columns: Tensor
    holds: Tensor
    sources: Tensor
    gain: Tensor
    offset: Tensor

    @staticmethod
    def of(model: nn.Module, prior: Prior) -> "Passage":
        """Found by sending a dark record, a bright one, and a ramp on which each value tells its position."""
        size = prior.space.features
        ramp = torch.linspace(0, 1, size, dtype=prior.x.dtype, device=prior.x.device)
        probes = torch.stack([torch.zeros_like(ramp), torch.ones_like(ramp), ramp]).view(3, *prior.space.shape)
        inputs = prior.space.encode(probes)
        features = _features(model, inputs)
        columns = (features[0] != features[1]).nonzero()[:, 0]
        dark, bright, sloped = features[:, columns]
        position = ((sloped - dark) / (bright - dark) * (size - 1)).round().clamp(0, size - 1).long()
        sources, holds = position.unique(return_inverse=True)
        low, high = inputs.flatten(1)[:2, position].double()
        gain = (bright - dark) / (high - low)
        return Passage(model, prior, columns, holds, sources, gain, dark - gain * low)

    @cached_property
    def sample(self) -> Tensor:
        """Which auxiliary records are used, in random order."""
        return torch.from_numpy(_KEY.generator().permutation(len(self.prior.x))[:_MOST_AUXILIARY])

    @cached_property
    def auxiliary(self) -> Tensor:
        """What arrives of those records while a client trains, in float64."""
        x = self.prior.x[self.sample]
        if self.lossless:
            return x.flatten(1).double()
        training = copy.deepcopy(self.model).train()
        with _KEY.as_torch_default():
            return torch.cat([self._values(training, part) for part in x.split(128)])

    @cached_property
    def labels(self) -> Tensor:
        return self.prior.y[self.sample]

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.of(self.auxiliary, self.labels, self.prior.space.classes)

    @cached_property
    def lossless(self) -> bool:
        x = self.prior.x[:8]
        whole = len(self.sources) == self.prior.space.features
        return whole and torch.allclose(self._values(self.model, x), x.flatten(1).double(), rtol=1e-4, atol=1e-3)

    @cached_property
    def quantised(self) -> bool:
        """Whether values arrive as 8-bit levels."""
        return self.prior.space.is_image and bool(self.off_grid(self.auxiliary[:8]).max() < 0.01)

    @cached_property
    def grid(self) -> tuple[Tensor, Tensor]:
        """For each value of an image: black, and the step from one 8-bit level to the next."""
        zeros = torch.zeros(self.prior.space.shape, dtype=torch.float64, device=self.sources.device)
        black, white = (self.prior.space.encode(zeros + level).flatten()[self.sources] for level in (0, 1))
        return black, (white - black) / _LEVELS

    def rounded(self, values: Tensor) -> Tensor:
        """The nearest values that an 8-bit image can have."""
        black, step = self.grid
        return ((values - black) / step).round_().clamp_(0, _LEVELS).mul_(step).add_(black)

    def off_grid(self, values: Tensor) -> Tensor:
        """How far each value is from those, in levels."""
        return self.rounded(values).sub_(values).div_(self.grid[1]).abs_()

    def records(self, values: Tensor) -> Tensor:
        """Model inputs from values. What was lost on the way is filled in by regression on the auxiliary records."""
        if not self.lossless:
            slope, intercept = self._regression
            values = values @ slope + intercept
        space = self.prior.space
        x = values.to(self.prior.x.dtype).view(-1, *space.shape)
        return space.encode(space.decode(x).clamp(0, 1)) if space.is_image else x

    def read_rows(self, weight: Tensor, bias: Tensor) -> Tensor:
        """The layer's gradient as if it took the values themselves, with the bias as a last column."""
        bias = bias.double()[:, None]
        return torch.cat([self._mean((weight[:, self.columns] - bias * self.offset) / self.gain), bias], 1)

    @property
    def noise_gain(self) -> float:
        """What `read_rows` makes of a unit of noise on each weight."""
        return float((self._mean(self.gain[None] ** -2) / self._copies).mean().sqrt())

    def read_layer(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """The layer's weight and bias as if it took the values themselves."""
        kept = weight[:, self.columns].double()
        return self._mean(kept * self.gain) * self._copies, bias + kept @ self.offset

    def write_layer(self, weight: Tensor, bias: Tensor, on_values: Tensor, shift: Tensor) -> None:
        """Make the layer compute `on_values @ values + shift`."""
        kept = ((on_values / self._copies)[:, self.holds] / self.gain).to(weight.dtype)
        weight.zero_()[:, self.columns] = kept
        bias.copy_(shift - kept.double() @ self.offset)

    @cached_property
    def _copies(self) -> Tensor:
        return self.holds.bincount()

    def _mean(self, by_column: Tensor) -> Tensor:
        total = by_column.new_zeros(len(by_column), len(self.sources))
        return total.index_add_(1, self.holds, by_column).div_(self._copies)

    def _values(self, model: nn.Module, x: Tensor) -> Tensor:
        return self._mean((_features(model, x)[:, self.columns] - self.offset) / self.gain)

    @cached_property
    def _regression(self) -> tuple[Tensor, Tensor]:
        values, x = self.auxiliary, self.prior.x[self.sample].flatten(1).double()
        centred = values - values.mean(0)
        gram = centred.T @ centred
        gram.diagonal().add_(gram.diagonal().mean() * 0.02 * max(1.0, 4 * len(gram) / len(x)) + 1e-12)
        slope = torch.linalg.solve(gram, centred.T @ x)
        return slope, x.mean(0) - values.mean(0) @ slope


@torch.no_grad()
def _features(model: nn.Module, x: Tensor) -> Tensor:
    return next(call.inputs for call in watch(model, x)[0] if call.dense).double()
