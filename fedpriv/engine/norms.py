"""Normalization layers with a scale and a shift for each group."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from fedpriv.engine.forms import Form
from fedpriv.engine.layers import Pass


@dataclass(frozen=True)
class _ChannelNorm(ABC):
    weight: str | None
    bias: str | None
    eps: float
    form: ClassVar[Form] = "images"

    @abstractmethod
    def _normalized(self, state: Pass, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor: ...

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        weight, bias = (None if name is None else state.stacked(name) for name in (self.weight, self.bias))
        if not state.by_record and (weight is None) == (bias is None):
            return self._normalized(state, x, weight, bias)
        normed = self._normalized(state, x, None, None)
        out = normed.clone() if weight is None else normed * weight[:, None, None]
        if bias is not None:
            out += bias[:, None, None]
        if state.by_record:
            state.tap(out, (self.weight, lambda g: state.sum_images(g * normed)), (self.bias, state.sum_images))
        return out


@dataclass(frozen=True)
class GroupNorm(_ChannelNorm):
    parts: int

    def _normalized(self, state: Pass, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        return functional.group_norm(x, state.groups * self.parts, weight, bias, self.eps)


@dataclass(frozen=True)
class FixedNorm(_ChannelNorm):
    """Batch norm by statistics that do not change."""

    mean: str
    variance: str

    def _normalized(self, state: Pass, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        mean, variance = (state.stacked(name) for name in (self.mean, self.variance))
        return functional.batch_norm(x, mean, variance, weight, bias, eps=self.eps)


@dataclass(frozen=True)
class LayerNorm:
    """Over the last dimension."""

    weight: str | None
    bias: str | None
    eps: float
    form: ClassVar[Form] = "records"

    def run(self, state: Pass, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        width = x.shape[-1]
        normed = functional.layer_norm(x.reshape(state.groups, -1, width), (width,), eps=self.eps)
        out = normed.clone() if self.weight is None else normed * state.weight(self.weight).values[:, None]
        if self.bias is not None:
            out += state.weight(self.bias).values[:, None]
        state.tap(out, (self.weight, lambda g: state.sum_rows(g * normed)), (self.bias, state.sum_rows))
        return out.view(x.shape)
