"""The torch functions that a trace accepts, and when each keeps the records of a batch apart."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.engine.passes import UnsupportedError
from fedpriv.engine.traced.forms import Form

Function = Callable[..., Any]


def _spellings(names: str) -> set[Function]:
    """Each name as a function of torch, of torch.nn.functional, and as a method, where it is one."""
    homes = (torch, functional, Tensor)
    return {getattr(home, name) for name in names.split() for home in homes if callable(getattr(home, name, None))}


_ELEMENTWISE_NAMES = (
    "relu relu6 leaky_relu elu selu celu gelu silu mish tanh sigmoid softplus hardtanh hardswish hardsigmoid "
    "abs neg square clamp clone add sub mul div true_divide __rsub__"
)
_ELEMENTWISE = _spellings(_ELEMENTWISE_NAMES)
_POOLS = _spellings("max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d")
_ALONG_DIM = _spellings("softmax log_softmax mean sum amax cat concat")  # `dim` is their second argument
_CASTS = _spellings("float to contiguous")
_TRANSPOSES = _spellings("transpose")
_PERMUTES = _spellings("permute")

QUERIES = _spellings("size dim numel __len__ is_floating_point") | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")
}
RESHAPES = _spellings("view reshape flatten unflatten squeeze unsqueeze")
VIEWS = _CASTS | _TRANSPOSES | _PERMUTES | {Tensor.__getitem__}
CALLS = _ELEMENTWISE | _POOLS | _ALONG_DIM | VIEWS
IN_PLACE: dict[Function, Function] = {
    getattr(home, f"{name}_"): getattr(home, name)
    for name in _ELEMENTWISE_NAMES.split()
    for home in (torch, functional, Tensor)
    if hasattr(home, f"{name}_") and hasattr(home, name)
}


def name_of(function: Function) -> str:
    name = getattr(function, "__name__", repr(function))
    return name_of(function.__self__) if name == "__get__" else name  # type: ignore[attr-defined]


def form_of(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor], constants: list[Tensor]
) -> Form:
    """The form in which a member of `CALLS` runs. `inputs` are its arguments that have a row for each record."""
    if inputs and "out" not in kwargs and all(x.dim() == inputs[0].dim() for x in inputs):
        dims = inputs[0].dim()
        if function in _ELEMENTWISE and all(c.dim() < dims or (c.dim() == dims and len(c) == 1) for c in constants):
            return "either" if not constants and all(x.shape == inputs[0].shape for x in inputs) else "records"
        if function in _POOLS and dims == 4:
            return "images"
        if not constants and _spares_first_dim(function, args[1:], kwargs, dims):
            return "records"
    raise UnsupportedError(f"{name_of(function)} may mix the records of a batch")


def _spares_first_dim(function: Function, args: Sequence[Any], kwargs: dict[str, Any], dims: int) -> bool:
    def within_record(named: Any) -> bool:
        named = named if isinstance(named, list | tuple) else [named]
        return bool(named) and all(isinstance(dim, int) and dim % dims != 0 for dim in named)

    if function in _ALONG_DIM:
        return within_record(args[0] if args else kwargs.get("dim"))
    if function in _TRANSPOSES:
        return len(args) == 2 and within_record(args)
    if function in _PERMUTES:
        return bool(args) and within_record((args[0] if len(args) == 1 else args)[1:])
    if function is Tensor.__getitem__:
        index = args[0] if isinstance(args[0], tuple) else (args[0],)
        plain = all(part is None or isinstance(part, slice) or type(part) is int for part in index)
        return plain and index[:1] == (slice(None),)
    return function in _CASTS
