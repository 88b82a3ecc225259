"""Turns a module into a `Program` by watching the torch functions that its forward pass calls.

Only functions that are known to keep records apart are accepted. Anything else, which includes every way of reading
a tensor's values, stops the trace. So the program cannot depend on the data that it was traced with.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedpriv.engine.draws import DROPOUTS, mask_shape
from fedpriv.engine.layout import Layout
from fedpriv.engine.passes import UnsupportedError
from fedpriv.engine.purity import pure
from fedpriv.engine.traced import vocabulary
from fedpriv.engine.traced.convolution import Convolution, pair
from fedpriv.engine.traced.dense import Dense
from fedpriv.engine.traced.forms import Form
from fedpriv.engine.traced.functions import Call, Dropout, Operand, Reshape, replaced
from fedpriv.engine.traced.norms import FixedNorm, GroupNorm, LayerNorm
from fedpriv.engine.traced.operation import Operation
from fedpriv.engine.traced.program import Node, Program
from fedpriv.engine.traced.rewrite import simplified

# A module may read its batch size. These must all give one program; a size costs nothing, as no values are computed.
_BATCH_SIZES = (2, 3, 1, 10, 2**16 + 1)


def trace(model: nn.Module, example: Tensor) -> Program:
    """Raises `UnsupportedError`, with the reason, unless the program is sure to do what the module does."""
    tensors = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    with pure(model, may_keep_tensors=True):  # a stand-in that it keeps is of no use in the next call
        first, *others = (_Recorder(tensors, size).record(model, example) for size in _BATCH_SIZES)
    if any(other != first for other in others):
        raise UnsupportedError("its forward pass changes with the batch size or from call to call")
    constants = {name: tensor.detach() for name, tensor in tensors.items()}
    return Program(first, tuple(example.shape[1:]), constants, frozenset(Layout.of(model).shapes))


class _Recorder(TorchFunctionMode):
    """Hands the module stand-ins, which repeat one record of zeros, and notes what it does with them."""

    def __init__(self, tensors: dict[str, Tensor], size: int) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in tensors.items()}
        self._size = size
        self._nodes: list[Node] = []
        self._values: dict[Tensor, int] = {}  # which node's output each stand-in holds now
        self._memory: dict[Tensor, Tensor] = {}  # the stand-in whose memory each may share
        self._sites = 0
        self._trains = False

    def record(self, model: nn.Module, example: Tensor) -> list[Node]:
        x = self._stand_in(example[:1], 0)
        try:
            with torch.enable_grad(), self:
                logits = model(x)
        except Exception as error:  # the module is the user's, and may reject a stand-in in any way
            raise UnsupportedError(f"tracing it raised {error!r}") from error
        if not isinstance(logits, Tensor) or logits.dim() != 2 or not self._trains:
            raise UnsupportedError("its output is not one row of trainable logits for each record")
        return simplified(self._nodes, self._index(logits))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in vocabulary.QUERIES:
            return func(*args, **kwargs)
        if not torch.is_grad_enabled():
            raise UnsupportedError("it runs a custom autograd function, or turns gradients off")
        in_place = kwargs.pop("inplace", False) or func in vocabulary.IN_PLACE
        func = vocabulary.IN_PLACE.get(func, func)
        out = self._record(func, tuple(args), kwargs)
        if not in_place:
            return out
        target, index = args[0], self._values[out]
        for other, memory in self._memory.items():
            if memory is self._memory[target]:
                self._values.pop(other, None)
        self._values[target] = index
        return target

    def _record(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        if func in vocabulary.RESHAPES:
            self._index(x := args[0])
            out = func(*args, **kwargs)
            if out.dtype != x.dtype or out.shape[:1] != x.shape[:1]:
                raise UnsupportedError(f"{func.__name__} moves values between records")
            return self._add(Reshape(tuple(out.shape[1:])), [x], out[:1], shares=x)
        if func in DROPOUTS:
            return self._dropout(func, args[0], **kwargs)
        if func in _LAYERS:
            x, operation = _LAYERS[func](self, *args, **kwargs)
            self._index(x)
            return self._add(operation, [x], self._on_one_record(func, args, kwargs))
        if func not in vocabulary.CALLS:
            raise UnsupportedError(f"it calls {vocabulary.name_of(func)}, which has no batched form")
        return self._call(func, args, kwargs)

    def _call(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
        inputs: list[Tensor] = []
        constants: list[Tensor] = []

        def operand(tensor: Tensor) -> Operand:
            if id(tensor) not in self._names:
                self._index(tensor)
                inputs.append(tensor)
                return Operand(len(inputs) - 1)
            if tensor.requires_grad:
                raise UnsupportedError(f"it passes parameter '{self._names[id(tensor)]}' to {func.__name__}")
            constants.append(tensor)
            return Operand(self._names[id(tensor)])

        positional, named = replaced((args, kwargs), Tensor, operand)
        form: Form = vocabulary.form_of(func, args, kwargs, inputs, constants)
        out = self._on_one_record(func, args, kwargs)
        if not isinstance(out, Tensor) or not out.is_floating_point():
            raise UnsupportedError(f"{func.__name__} does not return one tensor of floats")
        return self._add(
            Call(func, positional, named, form), inputs, out, inputs[0] if func in vocabulary.VIEWS else None
        )

    def _dropout(self, func: Callable[..., Any], x: Tensor, p: float, training: bool) -> Tensor:
        self._index(x)
        if not training or p == 0:
            return x
        if not 0 < p < 1 or (shape := mask_shape(func, x)) is None:
            raise UnsupportedError(f"it calls {func.__name__} at rate {p} on {x.dim()} dimensions")
        self._sites += 1
        return self._add(Dropout(self._sites - 1, p, shape), [x], x[:1])

    def _dense(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Operation]:
        _require(input.dim() >= 2, "a dense layer runs across records")
        return input, Dense(self._name(weight, 2), self._optional(bias))

    def _convolution(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> tuple[Tensor, Operation]:
        _require(input.dim() == 4 and groups == 1, "a convolution is grouped, or runs across records")
        kernel, size = pair(weight.shape[2:]), None
        if padding == "same":
            padding = [gap * (span - 1) // 2 for gap, span in zip(pair(dilation), kernel, strict=True)]
            size = None if all(span % 2 for span in kernel) else pair(input.shape[2:])
        geometry = (kernel, pair(stride), pair(0 if padding == "valid" else padding), pair(dilation), size)
        return input, Convolution(self._name(weight, 4), self._optional(bias), *geometry)

    def _group_norm(
        self, input: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Operation]:
        _require(input.dim() == 4, "a group norm runs on something other than images")
        return input, GroupNorm(self._optional(weight), self._optional(bias), eps, num_groups)

    def _batch_norm(self, input: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> tuple[Tensor, Operation]:
        _require(not options["training"], "a batch norm mixes the records of a batch")
        _require(input.dim() == 4, "a batch norm runs on something other than images")
        affine = self._optional(options["weight"]), self._optional(options["bias"])
        return input, FixedNorm(*affine, options["eps"], self._name(mean, 1), self._name(variance, 1))

    def _layer_norm(
        self, input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Operation]:
        _require(len(normalized_shape) == 1 < input.dim(), "a layer norm spans more than a record's last dimension")
        return input, LayerNorm(self._optional(weight), self._optional(bias), eps)

    def _name(self, parameter: Tensor, dims: int) -> str:
        _require(id(parameter) in self._names and parameter.dim() == dims, "a layer's weight is not a plain parameter")
        self._trains |= parameter.requires_grad
        return self._names[id(parameter)]

    def _optional(self, vector: Tensor | None) -> str | None:
        return None if vector is None else self._name(vector, 1)

    def _index(self, tensor: Tensor) -> int:
        _require(tensor in self._values, "it uses a tensor made elsewhere, or changed through a view")
        return self._values[tensor]

    def _on_one_record(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def first(tensor: Tensor) -> Tensor:
            return tensor[:1].clone() if tensor in self._values else tensor.detach()

        return func(*replaced(args, Tensor, first), **replaced(kwargs, Tensor, first))

    def _add(self, operation: Operation, inputs: list[Tensor], record: Tensor, shares: Tensor | None = None) -> Tensor:
        self._nodes.append(Node(operation, tuple(map(self._index, inputs)), tuple(record.shape[1:])))
        return self._stand_in(record, len(self._nodes), shares)

    def _stand_in(self, record: Tensor, index: int, shares: Tensor | None = None) -> Tensor:
        tensor = record.new_zeros(record.shape[1:]).expand(self._size, *record.shape[1:])
        self._values[tensor] = index
        self._memory[tensor] = tensor if shares is None else self._memory[shares]
        return tensor


_LAYERS: dict[object, Callable[..., tuple[Tensor, Operation]]] = {
    nn.functional.linear: _Recorder._dense,
    nn.functional.conv2d: _Recorder._convolution,
    nn.functional.group_norm: _Recorder._group_norm,
    nn.functional.batch_norm: _Recorder._batch_norm,
    nn.functional.layer_norm: _Recorder._layer_norm,
}


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)
