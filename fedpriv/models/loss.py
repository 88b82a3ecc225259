"""Losses. Each gives one number for each record, from that record alone."""

import copy
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.errors import UserError
from fedpriv.models.snapshot import Snapshot
from fedpriv.models.supplied import Supplied
from fedpriv.rng import Key
from fedpriv.space import Space

Loss = Callable[[Tensor, Tensor], Tensor]  # outputs (records, Space.outputs) and labels (records,) to (records,)

_PROBES = 16


def standard_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy where labels are classes, and the squared error where they are numbers."""
    if labels.is_floating_point():
        return (outputs[:, 0] - labels).square()
    return functional.cross_entropy(outputs, labels, reduction="none")


@dataclass(frozen=True)
class CustomLoss(Supplied):
    """What the `loss` key chooses: a function of outputs and labels, a loss module, or the class of one.

    It may give a loss for each record, or their mean or sum. In regression it gets one output for each record, in the
    shape of the labels.
    """

    key: ClassVar[str] = "loss"

    def build(self, space: Space) -> Loss:
        function = self.attempt("when it is made", self._function)
        if isinstance(function, nn.Module) and any(each.requires_grad for each in function.parameters()):
            raise UserError(f"loss: {self.name} has trainable parameters. Move them into the model, or freeze them.")
        outputs, labels = _probes(space)
        loss = _Apart(function, vectorized=False)
        doing = f"on outputs of shape {tuple(_as_labels(outputs, labels).shape)} and {labels.dtype} labels"
        with Key.from_seed(0).as_torch_default(), torch.enable_grad():
            self.attempt(doing, partial(self._check, loss, outputs, labels))
        vectorized = _Apart(function, vectorized=True)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "There is a performance drop")
                vectorized(outputs, labels)
        except (RuntimeError, UserWarning):  # it branches on values, or calls something with no batched form
            return loss
        return vectorized

    def _function(self) -> Any:
        function: Any
        if not inspect.isclass(self.source) and not isinstance(self.source, nn.Module):
            function = partial(self.source, **self.keywords())
            return partial(function, reduction="none") if "reduction" in self.parameters else function
        function = self.source(**self.keywords()) if inspect.isclass(self.source) else copy.deepcopy(self.source)
        if hasattr(function, "reduction"):  # the mean of a loss with class weights would cancel a lone record's weight
            function.reduction = "none"
        return function

    def _check(self, loss: "_Apart", outputs: Tensor, labels: Tensor) -> None:
        before = Snapshot(self.source if isinstance(loss.function, partial) else loss.function)
        alone, together = loss(outputs, labels), loss.function(_as_labels(outputs, labels), labels)
        if place := before.change():
            raise UserError(
                f"loss: {self.name} changes its '{place}' when it is called. One loss serves every client, so that "
                "would carry one's records into another's update, past any clip. Make it a constant."
            )
        if not alone.requires_grad:
            raise UserError(f"loss: {self.name} has no gradient. Compute it from the outputs with torch functions.")
        if together.numel() not in (1, len(labels)):
            raise UserError(f"loss: {self.name} gives shape {tuple(together.shape)}. Give one number for each record.")
        fair = (alone.mean(), alone.sum()) if together.numel() == 1 else (alone,)
        if not any(torch.allclose(together.flatten(), each, rtol=1e-4, atol=1e-6, equal_nan=True) for each in fair):
            raise UserError(
                f"loss: {self.name} gives a record another loss in a batch than alone, so it mixes records or is "
                "random. Compute each record's loss from its own output and label."
            )


def loss_for(space: Space, choice: CustomLoss | None = None) -> Loss:
    if not space.class_shares:
        return standard_loss if choice is None else choice.build(space)
    if choice is not None:
        raise UserError("data.balance_classes: it adjusts the cross-entropy, and `loss` replaces that. Turn one off.")
    return partial(_adjusted, space.class_shares)


def _adjusted(shares: tuple[float, ...], outputs: Tensor, labels: Tensor) -> Tensor:
    """Logit adjustment: the loss supplies how common each class is, so the model learns to leave that out.

    Weights on the classes would aim at the same, but clipping each record's gradient undoes them.
    """
    return standard_loss(outputs + outputs.new_tensor(shares).log(), labels)


@dataclass(frozen=True)
class _Apart:
    """Shows `function` one record at a time, so that it cannot mix them even where the check did not look."""

    function: Loss
    vectorized: bool
    _copies: dict[torch.device, Loss] = field(default_factory=dict, compare=False, repr=False)

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        outputs, function = _as_labels(outputs, labels), self._on(outputs.device)

        def one(output: Tensor, label: Tensor) -> Tensor:
            return function(output[None], label[None]).sum()

        if self.vectorized:
            losses: Tensor = torch.vmap(one)(outputs, labels)
            return losses
        return torch.stack([one(*record) for record in zip(outputs, labels, strict=True)])

    def _on(self, device: torch.device) -> Loss:
        if device.type == "cpu":
            return self.function
        if device not in self._copies:
            with torch.inference_mode(False):  # training shares the copy that an evaluation made
                self._copies[device] = _moved(self.function, device)
        return self._copies[device]


def _moved(function: Loss, device: torch.device) -> Loss:
    """With the tensors that it was given, such as class weights, on `device`."""

    def move(values: dict[str, Any]) -> dict[str, Any]:
        return {name: value.to(device) if isinstance(value, Tensor) else value for name, value in values.items()}

    if isinstance(function, partial):
        return partial(function, **move(function.keywords))
    twin = copy.deepcopy(function)
    vars(twin).update(move(vars(twin)))
    return twin.to(device) if isinstance(twin, nn.Module) else twin


def _as_labels(outputs: Tensor, labels: Tensor) -> Tensor:
    """A column of outputs would broadcast against a row of numeric labels."""
    return outputs[:, 0] if labels.is_floating_point() else outputs


def _probes(space: Space) -> tuple[Tensor, Tensor]:
    """Outputs and labels that are nobody's. The outputs lie in 0 to 1, where every usual loss is defined."""
    generator = Key.from_seed(0).generator()
    outputs = torch.from_numpy(generator.uniform(0.05, 0.95, (_PROBES, space.outputs))).float().requires_grad_()
    if space.is_regression:
        return outputs, torch.from_numpy(generator.random(_PROBES)).float()
    return outputs, torch.from_numpy(generator.integers(space.classes, size=_PROBES))
