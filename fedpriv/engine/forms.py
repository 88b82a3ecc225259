"""The two forms in which the values of many groups travel between layers.

*Records* are an ordinary batch, one group's records after another's. *Images* have shape (records of a group,
groups * channels, height, width) in channels-last layout, so that a convolution with a weight for each group is one
grouped convolution.
"""

from typing import Any, Literal

import torch
from torch import Tensor

Form = Literal["records", "images", "either"]


def convert(x: Tensor, groups: int, form: Form) -> Tensor:
    """From the other form to this one."""
    if not x.requires_grad:
        return (_as_images if form == "images" else _as_records)(x, groups)
    converted: Tensor = _Convert.apply(x, groups, form)  # type: ignore[no-untyped-call]
    return converted


class _Convert(torch.autograd.Function):
    """Unlike a chain of views, it hands the gradient back in the input's own layout."""

    @staticmethod
    def forward(context: Any, x: Tensor, groups: int, form: Form) -> Tensor:
        context.groups, context.form = groups, form
        return (_as_images if form == "images" else _as_records)(x, groups)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return (_as_records if context.form == "images" else _as_images)(gradients[0], context.groups), None, None


def split_groups(images: Tensor, groups: int) -> Tensor:
    """A view of images, of shape (groups, records, height, width, channels)."""
    return torch.unflatten(images, 1, (groups, -1)).permute(1, 0, 3, 4, 2)


def _as_records(images: Tensor, groups: int) -> Tensor:
    return torch.unflatten(images, 1, (groups, -1)).transpose(0, 1).contiguous().flatten(0, 1)


def _as_images(records: Tensor, groups: int) -> Tensor:
    count, channels, height, width = records.shape
    shape = (count // groups, groups * channels, height, width)
    images = torch.empty(shape, dtype=records.dtype, device=records.device, memory_format=torch.channels_last)
    images.unflatten(1, (groups, -1)).copy_(records.unflatten(0, (groups, -1)).transpose(0, 1))
    return images
