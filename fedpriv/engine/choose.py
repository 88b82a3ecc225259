"""Picks the way to train a model."""

import copy
import math
from typing import Literal

from torch import Tensor, nn

from fedpriv.engine.cohort import Cohort
from fedpriv.engine.layout import Layout
from fedpriv.engine.loop import Loop
from fedpriv.engine.trace import trace
from fedpriv.engine.vocabulary import UntraceableError
from fedpriv.engine.work import Engine
from fedpriv.models.loss import Loss, standard_loss

Way = Literal["auto", "loop", "batched", "factored"]

_FACTOR_LIMIT = 4  # factors pay until they are this many times the size of their layer


def engine_for(model: nn.Module, example: Tensor, way: Way = "auto", loss: Loss = standard_loss) -> Engine:
    """An engine for a copy of `model` in training mode. `example` is a small batch of inputs.

    `loss` must keep records apart, as those from `loss_for` do.
    """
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
