"""Reads an update whose neurons form ladders: groups that each measure one direction, at rising thresholds.

Two neighbouring rows of a ladder differ by the records between their thresholds: a bin. The binning is that of Fowl
et al., "Robbing the Fed" (2022). A record lies in one bin of every ladder, so one that is alone in some bin can be
peeled from the others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.dense.isolation import first_of_each, on_grid, ratios, same
from fedpriv.attacks.dense.rows import Found, Rows, with_one
from fedpriv.attacks.margins import errors

_AGREE = 1e-4  # relative, between a bin's bias and one record's delta


@dataclass(frozen=True)
class Ladders:
    """Ladder `i` has the neurons from `edges[i]` up to `edges[i + 1]`."""

    rows: Rows
    edges: list[int]

    @staticmethod
    def of(rows: Rows) -> "Ladders | None":
        changes = (rows.weight[1:] != rows.weight[:-1]).any(1).nonzero()[:, 0] + 1
        if 2 * len(changes) >= len(rows.weight) - 1:
            return None
        return Ladders(rows, [0, *changes.tolist(), len(rows.weight)])

    def contents(self) -> Tensor:
        """Each bin's share of the rows. A bin has the number of the neuron below it."""
        above = self.rows.gradient.roll(-1, 0)
        above[[edge - 1 for edge in self.edges[1:]]] = 0
        return self.rows.gradient - above

    def homes(self, values: Tensor) -> Tensor:
        """Each record's bin on each ladder."""
        starts = self.edges[:-1]
        measured = values @ self.rows.weight[starts].T
        bins = [
            start + (torch.searchsorted(-self.rows.bias[start:end], column.contiguous()) - 1).clamp(min=0)
            for start, end, column in zip(starts, self.edges[1:], measured.T, strict=True)
        ]
        return torch.stack(bins, 1)

    def same(self, a: Tensor, b: Tensor) -> Tensor:
        """For each pair, whether they are one record. Two that share all their bins could not have been told apart."""
        return (self.homes(a)[:, None] == self.homes(b)).all(2) | same(a, b, self.rows.passage)


def read_bins(ladders: Ladders) -> Found:
    """The records that peeling frees, then the blends that are left, as far as the batch is expected to hold more."""
    rows, passage = ladders.rows, ladders.rows.passage
    bins = ladders.contents()
    empty = _empty_size(bins, rows)
    amounts = _amounts(bins, ladders, empty)
    values, shown = bins[:0, :-1], bins[:0, -1]
    changed = torch.arange(len(bins), device=bins.device)
    while len(at := changed[bins[changed, -1].abs() > empty]):
        candidates = ratios(bins[at])
        if passage.quantised:
            alone = on_grid(candidates, passage)
            candidates = passage.rounded(candidates)
        else:
            inside = (ladders.homes(candidates) == at[:, None]).any(1)
            alone = inside & (_mismatch(bins[at, -1], amounts).amin(1) < _AGREE)
            if not alone.any():  # amounts are unknown in a sum of clipped updates, but two ladders can still agree
                alone = inside & (ladders.same(candidates, candidates).sum(1) > 1)
        at, candidates = at[alone], candidates[alone]
        new = first_of_each(ladders.same(candidates, candidates)) & ~ladders.same(candidates, values).any(1)
        candidates, amount = candidates[new], bins[at[new], -1]
        if not passage.quantised:  # the exact amount, so that errors do not grow from one record to the next
            off, nearest = _mismatch(amount, amounts).min(1)
            amount = torch.where(off < _AGREE, amounts[nearest], amount)
        homes = ladders.homes(candidates)
        for home in homes.T:
            bins.index_add_(0, home, with_one(candidates) * amount[:, None], alpha=-1)
        values, shown, changed = torch.cat([values, candidates]), torch.cat([shown, amount]), homes.unique()

    # A false record leaves a trace in its other bins, so those with the emptiest bins go first.
    order = (bins[ladders.homes(values), -1].abs() > empty).sum(1).argsort(stable=True)
    values, shown = _with_copies(values[order], shown[order], amounts)
    left = bins[bins[:, -1].abs() > empty]
    # Amounts of opposite sign can make a blend that is worse than no guess.
    centre = passage.auxiliary.mean(0)
    distance, order = (ratios(left) - centre).norm(dim=1).sort()
    left = left[order[distance <= (passage.auxiliary - centre).norm(dim=1).max()]]
    blends = ratios(left)
    fresh = first_of_each(same(blends, blends, passage)) & ~same(blends, values, passage).any(1)
    fresh &= fresh.cumsum(0) <= rows.recipe.records - len(values)
    values, shown = torch.cat([values, blends[fresh]]), torch.cat([shown, left[fresh, -1]])
    return Found(values, _labels(values, shown, amounts, rows))


def _empty_size(bins: Tensor, rows: Rows) -> float:
    """A bias below this is rounding or noise."""
    return max(1e-5 * float(rows.gradient[:, -1].abs().max()), 6 * rows.recipe.noise)


def _amounts(bins: Tensor, ladders: Ladders, empty: float) -> Tensor:
    """For each label, the bias of a bin that holds one such record. The crafted model makes it the same for all."""
    rows, recipe = ladders.rows, ladders.rows.recipe
    amounts = rows.deltas(rows.passage.auxiliary[:1])[:, 0, 0] * recipe.lr / recipe.batch_size
    if recipe.record_clip is not None:
        amounts = amounts * (recipe.record_clip / _error_norms(rows)).clamp(max=1)
    shown = bins[bins[:, -1].abs() > empty, -1]
    if recipe.update_clip is None or not len(shown):
        return amounts
    # Clipping the update scaled all of them alike. Take the largest scale among those that explain the most bins.
    scales = (shown[:, None] / amounts).flatten()
    scales = torch.cat([scales.new_ones(1), scales[(scales > 0) & (scales < 1)]]).sort().values
    votes = torch.searchsorted(scales, scales * (1 + _AGREE)) - torch.searchsorted(scales, scales * (1 - _AGREE))
    return amounts * scales[(votes + scales / 2).argmax()]


def _error_norms(rows: Rows) -> Tensor:
    """For each label, the norm of the gradient of the output's bias, which is nearly all of a record's gradient."""
    prior = rows.passage.prior
    logits = rows.passage.model(prior.x[:1]).detach().expand(prior.space.classes, -1)
    norms: Tensor = errors(prior.loss, logits, torch.arange(len(logits), device=logits.device)).double().norm(dim=1)
    return norms


def _mismatch(shown: Tensor, amounts: Tensor) -> Tensor:
    return (shown[:, None] / amounts - 1).abs()


def _with_copies(values: Tensor, shown: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
    """A record that the batch holds several times shows that multiple of its amount."""
    times = torch.arange(1, 9, device=values.device)
    fits = _mismatch((shown[:, None] / times).flatten(), amounts).amin(1).view(-1, len(times)) < _AGREE
    copies = times[fits.int().argmax(1)]
    return values.repeat_interleave(copies, 0), (shown / copies).repeat_interleave(copies)


def _labels(values: Tensor, shown: Tensor, amounts: Tensor, rows: Rows) -> Tensor:
    """A record's amount names its label. Failing that, its sign and the auxiliary classes make a guess."""
    off, named = _mismatch(shown, amounts).min(1)
    odds = rows.passage.statistics.log_odds(values).masked_fill(shown[:, None] * amounts < 0, -torch.inf)
    return torch.where(off < 30 * _AGREE, named, odds.argmax(1))
