"""The two forms in which the values of many groups travel between operations.

*Records* are an ordinary batch, one group's records after another's. *Images* have shape (records of a group,
groups * channels, height, width) in channels-last layout, so that a convolution with a weight for each group is one
grouped convolution.
"""

from typing import Literal

import torch
from torch import Tensor

Form = Literal["records", "images", "either"]


def convert(x: Tensor, groups: int, has: Form, form: Form) -> Tensor:
    if has == form:
        return x
    if form == "records":
        return torch.unflatten(x, 1, (groups, -1)).transpose(0, 1).contiguous().flatten(0, 1)
    count, channels, height, width = x.shape
    shape = (count // groups, groups * channels, height, width)
    images = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    images.unflatten(1, (groups, -1)).copy_(x.unflatten(0, (groups, -1)).transpose(0, 1))
    return images


def split_groups(images: Tensor, groups: int) -> Tensor:
    """A view of images, of shape (groups, records, height, width, channels)."""
    return torch.unflatten(images, 1, (groups, -1)).permute(1, 0, 3, 4, 2)
