"""The vectorized way: the module's own forward pass under `torch.vmap`, with a copy of the weights for each owner.

An owner is a group or, under record clipping, a record. Each sees exactly the batch that the loop would give it, so
nothing has to be known about what the module does with a batch.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.engine.draws import Draws
from fedpriv.engine.gradients import Built, Gradients
from fedpriv.engine.kernels import gradients_of, upload
from fedpriv.engine.layout import Layout
from fedpriv.engine.passes import Cost, Pass, UnsupportedError, Weight, stored, unstored
from fedpriv.engine.purity import pure
from fedpriv.engine.rewritten.training_mode import TrainingMode
from fedpriv.engine.schedule import Integers, Step
from fedpriv.models.loss import Loss
from fedpriv.rng import Key

_FEWEST_RECURRENT = 5  # unrolling costs as much Python for a few owners as for many
_TRIAL_SIZES = (1, 3, 2)
_PRODUCTS_PER_ACTIVATION = 50  # a guess, which only decides how much padding is worth one more step


class Mapped:
    """Takes `model` over. Raises `UnsupportedError` unless it vectorizes."""

    headless = None
    splits_batches = is_dense = False

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        self._model, self.record_shape = model, tuple(example.shape[1:])
        self._is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in model.modules())
        self.ranks: Mapping[str, int] = {}
        layout, self._fewest = Layout.of(model), 2  # fewer owners run one by one, in torch's fused kernels
        weights = {name: Weight(stored(model.get_parameter(name).detach())[None]) for name in layout.shapes}
        with pure(model, may_keep_tensors=False):
            held = [self._try(weights, example[:1], records) for records in _TRIAL_SIZES]
        if self._is_recurrent:
            self._fewest = _FEWEST_RECURRENT
        activations = max(1, (held[1] - held[2]) // 2)
        self.cost = Cost(activations, 2 * layout.size, _PRODUCTS_PER_ACTIVATION * activations)

    def _try(self, weights: Mapping[str, Weight], record: Tensor, records: int) -> int:
        """How many numbers a pass of two groups holds for its backward pass."""
        held = []

        def count(tensor: Tensor) -> Tensor:
            held.append(tensor.numel())
            return tensor.detach()

        draws = [Draws(Key.from_seed(0)) for _ in range(2)]
        step = Step(np.zeros((2, records), np.int64), np.full(2, records), np.ones(2))
        x = record.expand(2 * records, *record.shape[1:]).clone()
        ones = torch.ones(len(x), device=x.device)
        work = Pass(step, x, ones, ones, False, weights, lambda: draws)
        try:
            with warnings.catch_warnings(), torch.autograd.graph.saved_tensors_hooks(count, lambda same: same):
                warnings.filterwarnings("error", "There is a performance drop")  # torch would loop, and say so
                self.differentiate(work, lambda outputs, labels: outputs.sum(1))
        except Exception as error:  # the module is the user's, and may fail in any way
            raise UnsupportedError(f"torch.vmap stops with: {str(error).partition('. ')[0]}") from error
        return sum(held)

    def differentiate(self, work: Pass, loss: Loss) -> tuple[Tensor, dict[str, Gradients]]:
        x, step = work.x, work.step
        sizes = step.real.ravel().astype(np.int64) if work.by_record else step.sizes
        owners, width, losses = len(sizes), len(x) // len(sizes), work.scales.new_zeros(len(x))
        found: dict[str, Tensor] = {}
        for size in np.unique(sizes[sizes > 0]).tolist():  # unequal batches go apart, since padding could mix in
            members = np.flatnonzero(sizes == size)
            groups = members // step.rows.shape[1] if work.by_record else members
            rows = upload((members[:, None] * width + np.arange(size)).ravel(), x.device)
            weights = {name: _leaves(weight.values, groups) for name, weight in work.weights.items()}
            # For cuDNN, a recurrent layer would move its weights to one block of memory, which these cannot share.
            with torch.enable_grad(), torch.backends.cudnn.flags(False) if self._is_recurrent else nullcontext():
                outputs = self._outputs(weights, x[rows], [work.draws()[group] for group in groups.tolist()])
                each = loss(outputs, work.y[rows])
            parts = gradients_of(each, list(weights.values()), work.scales[rows])
            losses[rows] = each.detach().to(losses)
            for name, part in zip(weights, parts, strict=True):
                part = stored(part, leading=1).reshape(len(members), -1)
                if len(members) == owners:
                    found[name] = part
                    continue
                if name not in found:
                    found[name] = part.new_zeros(owners, part.shape[1])
                found[name].index_copy_(0, upload(members, x.device), part)
        return losses, {name: Built(rows) for name, rows in found.items()}

    def _outputs(self, weights: dict[str, Tensor], x: Tensor, draws: Sequence[Draws]) -> Tensor:
        vectorized = len(draws) >= self._fewest

        def forward(own: dict[str, Tensor], batch: Tensor, owner: Tensor | int) -> Tensor:
            with TrainingMode(partial(_kept, draws, owner), vectorized):
                out: Tensor = torch.func.functional_call(self._model, own, (batch,))
            return out

        batches = x.unflatten(0, (len(draws), -1))
        if vectorized:
            return torch.flatten(torch.vmap(forward)(weights, batches, torch.arange(len(draws), device=x.device)), 0, 1)
        rows = [dict(zip(weights, row, strict=True)) for row in zip(*map(torch.unbind, weights.values()), strict=True)]
        return torch.cat(list(map(forward, rows, batches, range(len(draws)))))


def _leaves(values: Tensor, groups: Integers) -> Tensor:
    """A row of one parameter for each of these groups."""
    if len(values) == 1:
        values = values.expand(len(groups), *values.shape[1:])
    elif not np.array_equal(groups, np.arange(len(values))):
        values = values.index_select(0, upload(groups, values.device))
    return unstored(values, leading=1).detach().requires_grad_()


def _kept(draws: Sequence[Draws], owner: Tensor | int, site: int, rows: int, width: int, rate: float) -> Tensor:
    """Under `torch.vmap`, `owner` is a tensor that stands for them all."""
    if isinstance(owner, int):
        return torch.from_numpy(draws[owner].kept(site, rows, width, rate).view(np.uint8))
    masks = np.stack([each.kept(site, rows, width, rate) for each in draws]).view(np.uint8)
    return upload(masks, owner.device).index_select(0, owner[None])[0]
