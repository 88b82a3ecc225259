"""What changes in a module's forward pass while it trains: above all, dropout takes its masks from a group's key."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedpriv.engine.draws import DROPOUTS, mask_shape
from fedpriv.engine.kernels import upload
from fedpriv.engine.rewritten import attention, recurrence

Kept = Callable[[int, int, int, float], Tensor]  # masks of 0 and 1, from site, rows, width and rate


class TrainingMode(TorchFunctionMode):
    """For one forward pass. Under `torch.vmap` it also replaces the fused kernels, which have no batched form."""

    def __init__(self, kept: Kept, vectorized: bool) -> None:
        super().__init__()
        self._kept, self._vectorized = kept, vectorized
        self._site = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in DROPOUTS:
            return self._dropout(func, *args, **kwargs)
        if func is functional.batch_norm and kwargs["training"] and args[0].numel() == args[0].shape[1]:
            affine = kwargs["weight"], kwargs["bias"]  # torch's own check would refuse a batch of one record
            return torch.batch_norm(args[0], *affine, None, None, True, 0, kwargs["eps"], False)
        if func is functional.embedding:
            func, kwargs = _embedding if self._vectorized else func, {**kwargs, "sparse": False}
        if func in _REWRITTEN:
            drop = partial(self._dropout, functional.dropout, training=True, inplace=False)
            if (out := _REWRITTEN[func](drop, self._vectorized, *args, **kwargs)) is not None:
                return out
        return func(*args, **kwargs)

    def _dropout(self, func: Callable[..., Tensor], x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        if not training or not 0 < p < 1 or (shape := mask_shape(func, x)) is None:
            return func(x, p, training, inplace)
        kept = self._kept(self._site, len(x), math.prod(shape), p)
        self._site += 1
        mask = upload(kept, x.device).to(x.dtype).view(len(x), *shape).mul_(1 / (1 - p))
        return x.mul_(mask) if inplace else x * mask


def _embedding(tokens: Tensor, weight: Tensor, padding_idx: int | None, **options: Any) -> Tensor:
    """Under `torch.vmap`, torch itself honors `padding_idx` for the first owner only."""
    out = functional.embedding(tokens, weight, **options)
    return out if padding_idx is None else out.detach().where(tokens[..., None] == padding_idx % len(weight), out)


# Each returns None where torch's own function should run.
_REWRITTEN: dict[object, Callable[..., Any]] = {
    functional.scaled_dot_product_attention: attention.scaled_dot_product,
    functional.multi_head_attention_forward: attention.multi_head,
    torch.lstm: partial(recurrence.layers, torch.lstm),
    torch.gru: partial(recurrence.layers, torch.gru),
}
