"""The randomized Hadamard transform, which spreads a vector evenly over its coordinates."""

import math
from functools import cache

import scipy
import torch
from torch import Tensor

from fedpriv.rng import Key


def padded(dimension: int) -> int:
    """The next power of two."""
    return 1 << (dimension - 1).bit_length()


def rotate(rows: Tensor) -> Tensor:
    """Pad each row with zeros to a power of two, and turn it. Norms are kept."""
    dimension = rows.shape[1]
    flipped = rows.new_zeros(len(rows), padded(dimension))
    torch.mul(rows, _signs(dimension).to(rows), out=flipped[:, :dimension])
    return _walsh_hadamard(flipped)


def unrotate(rows: Tensor, dimension: int) -> Tensor:
    return _walsh_hadamard(rows)[:, :dimension] * _signs(dimension).to(rows)


def _walsh_hadamard(rows: Tensor) -> Tensor:
    """The matrix is a Kronecker product of small ones, and products with those beat a butterfly of tensor calls."""
    bits = rows.shape[1].bit_length() - 1
    factors = max(1, math.ceil(bits / 5))
    out, done = rows, 1
    for index in range(factors):
        size = 1 << ((bits + index) // factors)
        matrix = _orthonormal(size).to(rows)
        out = out.reshape(-1, size) @ matrix if done == 1 else matrix @ out.reshape(-1, size, done)
        done *= size
    return out.reshape(rows.shape)


@cache
def _orthonormal(size: int) -> Tensor:
    return torch.from_numpy(scipy.linalg.hadamard(size) / math.sqrt(size)).float()


@cache
def _signs(dimension: int) -> Tensor:
    """Public and the same for everyone. They serve accuracy alone: no privacy claim rests on them."""
    return torch.from_numpy(Key.from_seed(0).child("rotation").generator().choice([-1.0, 1.0], dimension)).float()
