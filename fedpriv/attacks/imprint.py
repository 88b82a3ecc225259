"""The strongest malicious server. It changes weights only, never the architecture.

It has two ways to set the first dense layer. Ladders sort records into bins (Fowl et al., "Robbing the Fed", 2022),
which are peeled one record at a time (Shariati and Alambardar Meybodi). They need an update that is one exact gradient.
Snares each fire for a few records, at a spread of rates as in that second work, and hold up under anything else.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fedpriv.attacks.base import Reconstructor
from fedpriv.attacks.dense.bins import Ladders, read_bins
from fedpriv.attacks.dense.crafting import Draft
from fedpriv.attacks.dense.head import Head
from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.dense.rows import Found, Rows, read_each, with_one
from fedpriv.attacks.guess import Reconstruction
from fedpriv.attacks.limits import is_selective
from fedpriv.attacks.needs import CLASSES, NUMBERS, Needs
from fedpriv.attacks.readout import read_all
from fedpriv.engine.layout import Layout
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.rng import Key

_LADDERS = 3
_MOST_LOAD = 0.85  # records for each neuron. Peeling stalls at about 0.82, and beyond it one long ladder isolates more
_SHUT = 1e3  # standard deviations: a threshold that no record passes
_GOLDEN = (1 + 5**0.5) / 2


@dataclass(frozen=True, kw_only=True)
class Imprint(Reconstructor):
    """Malicious: sorts a batch into the neurons of the first dense layer, and peels it record by record."""

    needs: ClassVar[Needs] = NUMBERS, CLASSES

    def check(self, prior: Prior, recipe: Recipe) -> None:
        Draft.of(Layout.of(prior.model).read(prior.model), prior)

    def craft(self, weights: Tensor, prior: Prior, recipe: Recipe, key: Key) -> Tensor:
        draft = Draft.of(weights, prior)
        if not _room(draft, recipe):  # a part of one snare's row would tell less than the model's own neurons do
            return draft.weights
        head = Head.of(draft)
        clipped = recipe.record_clip is not None or recipe.update_clip is not None
        lossy = is_selective(recipe) or recipe.defended
        blurred = recipe.steps > 1 or lossy or draft.anatomy.dropout or (clipped and recipe.noise > 0)
        if head is None or blurred:
            _set_snares(draft, head, recipe, key)
        else:
            _set_ladders(draft, head, recipe, key)
        return draft.weights

    def reconstruct(self, seen: Sequence[SeenUpdate], prior: Prior, key: Key) -> list[Reconstruction]:
        return read_each(seen, prior, key, _read)


def _read(rows: Rows, key: Key) -> Found:
    ladders = Ladders.of(rows)
    return read_all(rows, key) if ladders is None else read_bins(ladders)


def _set_ladders(draft: Draft, head: Head, recipe: Recipe, key: Key) -> None:
    passage, width, classes = draft.passage, draft.anatomy.width, draft.passage.prior.space.classes
    count = _LADDERS if width >= 4 * _LADDERS and recipe.records <= _MOST_LOAD * width else 1
    lengths = [len(part) for part in torch.arange(width).tensor_split(count)]
    directions, measured = _directions(passage, count, key.child("directions"))
    # A ladder on its own reads only bins of one record, so of a larger batch it takes the tail.
    shares = lengths if count > 1 else [max(width, recipe.records)]
    thresholds = torch.cat([_rungs(*ladder) for ladder in zip(measured.T, lengths, shares, strict=True)])
    directions = torch.cat(
        [direction.expand(length, -1) for direction, length in zip(directions, lengths, strict=True)]
    )

    # Deltas are too small to set off a clip, or else so large that noise without a clip is lost in their rounding.
    gain = max(1e-4 / (width**0.5 * _length(passage)), 1e7 * recipe.noise * recipe.batch_size / recipe.lr)
    size = 1e-9 / width / max(gain, 1.0)  # so that no record moves the logits, and its delta depends on its label alone
    draft.set_layer(size * directions, -size * thresholds)
    # Each label gets a delta of its own, which no few others add up to.
    order = torch.arange(classes)
    jitter = torch.from_numpy(key.child("pulls").generator().uniform(0, 0.5, classes))
    pulls = (1 + (order + jitter) / classes) * (-1) ** order
    head.set(pulls[:, None], gain, logits=math.log(_GOLDEN) * (order % 2))


def _set_snares(draft: Draft, head: Head | None, recipe: Recipe, key: Key) -> None:
    passage, width, classes = draft.passage, draft.anatomy.width, draft.passage.prior.space.classes
    # Rare snares catch records alone. Commoner ones catch the rest once those are peeled, which takes 8-bit levels.
    least, spread = (1.5, 6.0) if passage.quantised or recipe.noise else (0.7, 2.0)
    rates = (least * spread ** torch.linspace(0, 1, width) / recipe.records).clamp(max=0.5 if recipe.records > 1 else 1)
    directions, measured = _directions(passage, width, key.child("directions"))
    centres = measured.mean(0)
    pooled = (measured[:500] - centres).flatten().sort().values
    thresholds = centres + pooled[((1 - rates.double()) * (len(pooled) - 1)).long()]
    live = _room(draft, recipe)
    rates, thresholds[live:] = rates[:live], centres[live:] + _SHUT

    length, gain = _length(passage), 1e-5
    if recipe.noise or is_selective(recipe) or recipe.defended:
        # Fill the clip with this layer's gradient, which then stands as high above the noise as it can.
        share = recipe.lr * recipe.steps / recipe.records**0.5  # of a record's gradient in the update's norm
        clip = recipe.record_clip or (recipe.update_clip or 1.0) / share
        gain = 10 * clip / length / (float(rates.sum()) / classes) ** 0.5
    if recipe.bound is not None:
        # Under noise, fill the bound. Otherwise keep nearly every value below it.
        values, times = passage.auxiliary.abs(), recipe.lr * recipe.steps / recipe.records
        usual = float(values.square().mean().sqrt() if recipe.noise else 2 * values.amax(1).median())
        gain = min(gain, recipe.bound * classes**0.5 / (max(usual, 1.0) * times))
    # Over several steps, large outputs would move the next layer and large deltas would move the thresholds.
    size = 0.2 * gain * length if recipe.steps > 1 else 1e-6 / max(gain, 1.0)
    draft.set_layer(size * directions, -size * thresholds)
    if head is not None:
        pulls = key.child("pulls").normal(classes, classes) / classes**0.5
        head.set(pulls, gain, logits=torch.zeros(classes), lift=1.0 if recipe.steps > 1 else 0.0)


def _room(draft: Draft, recipe: Recipe) -> int:
    """How many neurons may fire, if a client is to send all of their rows. A noisy choice would pass them over."""
    if recipe.keep >= 1 or (recipe.noise and not recipe.ranked):
        return draft.anatomy.width
    # The snares' outputs are so small that of the other layers only the biases have gradients to compete with them.
    biases = sum(len(draft.parts[call.bias]) for call in draft.anatomy.after if call.bias)
    return max(
        int(recipe.records == 1), int(recipe.keep * len(draft.weights) - biases) // (len(draft.passage.columns) + 1)
    )


def _length(passage: Passage) -> float:
    """A typical record's, as it stands in a row."""
    return float(with_one(passage.auxiliary).square().sum(1).mean().sqrt())


def _directions(passage: Passage, count: int, key: Key) -> tuple[Tensor, Tensor]:
    """Random directions along which the auxiliary records have unit variance, and those records' positions."""
    values = passage.auxiliary
    directions = key.normal(count, values.shape[1]).to(values)
    if not passage.prior.space.is_image:  # a table's columns may have any units
        spread = values.std(0, correction=0)
        directions = directions / torch.where(spread > 0, spread, torch.inf)
    measured = values @ directions.T
    spread = measured.std(0, correction=0)
    spread = torch.where(spread > 0, spread, 1.0)
    return directions / spread[:, None], measured / spread


def _rungs(measured: Tensor, count: int, shares: int) -> Tensor:
    """`count` thresholds: one that all records pass, then those under the highest of so many equal `shares` of them.

    Raw quantiles of a sample would give bins of uneven weight, so these are interpolated between a few.
    """
    knots = torch.linspace(-2.5, 2.5, 13).to(measured)
    heights = measured.quantile(torch.special.ndtr(knots)) + 1e-3 * knots
    wanted = torch.special.ndtri(torch.arange(shares - count + 1, shares).to(measured) / shares)
    at = (torch.searchsorted(knots, wanted) - 1).clamp(0, len(knots) - 2)
    rungs = torch.lerp(heights[at], heights[at + 1], (wanted - knots[at]) / (knots[1] - knots[0]))
    return torch.cat([measured.min()[None] - 30, rungs])
