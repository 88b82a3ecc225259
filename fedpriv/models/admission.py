"""Before round 1, a model is accepted, converted or refused. The trials use records that are nobody's."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import torch
from torch import Tensor, nn

from fedpriv.errors import UserError
from fedpriv.models.batch_norm import Treatment, batch_norms, is_settled, is_too_narrow, treat
from fedpriv.models.trial import FOLLOWED, Trial, probes
from fedpriv.rng import Key
from fedpriv.space import Space

BatchNormPolicy = Literal["auto", "batch", "group", "frozen"]

_TOLD: dict[Treatment, str] = {
    "batch": "trains on each batch's own statistics. The global model's statistics are measured on the clients' "
    "records before each evaluation, and are not protected.",
    "group": "became group norm, which keeps records apart and has no statistics. The saved weights need the same "
    "conversion: load them into fedpriv.models.with_group_norm(model).",
    "frozen": "keeps the statistics that it came with, in training too.",
}


@dataclass(frozen=True, eq=False)
class Admitted:
    model: nn.Module
    notes: tuple[str, ...]  # what the user should know of how it will be trained


def admit(
    model: nn.Module,
    space: Space,
    batch_norm: BatchNormPolicy = "auto",
    *,
    unit: Literal["user", "instance"] | None = None,
    watched: bool = False,
) -> Admitted:
    """Takes `model` over. `unit` is what DP protects, if anything; `watched` is whether an adversary sees rounds.

    Lazy layers get their weights from torch's generator, as the other layers did.
    """
    notes = []
    if type(model).train is not nn.Module.train and _copy(model).train() is None:
        raise UserError("model: its train method does not return the module, as torch's does. Add `return self`.")
    if any(map(nn.parameter.is_lazy, chain(model.parameters(), model.buffers()))):
        modes = {layer: layer.training for layer in model.modules()}
        Trial.of(model.eval(), probes(space, 0), Key.from_seed(int(torch.randint(2**62, ()))))
        for layer, training in modes.items():
            layer.training = training
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("model: it has no trainable parameters. Set requires_grad on at least one.")
    if others := {each.dtype for each in model.parameters() if each.is_floating_point()} - {torch.float32}:
        model.float()
        notes.append(f"The model's {', '.join(sorted(map(str, others)))} weights became float32.")
    notes += _settle_batch_norm(model, batch_norm, private=unit is not None, watched=watched)
    notes += _try_out(model, space, unit)
    return Admitted(model.train(), tuple(notes))


def with_group_norm(model: nn.Module, batch_norm: BatchNormPolicy = "auto") -> nn.Module:
    """A copy of the model as a run under DP converts it, which takes that run's saved weights."""
    twin = _copy(model)
    list(_settle_batch_norm(twin, batch_norm, private=True, watched=False))
    return twin


def _settle_batch_norm(model: nn.Module, policy: BatchNormPolicy, private: bool, watched: bool) -> Iterator[str]:
    if not (layers := batch_norms(model)):
        return
    if policy == "batch" and private:
        raise UserError(
            f"batch_norm: the statistics of layer '{next(iter(layers))}' would leave the clients with no clip and no "
            "noise. Use batch_norm=auto, or privacy=none."
        )
    in_training = _copy(model).train()  # a model's own `train` may keep layers in evaluation mode
    treatments: dict[str, Treatment] = {}
    for name, layer in layers.items():
        keeps_statistics = layer.running_mean is not None
        if policy != "auto":
            treatments[name] = policy
        elif is_settled(layer) or (keeps_statistics and not in_training.get_submodule(name).training):
            treatments[name] = "frozen"
        elif private or watched or not keeps_statistics:
            treatments[name] = "frozen" if keeps_statistics and is_too_narrow(layer) else "group"
        else:
            treatments[name] = "batch"
    treat(model, treatments)
    for treatment, told in _TOLD.items():
        if names := [name for name, each in treatments.items() if each == treatment]:
            yield f"Batch norm in {_listed(names)} {told} The key batch_norm chooses."


def _try_out(model: nn.Module, space: Space, unit: str | None) -> Iterator[str]:
    x, other = probes(space, 0), probes(space, 1)
    other[FOLLOWED] = x[FOLLOWED]
    evaluated, trained = ([Trial.of(_copy(model).train(mode), each) for each in (x, other)] for mode in (False, True))
    for trial in (evaluated[0], trained[0]):
        _check_outputs(trial.outputs, (len(x), space.outputs))
    if place := evaluated[0].first_mixing(evaluated[1]):
        raise UserError(
            f"model: a record's output depends on the other records of its batch, {place}. "
            "Give recurrent and attention layers batch_first=True, and reduce over no other record."
        )
    if not batch_norms(model) and (place := trained[0].first_mixing(trained[1])):
        if unit == "instance":
            raise UserError(
                f"model: in training it mixes the records of a batch, {place}, so a record has no gradient of its own "
                "to clip. Remove the mixing, or use privacy.unit=user."
            )
        yield f"In training the model mixes the records of a batch, {place}. A batch holds one client's records only."
    yield from _check_state(model, x, evaluated[0], trained)
    if idle := trained[0].without_gradient():
        if len(idle) == sum(parameter.requires_grad for parameter in model.parameters()):
            raise UserError("model: its output depends on no trainable parameter. Look for detach() or no_grad().")
        yield f"No gradient reached {_listed(idle)} in a trial. Freeze what is unused, or it is sent and noised too."


def _check_outputs(outputs: object, shape: tuple[int, int]) -> None:
    if not isinstance(outputs, Tensor) or outputs.shape != shape or not outputs.is_floating_point():
        found = f"shape {tuple(outputs.shape)}" if isinstance(outputs, Tensor) else f"a {type(outputs).__name__}"
        raise UserError(
            f"model: for {shape[0]} records it returns {found}, but the data needs one float tensor of shape {shape}: "
            "a logit for each class, or one column in regression. An argument named num_classes gets that width."
        )


def _check_state(model: nn.Module, x: Tensor, evaluated: Trial, trained: list[Trial]) -> Iterator[str]:
    """Only gradients leave a client, so a model may learn in no other way."""
    if changed := _differing(dict(model.named_parameters()), dict(trained[0].model.named_parameters())):
        raise UserError(
            f"model: its forward pass changes parameter '{changed[0]}', outside any gradient and any clip. "
            "Remove that step; in an Embedding it is max_norm."
        )
    before, *after = (dict(each.named_buffers()) for each in (model, trained[0].model, trained[1].model))
    own = tuple(f"{name}." for name in batch_norms(model))
    changed = [name for name in _differing(before, after[0]) if not name.startswith(own)]
    if learned := [name for name in _differing(*after) if name in changed]:
        twin = _copy(model).eval()
        for name in learned:
            layer, _, attribute = name.rpartition(".")
            setattr(twin.get_submodule(layer), attribute, after[0][name])
        if not torch.equal(Trial.of(twin, x).outputs, evaluated.outputs):
            raise UserError(
                f"model: buffer '{learned[0]}' learns from the records and shapes predictions, but buffers never leave "
                "a client. Make it a parameter or a constant; in a norm layer, set track_running_stats=False."
            )
    if changed:
        yield f"Training changes buffer {_listed(changed)}. Each client starts it afresh, and it is never sent."


def _differing(first: dict[str, Tensor], second: dict[str, Tensor]) -> list[str]:
    def same(one: Tensor, other: Tensor) -> bool:
        return one.shape == other.shape and bool(((one == other) | ((one != one) & (other != other))).all())

    return [name for name, value in second.items() if name not in first or not same(first[name], value)]


def _copy(model: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(model)
    except Exception as error:  # the module is the user's, and may hold anything
        raise UserError(f"model: copy.deepcopy fails on it, with {error!r}. Each party needs a copy.") from error


def _listed(names: list[str]) -> str:
    return f"'{names[0]}'" + (f" and {len(names) - 1} more" if names[1:] else "")
