"""Separates a small batch in which no row holds a record alone.

With fewer records than neurons, the rows span the records and the columns span their deltas. A ReLU makes a record's
deltas zero wherever the record leaves it shut, which singles them out among all blends. The idea is SPEAR's (Dimitrov
et al. 2024). The search here alternates: estimates say which neurons are shut, and the deltas that vanish there give
better estimates. It needs no labels or scales, so clipping and several local steps do not hinder it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.dense.isolation import on_grid, ratios
from fedpriv.attacks.dense.rows import Found, Rows, with_one
from fedpriv.rng import Key

MOST_RECORDS = 64  # a step's cost is cubic in them
_SOFTNESS = (*torch.logspace(-0.5, -2.5, 40).tolist(), 1e-3, 1e-4, 1e-5)


@dataclass(frozen=True)
class Span:
    """Rows of low rank: those that are `live` are nearly `lengths * (columns @ basis)`."""

    rows: Rows
    live: Tensor
    lengths: Tensor
    columns: Tensor
    basis: Tensor  # orthonormal

    @staticmethod
    def of(rows: Rows, gradient: Tensor, records: int, key: Key) -> "Span | None":
        """The part of `gradient` that stands above noise and rounding, or None where the method cannot work."""
        live = gradient.norm(dim=1) > 1e-5 * rows.gradient.norm(dim=1)
        kept = gradient[live]
        if not rows.anatomy.gated or records > min(MOST_RECORDS, len(kept) - 2, kept.shape[1] - 1):
            return None
        lengths = kept.norm(dim=1, keepdim=True)
        even = kept if rows.noise else kept / lengths  # so that every row has the same error
        sketch = key.normal(kept.shape[1], records + 8).to(kept)
        for _ in range(3):
            sketch = torch.linalg.qr(even.T @ torch.linalg.qr(even @ sketch).Q).Q
        _, spectrum, turn = torch.linalg.svd(even @ sketch, full_matrices=False)
        noise = rows.noise * (len(kept) ** 0.5 + kept.shape[1] ** 0.5)
        basis = (turn @ sketch.T)[spectrum > max(1.05 * noise, 1e-5 * float(spectrum.norm()))][:records]
        return Span(rows, live, lengths, kept / lengths @ basis.T, basis) if len(basis) else None

    def separate(self, estimates: Tensor) -> tuple[Found, Tensor]:
        """Better records from one estimate for each dimension of the span, and which of them are verified."""
        rows, columns, rank = self.rows, self.columns, len(self.basis)
        squares = (columns[:, :, None] * columns[:, None, :]).flatten(1)
        ridge = 1e-13 * torch.eye(rank).to(columns)
        reach = torch.cat([rows.weight, rows.bias[:, None]], 1)[self.live] @ self.basis.T
        records = with_one(estimates) @ self.basis.T
        deltas = torch.linalg.pinv(records).T @ columns.T
        for softness in _SOFTNESS:
            z = records @ reach.T * (records @ self.basis[:, -1:]).sign()
            shut = torch.special.ndtr(-z / (softness * z.std(1, keepdim=True) + 1e-300))
            # Reweighted least squares, which counts the deltas that are not zero more than it weighs them.
            weights = (shut + 1e-2 * softness) / (functional.normalize(deltas).square() * len(columns) + softness**2)
            moments = (functional.normalize(weights) @ squares).view(rank, rank, rank) + ridge
            mixes = functional.normalize(torch.linalg.solve(moments, records))
            deltas, records = mixes @ columns.T, torch.linalg.pinv(mixes).T

        records = records @ self.basis
        values = ratios(records)
        if rows.passage.quantised:
            exact = on_grid(values, rows.passage)
            values = torch.where(exact[:, None], rows.passage.rounded(values), values)
        else:
            zeros = functional.normalize(deltas).abs() < 1e-5
            wrong = (zeros != (rows.outputs(values)[:, self.live] <= 0)).double().mean(1)
            drift = 0.15 if rows.recipe.steps > 1 else 0.0  # later steps met other weights
            agree = (wrong <= drift) & (zeros.sum(1) >= rank)
            exact = agree.all().expand(rank)  # one wrong delta bends every record
        full = values.new_zeros(rank, len(self.live))
        full[:, self.live] = deltas * self.lengths.T * records[:, -1:]
        return Found(values, rows.best_labels(values, full)), exact
