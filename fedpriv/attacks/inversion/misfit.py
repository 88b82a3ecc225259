"""How far a candidate's gradient lies from the one that was seen, as a negative log-likelihood.

A gradient's entries are strongly correlated: plain L2 or cosine distance is spent on a few directions that every record
shares. So each layer is compared in the eigenbasis of its auxiliary gradients (as in K-FAC), where the entries are
about independent. Each is weighted by one over its variance: the search's own error plus the defense's noise.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedpriv.attacks.inversion.geometry import Axes
from fedpriv.attacks.inversion.network import Block, Gradient

_DENSE, _OTHER, _ROW_SPACE = 1.2, 1.2, 0.25  # the weights of the three kinds of evidence
_TINY = 1e-30


class Misfit:
    """One block's part of the loss, for each attempt."""

    def __init__(
        self,
        block: Block,
        axes: Sequence[tuple[Axes, Axes] | None],
        seen: Tensor,
        noise: Tensor,
        limits: tuple[Tensor, Tensor] | None,
        records: int,
        is_raw: bool = True,
    ) -> None:
        """`limits` are the least and the most that each entry of a selective upload stands for.

        Unless it `is_raw`, the gradient has passed through a defense, and keeps neither its rows nor its axes.
        """
        self._biased = block.bias is not None
        self._axes = [Axes.join(side) for side in zip(*filter(None, axes), strict=True)] if is_raw else []
        self._seen, self._target = seen, self._rotate(Gradient(seen))
        self._limits = limits
        is_close = is_raw and (limits is None or bool((limits[1] - limits[0]).isfinite().all()))
        if limits is not None:  # so that its power is that of an entry of which something is known
            bounded = limits[0].isfinite() | limits[1].isfinite()
            self._target = self._target / _mean(bounded.float()).sqrt().clamp(min=1e-3)
        self._noise = noise[:, None, None] ** 2
        # A dense layer's entries repeat what its factors say. Elsewhere, many records could fit the entries wrongly.
        entries = seen[0].numel()
        if block.factored:
            freedom = _DENSE * min(entries, records * seen.shape[2])
        else:
            freedom = _OTHER * min(entries, 1000 * records) / records ** (1 / 3)
        self._variance = self._signal() * (entries / freedom)
        self._span = self._row_space(records) if is_close and block.factored and records < min(seen.shape[1:]) else None
        self.expect(1.0)

    def expect(self, error: float) -> None:
        """Set the relative squared error that the search itself is thought to leave."""
        self._error, self._weights = error, 1 / (self._variance * error + self._noise)

    def __call__(self, gradient: Gradient) -> Tensor:
        if self._limits is None:
            gap = self._rotate(gradient) - self._target
        else:
            matrix = gradient.matrix()
            gap = self._rotate(Gradient(matrix - matrix.clamp(*self._limits)))
        loss = (gap.square() * self._weights).sum((1, 2))
        if self._span is None:
            return loss
        span, trust = self._span
        rows = self._whiten(gradient.rows)
        outside = (rows - rows @ span.mT @ span).square().mean(2)
        return loss + _ROW_SPACE * trust * self._seen.shape[2] * (outside / self._error).log1p().sum(1)

    def _signal(self) -> Tensor:
        """Each coordinate's variance before noise: the auxiliary pattern, at the level that the update shows."""
        shape = torch.ones_like(self._target)
        if self._axes:
            shape = shape * self._axes[0].variances[:, :, None] * self._axes[1].variances[:, None]
        power = self._target.square() - self._noise
        least = self._noise * (2 / shape[0].numel()) ** 0.5 + 1e-20
        # First in all, then evenly over the coordinates that stand above the noise.
        level = torch.maximum(_mean(power) / _mean(shape), least)
        clarity = (level * shape / (level * shape + self._noise)).square()
        return torch.maximum(_mean(clarity * power / shape) / (_mean(clarity) + _TINY), least) * shape

    def _rotate(self, gradient: Gradient) -> Tensor:
        if not self._axes:
            return gradient.matrix()
        outputs, inputs = self._axes
        if gradient.deltas is None:
            return outputs.rotate(inputs.rotate(gradient.rows).mT).mT
        return outputs.rotate(gradient.deltas).mT @ inputs.rotate(gradient.rows)

    def _whiten(self, rows: Tensor) -> Tensor:
        inputs = self._axes[1]
        white = inputs.rotate(rows) * (inputs.variances[:, None] * inputs.power).rsqrt()
        # The bias's constant 1 is made to dominate, or inputs could near the row space just by shrinking.
        return torch.cat([white, rows[..., -1:] * 3 * rows.shape[-1] ** 0.5], dim=-1) if self._biased else white

    def _row_space(self, records: int) -> tuple[Tensor, Tensor]:
        """A dense layer's inputs lie in its gradient's row space, whatever the labels, clipping and ReLUs were.

        For one record that fixes them outright. It is trusted as far as the singular values drop after `records`.
        """
        _, values, span = torch.linalg.svd(self._whiten(self._seen).nan_to_num(0, 0, 0), full_matrices=False)
        values = values + 1e-7 * values[:, :1] + _TINY
        blur = (values[:, records] / values[:, records - 1]).square()
        return span[:, :records], (1 - blur).square() / (1 + 10 * blur)


def _mean(values: Tensor) -> Tensor:
    return values.mean((1, 2), keepdim=True)
