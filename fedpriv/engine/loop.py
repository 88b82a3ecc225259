"""One group at a time, with plain autograd. It runs any module, and is the oracle for the fast ways."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedpriv.engine.draws import Draws
from fedpriv.engine.kernels import keep_full_precision, upload
from fedpriv.engine.layout import Layout
from fedpriv.engine.rewritten.training_mode import TrainingMode
from fedpriv.engine.seeding import seeded_on
from fedpriv.engine.work import Group, Rule, Updates
from fedpriv.errors import RunError
from fedpriv.models.loss import Loss

_CHUNK_FLOATS = 2**22


@dataclass(frozen=True)
class Rows:
    """Updates that are built in full."""

    groups: NDArray[np.int64]
    losses: Tensor
    dropped: Tensor
    rows: Tensor

    def norms(self) -> Tensor:
        return self.rows.double().square().sum(1).sqrt().to(self.rows.dtype)

    def weighted_sum(self, scales: Tensor) -> Tensor:
        used = self.rows.double().where(scales[:, None] != 0, 0)
        return (scales.double() @ used).to(self.rows.dtype)

    def full(self, which: Tensor | None = None) -> Tensor:
        return self.rows.clone() if which is None else self.rows[which]


def in_chunks(groups: int, size: int) -> Iterator[NDArray[np.int64]]:
    """The positions of so many groups, in chunks whose updates of this size can be kept in full."""
    step = max(1, _CHUNK_FLOATS // size)
    return (np.arange(start, min(start + step, groups)) for start in range(0, groups, step))


class Loop:
    """Trains `model` itself, so it must be given a copy of its own."""

    def __init__(self, model: nn.Module, loss: Loss, reason: str) -> None:
        self.description = f"loop: {reason}"
        self._model, self._loss = model, loss
        self._layout = Layout.of(model)
        self._shared = dict(model.named_parameters())
        self._parameters = [model.get_parameter(name) for name in self._layout.shapes]
        self._frozen = {name: each.detach().clone() for name, each in self._shared.items() if not each.requires_grad}
        self._changed: dict[str, Tensor] = {}  # read once a chunk, as that waits for the device

    def train(self, weights: Tensor, x: Tensor, y: Tensor, groups: Sequence[Group], rule: Rule) -> Iterator[Updates]:
        keep_full_precision()
        starts = weights.detach().expand(len(groups), -1)
        for chunk in in_chunks(len(groups), self._layout.size):
            updates = Rows(
                chunk,
                losses=weights.new_zeros(len(chunk)),
                dropped=weights.new_zeros(len(chunk), dtype=torch.int64),
                rows=weights.new_zeros(len(chunk), self._layout.size),
            )
            for row, index in enumerate(chunk.tolist()):
                # Randomness other than plain dropout, such as `torch.randn_like`, has to come from a global generator.
                with seeded_on(x.device, groups[index].key.child("module")):
                    self._train_one(starts[index], x, y, groups[index], rule, updates, row)
            changed, self._changed = self._changed, {}
            if name := next((name for name, flag in changed.items() if flag), None):
                raise _changed(name)
            yield updates

    def _train_one(self, weights: Tensor, x: Tensor, y: Tensor, group: Group, rule: Rule, out: Rows, row: int) -> None:
        draws, model = Draws(group.key), self._fresh()
        for batch in group.batches:
            self._layout.write(self._model, current := weights - out.rows[row])
            total, rows = torch.zeros_like(weights), upload(batch.copy(), x.device)
            if rule.noise:
                total += rule.noise * upload(draws.noise(len(weights)), x.device).to(weights)
            for part in rows.split(len(rows) if rule.record_clip is None else 1) if len(rows) else ():
                loss, gradient = self._gradient(
                    model if rule.record_clip is None else self._fresh(), x[part], y[part], draws
                )
                if rule.record_clip is not None:
                    gradient = gradient.double()  # the factor may be too small for float32
                    is_finite = (norm := torch.linalg.vector_norm(gradient)).isfinite()
                    gradient = (gradient * (rule.record_clip / norm).clamp(max=1)).where(is_finite, 0)
                    loss = loss.where(is_finite, 0)
                    out.dropped[row] += ~is_finite
                total += gradient
                out.losses[row] += loss
            if rule.record_clip is not None:  # the next record of the batch would meet a changed weight
                self._check_values(self._layout.split(current))
            divisor = max(len(rows), 1) if group.divisor is None else group.divisor
            out.rows[row].add_(total, alpha=rule.lr / divisor)
        self._check_values(self._frozen)

    def _check_values(self, expected: Mapping[str, Tensor]) -> None:
        """A write through `.data` leaves a parameter's version as it was."""
        for name, values in expected.items():
            now = self._shared[name].detach()
            if not (now.is_cpu and now.equal(values.to(now))):
                differs = ~now.isclose(values.to(now), 0, 0, equal_nan=True).all()
                self._changed[name] = differs | self._changed.get(name, False)

    def _fresh(self) -> nn.Module:
        """A twin that shares the parameters alone, so that no other state carries one unit's data to the next."""
        return copy.deepcopy(self._model, {id(parameter): parameter for parameter in self._shared.values()})

    @torch.enable_grad()
    def _gradient(self, model: nn.Module, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        versions = [parameter._version for parameter in self._shared.values()]
        with TrainingMode(lambda *site: torch.from_numpy(draws.kept(*site).view(np.uint8)), vectorized=False):
            outputs = model(x)
        for (name, parameter), version in zip(self._shared.items(), versions, strict=True):
            if parameter._version != version:  # it would carry these records to the next unit, past any clip
                raise _changed(name)
        loss = self._loss(outputs, y).sum()
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        return loss.detach(), torch.cat([gradient.to_dense().reshape(-1) for gradient in gradients])


def _changed(name: str) -> RunError:
    return RunError(f"The model's forward pass changed parameter '{name}'. Remove that step.")
