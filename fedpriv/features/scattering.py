"""The wavelet scattering transform (Bruna and Mallat 2013), which Tramer and Boneh (2021) brought to DP training.

It is written here because kymatio.torch 0.3.0 does not import with SciPy 1.17. The filters are kymatio's, cut off at 7
and 13 pixels, and the output grid is centered.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.data import Dataset
from fedpriv.data.prepare import check_size
from fedpriv.errors import UserError
from fedpriv.features.base import BATCH, Transform, check_images, extract
from fedpriv.rng import Key

ANGLES = 8
PATHS = (1 + ANGLES) ** 2  # the image, two scales of each angle, and each fine angle under each coarse one
STRIDE = 4
SIGMA = 0.8  # of the finest wavelet, in pixels
SMALLEST = 7  # a side must be longer than the coarse wavelet's radius to be mirrored

_VERSION = 1  # raise it when the features change, so that no cache is misread


@dataclass(frozen=True)
class Scattering:
    """Two scales and eight angles: 81 numbers for each color of each 4 by 4 block, whitened on synthetic images."""

    def apply(self, dataset: Dataset) -> Dataset:
        check_images("scattering", dataset.space)
        colors, height, width = dataset.space.shape
        if min(height, width) < SMALLEST:
            raise UserError(
                f"features: scattering needs images of at least {SMALLEST} pixels a side, and these have {height} by "
                f"{width}. Use features=none."
            )
        floats = PATHS * colors * math.ceil(height / STRIDE) * math.ceil(width / STRIDE)
        check_size("features=scattering", 4 * floats * (len(dataset.train) + len(dataset.test)))
        return extract(dataset, "scattering", f"scattering {_VERSION}", _transform)


def scatter(pixels: Tensor) -> Tensor:
    """The coefficients of NCHW images, as (record, path, color, row, column)."""
    records, colors, height, width = pixels.shape
    gray = pixels.reshape(-1, 1, height, width)
    fine = _moduli(gray, 0).contiguous()
    coarse = _moduli(torch.cat([gray, fine], 1), 1)
    blurred = [
        _blur(height, step) @ (maps @ _blur(width, step).T) for maps, step in ((gray, 1), (fine, 1), (coarse, 2))
    ]
    return torch.cat(blurred, 1).view(records, colors, PATHS, *blurred[0].shape[2:]).transpose(1, 2)


def _moduli(maps: Tensor, scale: int) -> Tensor:
    """Each map's response to each wavelet of a scale. The filters are short, so this beats Fourier transforms."""
    filters = _morlets(scale)
    padded = functional.pad(maps.flatten(0, 1)[:, None], [filters.shape[-1] // 2] * 4, mode="reflect")
    real, imaginary = functional.conv2d(padded, filters, stride=2**scale).square_().chunk(2, 1)
    return (real + imaginary).sqrt_().reshape(len(maps), -1, *real.shape[2:])


@cache
def _morlets(scale: int) -> Tensor:
    """The real parts and then the imaginary ones: plane waves under a Gaussian, shifted to sum to zero."""
    sigma, frequency, slant = SIGMA * 2**scale, 0.75 * math.pi / 2**scale, 4 / ANGLES
    offsets = torch.arange(-3.0 * 2**scale, 3.0 * 2**scale + 1)
    angles = torch.arange(ANGLES)[:, None, None] * math.pi / ANGLES
    along = offsets[:, None] * angles.cos() + offsets * angles.sin()
    across = offsets * angles.cos() - offsets[:, None] * angles.sin()
    envelope = torch.exp(-(along**2 + (slant * across) ** 2) / (2 * sigma**2)) * slant / (2 * math.pi * sigma**2)
    waves = envelope * torch.exp(1j * frequency * along)
    waves -= envelope * waves.sum((1, 2), keepdim=True) / envelope.sum((1, 2), keepdim=True)
    return torch.cat([waves.real, waves.imag])[:, None].to(memory_format=torch.channels_last)


@cache
def _blur(side: int, step: int) -> Tensor:
    """A matrix of Gaussian means, from every `step`-th pixel of a side to a centered grid."""
    centers = torch.arange(0.0, side, STRIDE)
    centers += (side - 1 - centers[-1]) / 2
    return (-((torch.arange(0, side, step) - centers[:, None]) ** 2) / (2 * (2 * SIGMA) ** 2)).softmax(1)


def _transform() -> Transform:
    whitening = _whitening()

    def transform(pixels: Tensor) -> Tensor:
        rows = (whitening @ _balanced(pixels)).flatten(1)
        return functional.layer_norm(rows, rows.shape[1:])

    return transform


def _balanced(pixels: Tensor) -> Tensor:
    """Paths differ in size by orders of magnitude. So take roots, and standardize three paths at a time."""
    return functional.group_norm(scatter(pixels).flatten(2).sqrt(), PATHS // 3)


@cache
def _whitening() -> Tensor:
    """Neighboring paths move together, and their few strong directions would use up each gradient's clip."""
    samples = torch.cat([_balanced(batch) for batch in _dead_leaves().split(BATCH)]).transpose(1, 2).flatten(0, 1)
    variances, directions = torch.linalg.eigh(samples.double().T @ samples.double() / len(samples))
    matrix: Tensor = directions * (variances + 0.1 * variances.mean()).rsqrt() @ directions.T
    return matrix.float()


def _dead_leaves(count: int = 512, side: int = 28, discs: int = 40) -> Tensor:
    """Ever smaller gray discs, dropped on each other. They have the edges of pictures, and are nobody's data."""
    draws = Key.from_seed(0).child("dead leaves").generator().random((discs, 4, count, 1, 1, 1))
    images, axis = torch.zeros(count, 1, side, side), torch.arange(side) / side
    for number, (row, column, size, gray) in enumerate(torch.from_numpy(draws).float()):
        radius = (1 + size) / (3.5 + 0.875 * number)
        images = torch.where((axis[:, None] - row) ** 2 + (axis - column) ** 2 < radius**2, gray, images)
    return images
