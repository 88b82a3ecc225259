"""The victim's model as a differentiable map from candidate records to their gradient.

Every tensor here has a leading dimension of attempts. An attempt is one restart on one update, with its own weights.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedpriv.attacks.adaptation import Form
from fedpriv.attacks.anatomy import Call, loaded, watch
from fedpriv.attacks.devices import device_of, differentiable
from fedpriv.attacks.inversion.relaxation import Relaxation
from fedpriv.attacks.margins import errors
from fedpriv.engine.layout import Layout
from fedpriv.models import Loss, standard_loss


@dataclass(frozen=True)
class Block:
    """A layer's parameters as one matrix with the bias as its last column, or any other parameter as one row."""

    weight: str
    bias: str | None = None
    layer: bool = False
    factored: bool = False  # a dense layer that each record passes once

    def matrix(self, parts: Mapping[str, Tensor]) -> Tensor:
        weight = parts[self.weight]
        matrix = weight.flatten(2) if self.layer else weight.reshape(len(weight), 1, -1)
        return matrix if self.bias is None else torch.cat([matrix, parts[self.bias][..., None]], dim=2)


@dataclass(frozen=True)
class Gradient:
    """A block's gradient: `rows` itself or, if factored, the sum over records of `outer(deltas, rows)`."""

    rows: Tensor
    deltas: Tensor | None = None

    def matrix(self) -> Tensor:
        return self.rows if self.deltas is None else self.deltas.mT @ self.rows

    def detach(self) -> "Gradient":
        return Gradient(self.rows.detach(), None if self.deltas is None else self.deltas.detach())


@dataclass(frozen=True)
class Pass:
    logits: Tensor
    gradients: list[Gradient]
    spreads: list[Tensor]  # if the pass was exact: how widely the input of each ReLU and max-pool varies


class Network:
    def __init__(self, model: nn.Module, x: Tensor, loss: Loss = standard_loss) -> None:
        """`x` is a few records, on which the model's structure is observed."""
        self.model, self.loss = loaded(model), loss
        for module in self.model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                # A training client normalizes by its own batch.
                module.running_mean = module.running_var = None
        self.layout = Layout.of(self.model)
        with torch.enable_grad(), differentiable(self.model):
            calls, logits = watch(self.model, x)
            self.blocks = _blocks(self.model, self.layout, calls, logits)
        self._widths = {b.weight: self.width(b) for b in self.blocks if b.factored}
        factored = {name for b in self.blocks if b.factored for name in (b.weight, b.bias)}
        self._plain = [name for name in self.layout.shapes if name not in factored]
        with torch.no_grad(), Relaxation({}, {}) as survey:
            self.model(x)
        self.dropouts = survey.dropouts if all(site.shape[0] == len(x) for site in survey.dropouts) else []
        # Of one record, in multiplications. Smoothing makes an activation cost about a hundred.
        self.cost = sum(call.outputs.numel() * (self.layout.shapes[call.weight][1:].numel() + 100) for call in calls)
        self.cost = max(self.cost // len(x), self.layout.size)
        self.vectorized = True
        try:
            self.run(self.layout.read(self.model).expand(2, -1), x.expand(2, *x.shape), torch.ones_like)
        except RuntimeError:
            self.vectorized = False  # such as a recurrent layer, or a branch on the data

    def width(self, layer: Block) -> int:
        return self.layout.shapes[layer.weight][0]

    def split(self, flat: Tensor) -> list[Tensor]:
        """Flat updates as one matrix for each block."""
        parts = self.layout.split(flat)
        return [block.matrix(parts) for block in self.blocks]

    def through(self, forms: Sequence[Form], gradients: Sequence[Gradient], scale: Tensor) -> list[Gradient]:
        """Each attempt's gradient as its defense would send it. Both come `scale` times as large."""
        by_block = torch.cat([gradient.matrix().flatten(1) for gradient in gradients], 1) / scale[:, None]
        flat = by_block.index_select(1, self._places)
        sent = torch.stack([form(row) for form, row in zip(forms, flat, strict=True)])
        return [Gradient(matrix) for matrix in self.split(sent * scale[:, None])]

    @cached_property
    def _places(self) -> Tensor:
        """Of each coordinate of a flat update, among the blocks' entries."""
        coordinates = torch.arange(self.layout.size, device=device_of(self.model))
        return torch.cat([matrix.flatten() for matrix in self.split(coordinates[None])]).argsort()

    def errors(self, labels: Tensor) -> Callable[[Tensor], Tensor]:
        """The slope of these records' mean loss in their logits."""
        return lambda logits: errors(self.loss, logits, labels) / logits.shape[-2]

    def run(
        self,
        weights: Tensor,
        x: Tensor,
        slope: Callable[[Tensor], Tensor],
        widths: Sequence[Tensor] = (),
        masks: Sequence[Tensor] = (),
    ) -> Pass:
        """The gradient of a loss whose slope in the logits is `slope(logits)`. It is differentiable if `x` is.

        `widths` smooth each ReLU and max-pool in turn, and `masks` stand in for each dropout's draw.
        """
        parts = {name: part.detach() for name, part in self.layout.split(weights).items()}
        plain = [parts[name].requires_grad_() for name in self._plain]
        taps = {name: x.new_zeros(*x.shape[:2], width).requires_grad_() for name, width in self._widths.items()}
        # The fused attention kernels have no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), differentiable(self.model):
            logits, inputs, spreads = self._map(len(x), parts, x, taps, list(widths), list(masks))
            slopes = torch.autograd.grad(
                logits, [*plain, *taps.values()], slope(logits), create_graph=x.requires_grad, materialize_grads=True
            )
        named = dict(zip([*self._plain, *taps], slopes, strict=True))
        gradients = [
            Gradient(functional.pad(inputs[b.weight], (0, int(b.bias is not None)), value=1.0), named[b.weight])
            if b.factored
            else Gradient(b.matrix(named))
            for b in self.blocks
        ]
        if not x.requires_grad:
            logits, gradients = logits.detach(), [gradient.detach() for gradient in gradients]
        return Pass(logits, gradients, spreads)

    def differentiate_twice(self, x: Tensor, y: Tensor | None) -> None:
        """Raise torch's own error if this model's gradient has no slope in its input; with `y`, through the loss."""
        x = x[None].clone().requires_grad_()
        run = self.run(self.layout.read(self.model)[None], x, torch.ones_like if y is None else self.errors(y[None]))
        torch.autograd.grad([gradient.matrix().sum() for gradient in run.gradients if gradient.rows.requires_grad], x)

    def _map(self, attempts: int, *arguments: Any) -> Any:
        if attempts > 1 and self.vectorized:
            return torch.vmap(self._forward)(*arguments)
        return _stack([self._forward(*_select(arguments, attempt)) for attempt in range(attempts)])

    def _forward(
        self, parts: dict[str, Tensor], x: Tensor, taps: dict[str, Tensor], widths: list[Tensor], masks: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor], list[Tensor]]:
        with Relaxation({id(parts[name]): name for name in taps}, taps, widths, masks) as relaxation:
            logits = torch.func.functional_call(self.model, parts, (x,))
        return logits, relaxation.inputs, relaxation.spreads


def _blocks(model: nn.Module, layout: Layout, calls: Sequence[Call], logits: Tensor) -> list[Block]:
    """Layers in the order of use, then the other parameters."""
    uses = Counter(name for call in calls for name in (call.weight, call.bias) if name)
    layers = [
        Block(call.weight, call.bias, layer=True, factored=call.dense and _factors(model, call, logits))
        for call in calls
        if uses[call.weight] == 1 and uses[call.bias or call.weight] == 1
    ]
    taken = {name for block in layers for name in (block.weight, block.bias)}
    return layers + [Block(name) for name in layout.shapes if name not in taken]


def _factors(model: nn.Module, call: Call, logits: Tensor) -> bool:
    """Whether this call explains all of its weight's gradient, with one row for each record."""
    if call.inputs.shape[:-1] != logits.shape[:1]:
        return False
    wanted = [call.outputs, model.get_parameter(call.weight)]
    deltas, whole = torch.autograd.grad(logits[:, 0].sum(), wanted, retain_graph=True, materialize_grads=True)
    return bool((deltas.T @ call.inputs - whole).norm() <= 1e-4 * whole.norm())


def _select(tree: Any, index: int) -> Any:
    if isinstance(tree, Tensor):
        return tree.squeeze(0) if len(tree) == 1 else tree[index]
    if isinstance(tree, dict):
        return {name: _select(value, index) for name, value in tree.items()}
    return [_select(value, index) for value in tree]


def _stack(trees: Sequence[Any]) -> Any:
    first = trees[0]
    if isinstance(first, Tensor):
        return first[None] if len(trees) == 1 else torch.stack(list(trees))
    if isinstance(first, dict):
        return {name: _stack([tree[name] for tree in trees]) for name in first}
    return [_stack(values) for values in zip(*trees, strict=True)]
