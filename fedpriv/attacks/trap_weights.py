"""Trap weights, from Boenisch et al., "When the Curious Abandon Honesty: Federated Learning Is Not Private" (2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.base import Reconstructor
from fedpriv.attacks.dense.crafting import Draft
from fedpriv.attacks.dense.isolation import first_of_each, isolate, ratios, same
from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.dense.rows import Found, Rows, read_each
from fedpriv.attacks.guess import Reconstruction
from fedpriv.attacks.limits import is_selective
from fedpriv.attacks.needs import CLASSES, NUMBERS, Needs
from fedpriv.attacks.readout import read_all
from fedpriv.engine.layout import Layout
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.rng import Key
from fedpriv.settings import Share

_SIGMA = 0.5


@dataclass(frozen=True, kw_only=True)
class TrapWeights(Reconstructor):
    """Malicious: makes each neuron fire for few records, and reads those that a neuron saw alone.

    Half of a neuron's weights are negative. The others have the same sizes, times `s`, which by default is chosen on
    the auxiliary records. `peel` goes beyond the paper, and reads the update as `Readout` does.
    """

    needs: ClassVar[Needs] = NUMBERS, CLASSES

    s: Share | None = None
    peel: bool = False

    def check(self, prior: Prior, recipe: Recipe) -> None:
        Draft.of(Layout.of(prior.model).read(prior.model), prior)

    def craft(self, weights: Tensor, prior: Prior, recipe: Recipe, key: Key) -> Tensor:
        draft = Draft.of(weights, prior)
        low, span = _range(draft.passage)
        negative, positive = (half.to(low) for half in _halves(draft.anatomy.width, len(low), key))
        s = self.s
        if s is None:
            unit = (draft.passage.auxiliary - low) / span
            s = _best_s(unit @ negative.T, unit @ positive.T, recipe.records)
        traps = (negative + s * positive) / span
        draft.set_layer(traps, -traps @ low)
        return draft.weights

    def reconstruct(self, seen: Sequence[SeenUpdate], prior: Prior, key: Key) -> list[Reconstruction]:
        return read_each(seen, prior, key, self._read)

    def _read(self, rows: Rows, key: Key) -> Found:
        # The paper's division says nothing once there is noise or rows have gaps, and that must not pass for safety.
        if self.peel or rows.recipe.noise or is_selective(rows.recipe):
            return read_all(rows, key)
        found = isolate(rows, peel=False).found
        return found + _likeliest_rows(rows, found)


def _range(passage: Passage) -> tuple[Tensor, Tensor]:
    """The construction assumes values in 0 to 1: each value's lowest, and its span."""
    if passage.prior.space.is_image:
        black, step = passage.grid
        return black, 255 * step
    low, high = passage.auxiliary.aminmax(dim=0)
    return low, torch.where(high > low, high - low, 1.0)


def _halves(neurons: int, size: int, key: Key) -> tuple[Tensor, Tensor]:
    """The negative weights, and their positive copies at other random positions."""
    rng = key.generator()
    half = size // 2
    sizes = np.abs(rng.normal(0, _SIGMA, (neurons, half)))
    positions = rng.permuted(np.tile(np.arange(size), (neurons, 1)), axis=1)
    negative, positive = np.zeros((2, neurons, size))
    np.put_along_axis(negative, positions[:, :half], -sizes, axis=1)
    np.put_along_axis(positive, positions[:, half : 2 * half], sizes, axis=1)
    return torch.from_numpy(negative), torch.from_numpy(positive)


def _best_s(negative: Tensor, positive: Tensor, records: int) -> float:
    """The `s` that leaves most records alone on some neuron, given both halves' outputs for auxiliary records."""
    least = (-negative / positive).nan_to_num(torch.inf).float()  # a record fires a neuron once `s` is above this

    def recall(s: float) -> float:
        fires = (least < s).float()
        others = (fires.sum(0) - 1).clamp(min=0) / max(len(fires) - 1, 1)
        alone = ((1 - others) ** (records - 1)).clamp(max=1 - 1e-6)
        return float(1 - (fires @ (1 - alone).log()).exp().mean())

    return float(max((1 - np.geomspace(0.002, 0.9, 80)).tolist(), key=recall))


def _likeliest_rows(rows: Rows, found: Found) -> Found:
    """The other rows' ratios, without repeats. Those nearest to 8-bit levels, or to the usual range, come first."""
    passage = rows.passage
    values = ratios(rows.gradient[rows.gradient[:, -1] != 0])
    if passage.quantised:
        values = passage.rounded(values[passage.off_grid(values).square().mean(1).argsort()])
    else:
        low, span = _range(passage)
        values = values[(((values - low) / span - 0.5).abs() - 0.5).clamp(min=0).sum(1).argsort(stable=True)]
    values = values[first_of_each(same(values, values, passage)) & ~same(values, found.values, passage).any(1)]
    values = values[: max(rows.recipe.records - len(found), 0)]
    return Found(values, passage.statistics.log_odds(values).argmax(1))
