"""Attention in plain operations, so that its dropout is keyed and `torch.vmap` can batch it.

The functions take the arguments of their namesakes in torch. They return None to leave a call to torch: if it needs no
rewriting, or uses a rare option.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Drop = Callable[[Tensor, float], Tensor]


def scaled_dot_product(
    drop: Drop,
    always: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if not (always or dropout_p) or enable_gqa:
        return None
    masks = [] if attn_mask is None else [attn_mask if attn_mask.is_floating_point() else ~attn_mask]
    if is_causal:
        masks.append(torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device).triu(1))
    return drop(_weights(query, key, masks, scale, safe=attn_mask is not None), dropout_p) @ value


def multi_head(
    drop: Drop,
    always: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor | None,
    in_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Tensor,
    out_bias: Tensor | None,
    **options: Any,
) -> tuple[Tensor, Tensor | None] | None:
    rate, mask, padding = dropout_p * options["training"], options["attn_mask"], options["key_padding_mask"]
    rare = (bias_k, bias_v, options["static_k"], options["static_v"])
    is_plain = in_weight is not None and query.dim() == 3 and all(each is None for each in rare) and not add_zero_attn
    if not (always or rate) or not is_plain or (options["is_causal"] and mask is None):
        return None
    assert in_weight is not None
    # Records come first from here on, as they do in memory if the module is batch-first.
    if query is key is value:
        parts = functional.linear(query.transpose(0, 1), in_weight, in_bias).chunk(3, -1)
    else:
        biases = (None,) * 3 if in_bias is None else in_bias.chunk(3)
        layers = zip((query, key, value), in_weight.chunk(3), biases, strict=True)
        parts = tuple(functional.linear(x.transpose(0, 1), weight, bias) for x, weight, bias in layers)
    query, key, value = (torch.unflatten(part, 2, (heads, -1)).transpose(1, 2) for part in parts)
    masks = [] if padding is None else [padding[:, None, None]]
    if mask is not None:
        masks.append(mask if mask.dim() == 2 else torch.unflatten(mask, 0, (-1, heads)))
    weights = drop(_weights(query, key, masks, None, safe=bool(masks) and not options["need_weights"]), rate)
    out = functional.linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias).transpose(0, 1)
    if not options["need_weights"]:
        return out, None
    return out, weights.mean(1) if options["average_attn_weights"] else weights


def _weights(query: Tensor, key: Tensor, masks: list[Tensor], scale: float | None, safe: bool) -> Tensor:
    """A mask is added, or is true where attention is barred. If `safe`, a wholly barred query attends to nothing."""
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    for mask in masks:
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(mask, -math.inf)
    if not safe:
        return scores.softmax(-1)
    barred = scores.detach().amax(-1, keepdim=True) == -math.inf
    return scores.masked_fill(barred, 0).softmax(-1) * ~barred
