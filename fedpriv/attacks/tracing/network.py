"""An adversary's own copy of the model, from which it takes each record's gradient."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.anatomy import Call, loaded, watch
from fedpriv.attacks.devices import differentiable
from fedpriv.attacks.margins import margins
from fedpriv.attacks.tracing.layers import Built, Factored, PerRecord
from fedpriv.engine.layout import Layout
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior
from fedpriv.models import Loss, standard_loss

_HELD_FLOATS = 2**25  # of the gradients that are held at once
_LARGEST_BUILT = 2**19  # parameters
_PASS_RECORDS = 64  # where gradients are built, since a convolution's patches are large
_PROBE_RECORDS = 7  # an unlikely length for any other dimension


@dataclass(frozen=True, eq=False)
class Layer:
    weight: str
    places: Tensor  # of each entry of its matrix in the flat weights
    convolution: nn.Conv2d | None
    factored: bool

    def gradients(self, call: Call, back: Tensor) -> PerRecord:
        """`back` is the gradient of the call's outputs."""
        inputs = call.inputs.detach()
        if (conv := self.convolution) is not None:
            assert not isinstance(conv.padding, str), "such a layer is not followed"
            inputs = functional.unfold(inputs, conv.kernel_size, conv.dilation, conv.padding, conv.stride).mT
            back = back.flatten(2).mT
        if self.factored:
            return Factored(back, functional.pad(inputs, (0, 1), value=1) if call.bias else inputs)
        back = back.flatten(1, -2).mT
        weight = back @ inputs.flatten(1, -2)
        return Built(torch.cat([weight, back.sum(2, keepdim=True)], 2) if call.bias else weight)


class Network:
    """Dense layers and plain 2-D convolutions that are used once are followed for a whole batch, with dropout off.

    Any other matrix, such as an embedding's or a recurrent layer's, takes a pass for each record. Weights and records
    may come from the host, and gradients are on `device`.
    """

    def __init__(self, prior: Prior, role: str) -> None:
        self.device = prior.device
        self._model, self._loss = loaded(prior.model).to(self.device), prior.loss
        self._layout = Layout.of(self._model)
        self._index = self._layout.split(torch.arange(self._layout.size, device=self.device))
        calls, _ = watch(self._model, prior.x[[0] * _PROBE_RECORDS].to(self.device))
        uses = Counter(call.weight for call in calls)
        self._batched = [layer for call in calls if uses[call.weight] == 1 and (layer := self._layer(call))]
        self._looped = [
            Layer(name, places.flatten(1), None, False)
            for name, places in self._index.items()
            if places.ndim > 1
            and places.numel() <= _LARGEST_BUILT
            and name not in {each.weight for each in self._batched}
        ]
        self.layers = self._batched + self._looped
        if not self.layers:
            raise UserError(
                f"{role}: this attack follows a record's gradient through the model's matrices, and it has none that "
                "is trainable and small enough. Use another model, or attack the released one with observer=."
            )
        floats = sum(sum(layer.places.shape) if layer.factored else layer.places.numel() for layer in self.layers)
        self.room = max(16, _HELD_FLOATS // floats)  # how many records' gradients to hold at once

    @torch.no_grad()
    def confidence(self, weights: Tensor, x: Tensor, y: Tensor) -> float:
        """The mean probability of the right label; in regression, a likeness that also runs from 0 to 1."""
        x, y = self._load(weights, x, y)
        found = margins(self._model(x), y)
        return float((found.exp() if y.is_floating_point() else found.sigmoid()).mean())

    def slopes(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, list[PerRecord]]:
        """Each record's margin; and for each layer, the gradient that lowers it."""
        values, slopes = self._follow(weights, x, y, lambda outputs, y: -margins(outputs, y))
        return -values, slopes

    def gradients(self, path: Sequence[Tensor], x: Tensor, y: Tensor, clip: float | None) -> list[PerRecord]:
        """For each layer, each record's gradient of the loss: clipped if asked, and averaged over the path."""
        loss = _cross_entropy if self._loss is standard_loss and not y.is_floating_point() else self._loss
        mean: list[PerRecord] = []
        for count, weights in enumerate(path, 1):
            _, here = self._follow(weights, x, y, loss)
            if clip is not None:
                sizes = (clip / squared_norms(here).sqrt()).clamp(max=1)
                here = [each.scaled(sizes) for each in here]
            mean = [old.blended(new, 1 / count) for old, new in zip(mean, here, strict=True)] if mean else here
        return mean

    def _load(self, weights: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Put the weights into the model, and the records beside it."""
        self._layout.write(self._model, weights.to(self.device))
        return x.to(self.device), y.to(self.device)

    def _follow(self, weights: Tensor, x: Tensor, y: Tensor, loss: Loss) -> tuple[Tensor, list[PerRecord]]:
        x, y = self._load(weights, x, y)
        size = 1 if self._looped else self.room if all(layer.factored for layer in self.layers) else _PASS_RECORDS
        values, parts = zip(
            *(self._pass(*some, loss) for some in zip(x.split(size), y.split(size), strict=True)), strict=True
        )
        return torch.cat(values), [type(each[0]).joined(each) for each in zip(*parts, strict=True)]

    @torch.enable_grad()
    def _pass(self, x: Tensor, y: Tensor, loss: Loss) -> tuple[Tensor, list[PerRecord]]:
        with differentiable(self._model):
            every, outputs = watch(self._model, x)
        values = loss(outputs, y)
        calls = [next(call for call in every if call.weight == layer.weight) for layer in self._batched]
        wanted = [call.outputs for call in calls] + [self._model.get_parameter(each.weight) for each in self._looped]
        backs = torch.autograd.grad(values.sum(), wanted, materialize_grads=True)
        whole = [Built(back.to_dense().flatten(1)[None]) for back in backs[len(calls) :]]
        return values.detach(), [*map(Layer.gradients, self._batched, calls, backs), *whole]

    def _layer(self, call: Call) -> Layer | None:
        places = self._index[call.weight].flatten(1)
        if call.bias:
            places = torch.cat([places, self._index[call.bias][:, None]], 1)
        factored = call.dense and call.inputs.ndim == 2
        if len(call.inputs) != _PROBE_RECORDS or (not factored and places.numel() > _LARGEST_BUILT):
            return None
        if call.dense:
            return Layer(call.weight, places, None, factored)
        conv = self._model.get_submodule(call.weight.rpartition(".")[0])
        if type(conv) is not nn.Conv2d or conv.groups > 1 or isinstance(conv.padding, str):
            return None
        return Layer(call.weight, places, conv, False) if conv.padding_mode == "zeros" else None


def _cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Something with its gradient, which keeps its direction where a record is fitted so well that it would vanish."""
    found = margins(logits, y)
    return -found * torch.sigmoid(-found.detach().clamp(max=20))  # further out, products would underflow


def squared_norms(gradients: Sequence[PerRecord]) -> Tensor:
    """Of each record's gradient, over all these layers."""
    return torch.stack([layer.paired(layer) for layer in gradients]).sum(0)
