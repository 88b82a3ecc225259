"""Picks the way to train a model."""

import copy
import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.engine.cohort import Cohort
from fedpriv.engine.layout import Layout
from fedpriv.engine.loop import Loop
from fedpriv.engine.mapped import Mapped
from fedpriv.engine.passes import UnsupportedError
from fedpriv.engine.traced.trace import trace
from fedpriv.engine.work import Engine, Group, Rule
from fedpriv.models.batch_norm import batch_norms
from fedpriv.models.loss import Loss, standard_loss
from fedpriv.rng import Key

Way = Literal["auto", "loop", "vectorized", "batched", "factored"]

_TRIAL_GROUPS = 5  # enough to be vectorized
_AGREEMENT = 1e-3
_FACTOR_LIMIT = 4  # factors pay until they are this many times the size of their layer


def engine_for(model: nn.Module, example: Tensor, way: Way = "auto", loss: Loss = standard_loss) -> Engine:
    """An engine for a copy of `model` in training mode. `example` is a small batch of inputs.

    `loss` must keep records apart, as those from `loss_for` do.
    """
    if way == "loop":
        return Loop(_private(model), loss, "it was asked for")
    if way == "vectorized":
        return _vectorized(model, example, loss, "it was asked for")
    try:
        program = trace(_private(model), example)
    except UnsupportedError as reason:
        return _vectorized(model, example, loss, str(reason))
    layout = Layout.of(model)
    if way == "batched" or not program.ranks.keys() & layout.shapes.keys():
        return Cohort(program, loss, layout, 0, "batched: each group has its own copy of the weights")
    limit, when = (math.inf, "") if way == "factored" else (_FACTOR_LIMIT, " while a group's records are few")
    description = f"factored: dense layers keep updates as factors{when}; the rest is batched"
    return Cohort(program, loss, layout, limit, description)


def _vectorized(model: nn.Module, example: Tensor, loss: Loss, why: str) -> Engine:
    try:
        mapped = Mapped(_private(model), example)
        _compare(mapped, model, example)
    except UnsupportedError as reason:
        causes = " and ".join(dict.fromkeys((why, str(reason))))
        return Loop(_private(model), loss, f"one group at a time, because {causes}")
    return Cohort(
        mapped, loss, Layout.of(model), 0, f"vectorized: its own forward pass under torch.vmap, because {why}"
    )


def _compare(mapped: Mapped, model: nn.Module, example: Tensor) -> None:
    """Some of torch's batching rules are faulty, so try them against the loop, on random records."""
    key, layout, shape = Key.from_seed(0), Layout.of(model), (_TRIAL_GROUPS * 3, *example.shape[1:])
    x = key.normal(*shape).to(example.device)
    x = x.to(example.dtype) if example.is_floating_point() else (x > 0).to(example.dtype)
    groups = [Group([rows], key.child("group", int(rows[0]))) for rows in np.arange(len(x)).reshape(_TRIAL_GROUPS, 3)]

    def loss(outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs.cumsum(1).sin().sum(1)

    engines = Cohort(mapped, loss, layout, 0, ""), Loop(_private(model), loss, "")
    fast, slow = (
        torch.cat([chunk.full() for chunk in engine.train(layout.read(model), x, x, groups, Rule(1.0))])
        for engine in engines
    )
    if not (fast - slow).norm() <= _AGREEMENT * slow.norm():
        raise UnsupportedError("torch.vmap gave other gradients in a trial")


def _private(model: nn.Module) -> nn.Module:
    twin = copy.deepcopy(model).train()
    for layer in batch_norms(twin).values():
        if layer.training:  # the statistics that it would keep are never read
            layer.track_running_stats, layer.running_mean, layer.running_var = False, None, None
    return twin
