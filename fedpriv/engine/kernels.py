"""Calls of torch, each in the form that is fastest for the device and the sizes at hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_ROW_BLOCK = 128
_LARGE_PRODUCT = 50_000_000  # multiplications
_NUMPY_TANH = 16_000  # on fewer values, the detour costs more than it saves


def upload(values: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """On the device, without waiting for the work that is queued there."""
    return torch.as_tensor(values).to(device, non_blocking=True)


def keep_full_precision() -> None:
    """TF32 and bfloat16 products, which a script may have allowed, would give a norm that falls short of its update."""
    torch.set_float32_matmul_precision("highest")


def products(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm`, which would leave all threads but one idle on a single pair."""
    return (left[0] @ right[0])[None] if left.shape[0] == 1 else torch.bmm(left, right)


def add_products(out: Tensor, left: Tensor, right: Tensor) -> None:
    if left.shape[0] == 1:
        out[0].addmm_(left[0], right[0])
    else:
        out.baddbmm_(left, right)


def linear(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`. A large one runs as a convolution, which on AMD processors is up to a third faster.

    A kernel is compiled for each shape, so the convolution gets whole blocks of rows, and the rest goes the usual way.
    """
    whole = rows.shape[0] // _ROW_BLOCK * _ROW_BLOCK
    if whole * weight.numel() < _LARGE_PRODUCT or not rows.is_cpu or rows.dtype != torch.float32:
        return functional.linear(rows, weight)
    image = torch.conv2d(rows[None, :whole, None].permute(0, 3, 1, 2), weight[:, :, None, None])
    return torch.cat([image[0, :, :, 0].T, rows[whole:] @ weight.T])


def tanh(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Outside autograd. NumPy's takes less than a third of the time on one thread that torch's takes on two."""
    if not x.is_cpu or x.dtype != torch.float32 or x.numel() < _NUMPY_TANH:
        return torch.tanh(x, out=out)
    out = torch.empty_like(x) if out is None else out
    np.tanh(x.numpy(), out=out.numpy())
    return out


def gradients_of(output: Tensor, leaves: Sequence[Tensor], gradient: Tensor) -> tuple[Tensor, ...]:
    """`torch.autograd.grad`, which imports SymPy to check the shape of a gradient that it is handed."""
    with torch.enable_grad():
        seed = _Seed.apply(output, gradient)  # type: ignore[no-untyped-call]
    return torch.autograd.grad(seed, leaves, materialize_grads=True)


class _Seed(torch.autograd.Function):
    """A number whose gradient is given."""

    @staticmethod
    def forward(context: Any, output: Tensor, gradient: Tensor) -> Tensor:
        context.gradient = gradient
        return output.new_empty(())

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor, None]:
        return context.gradient, None
