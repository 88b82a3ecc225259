"""What everyone may know about a data set's records without seeing one."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Column:
    """A table's column, and the features that hold it.

    A category is one-hot: a feature for each of `categories`, then one for any other value. A number is one feature,
    `(value - center) / spread`.
    """

    name: str
    features: range
    categories: tuple[str, ...] = ()
    center: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True)
class Space:
    """The shape, range and labels of a model's inputs.

    An image has shape (channels, height, width) and 8-bit pixels. A model gets `(pixel - mean) / std` with pixels
    in 0 to 1, where `mean` and `std` are public constants for each channel. Other records reach it as they are.
    """

    shape: tuple[int, ...]
    classes: int  # 0 for regression
    is_image: bool = False
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    vocabulary: int = 0  # if not 0, a record is a sequence of int64 tokens below this
    label_center: float = 0.0  # in regression, a model predicts (value - label_center) / label_spread
    label_spread: float = 1.0
    columns: tuple[Column, ...] = ()  # of a table that names them
    class_names: tuple[str, ...] = field(default=(), compare=False)  # where they are known and public
    class_shares: tuple[float, ...] = ()  # public ones; if given, the loss makes each class count alike

    @property
    def is_regression(self) -> bool:
        """Whether a label is one float32 number."""
        return self.classes == 0

    @property
    def outputs(self) -> int:
        return max(self.classes, 1)

    def blank(self, records: int) -> Tensor:
        """Inputs that hold nobody's data."""
        return torch.zeros(records, *self.shape, dtype=torch.int64 if self.vocabulary else torch.float32)

    @property
    def features(self) -> int:
        return math.prod(self.shape)

    def encode(self, raw: Tensor) -> Tensor:
        """Model inputs from pixels in 0 to 1, or from a table's values."""
        return (raw - self._per_channel(self.mean, raw)) / self._per_channel(self.std, raw)

    def decode(self, inputs: Tensor) -> Tensor:
        """The inverse of `encode`."""
        return inputs * self._per_channel(self.std, inputs) + self._per_channel(self.mean, inputs)

    def _per_channel(self, values: tuple[float, ...], like: Tensor) -> Tensor:
        return torch.tensor(values, dtype=like.dtype, device=like.device).view(-1, *[1] * (len(self.shape) - 1))
