"""Picks the way to train a model."""

import copy
import math
from typing import Literal

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedpriv.engine.cohort import Cohort
from fedpriv.engine.layout import Layout
from fedpriv.engine.loop import Loop
from fedpriv.engine.trace import trace
from fedpriv.engine.vocabulary import UntraceableError
from fedpriv.engine.work import Engine
from fedpriv.errors import UserError
from fedpriv.models.loss import Loss, standard_loss

Way = Literal["auto", "loop", "batched", "factored"]

_FACTOR_LIMIT = 4  # factors pay until they are this many times the size of their layer


def engine_for(model: nn.Module, example: Tensor, way: Way = "auto", loss: Loss = standard_loss) -> Engine:
    """An engine for a copy of `model` in training mode. `example` is a small batch of inputs.

    `loss` must keep records apart, as those from `loss_for` do.
    """
    _refuse_untrainable(model)
    if way == "loop":
        return Loop(_private(model), loss, "it was asked for")
    try:
        program = trace(_private(model), example)
    except UntraceableError as reason:
        return Loop(_private(model), loss, f"the model has no fast way, because {reason}")
    layout = Layout.of(model)
    if way == "batched" or not program.ranks.keys() & layout.shapes.keys():
        return Cohort(program, loss, layout, 0, "batched: each group has its own copy of the weights")
    limit, when = (math.inf, "") if way == "factored" else (_FACTOR_LIMIT, " while a group's records are few")
    return Cohort(
        program, loss, layout, limit, f"factored: dense layers keep updates as factors{when}; the rest is batched"
    )


def _private(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).train()


def _refuse_untrainable(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        if isinstance(layer, _BatchNorm):
            raise UserError(
                f"model: layer '{name}' is a {type(layer).__name__}, which mixes the records of a batch and keeps "
                "statistics of them. Use GroupNorm or LayerNorm in its place."
            )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("model: it has no trainable parameters. Set requires_grad on at least one.")
