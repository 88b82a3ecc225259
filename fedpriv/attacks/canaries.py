"""Crafting canary records, and the weights at which they show best.

A guarantee holds for all records and all weights, so the auditor may choose both. With its first layer at zero, a
network's activations ignore the input, and that layer's gradient is linear in it. So a record can be made as long as
one likes, its negative has the opposite gradient, and in a dense layer each feature has coordinates of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedpriv.engine import Engine, Group, Layout, Rule
from fedpriv.rng import Key
from fedpriv.space import Space

_EXCESS = 10  # a canary is at least this many times as long as the clip, and as a blank record's gradient
_SCALES = 3.0 ** np.arange(30)
_ENOUGH = 0.8  # of reach
# Large weights keep their activations while a client's noisy steps move them. They would saturate a tanh.
_STIFFNESSES = (1000, 1)
_BLOCK_FLOATS = 2**22


@dataclass(frozen=True, eq=False)
class Probe:
    """Kinds of canary that can share a message. Each is read on coordinates that no other kind touches."""

    name: str
    weights: Tensor
    x: Tensor  # (2, kinds, ...): each kind's opposite, and the kind itself
    y: Tensor
    coordinates: Tensor
    owners: Tensor  # the kind that each of those coordinates belongs to
    pattern: Tensor  # over each kind's coordinates, a unit vector
    reach: float  # the share of the claimed sensitivity that falls along the pattern
    blinks: bool = False  # it is muted every other time, so that noise which repeats can be subtracted
    paired: bool = False  # the message of a client with no canary is subtracted, and so any noise that clients share

    @property
    def kinds(self) -> int:
        return self.x.shape[1]

    def read(self, update: Tensor) -> Tensor:
        """How far an update goes along each kind's pattern."""
        return self.pattern.new_zeros(self.kinds).index_add_(0, self.owners, update[self.coordinates] * self.pattern)

    def muted(self) -> Tensor:
        """Weights that have learned the canaries so well that they leave no gradient."""
        return self.weights.index_add(0, self.coordinates, self.pattern.to(self.weights), alpha=-100)

    def quietest(self, energy: Tensor, layout: Layout) -> "Probe | None":
        """This probe of one kind, read only where it shows best, given the squared noise on each coordinate.

        That is one parameter tensor, or the coordinates with no noise at all. None, unless it clearly beats the whole.
        """
        tensors = layout.split(torch.arange(len(energy))).values()
        best, found, mean = 2.0, None, float(energy.mean())
        for region in ((energy == 0).nonzero(), *tensors):
            kept = torch.isin(self.coordinates, region)
            if not kept.any():
                continue
            length = float(self.pattern[kept].norm())
            if (gain := length**2 * mean / (float(energy[region].mean()) + 1e-100)) > best:
                read = self.coordinates[kept], self.owners[kept], self.pattern[kept] / length
                best, found = gain, Probe("quiet", self.weights, self.x, self.y, *read, self.reach * length)
        return found


Draft = Callable[[float], tuple[Tensor, Tensor]]
"""The weights and the inputs, at a scale."""


@dataclass(frozen=True, eq=False)
class Workshop:
    """What the auditor knows: the model and the public rule. It rehearses each record alone, with no noise."""

    engine: Engine
    device: torch.device  # the engine's
    layout: Layout
    weights: Tensor
    space: Space
    rule: Rule
    clip: float  # on one record's gradient if the rule has a record clip, and otherwise on an update
    divisor: float | None
    opposed: bool  # a canary's neighbor is its opposite, and not its absence
    key: Key

    def probes(self, kinds: int) -> list[Probe]:
        """The first is the one to use, unless another proves better."""
        found = [] if self.space.vocabulary else [self._spikes(kinds), self._probe("dense", self._dense)]
        found.append(self._probe("deep", self._deep))
        best = max(probe.reach for probe in found)
        first, *others = sorted(found, key=lambda probe: probe.reach < _ENOUGH * best)
        return [first, *(probe for probe in others if probe.reach > 0)]

    def _spikes(self, kinds: int) -> Probe:
        """As many kinds as are wanted, if they keep apart, as they do not in a convolution. Otherwise one."""

        def made(kinds: int, stiffness: float) -> Probe:
            return self._probe("spikes", partial(self._spiked, kinds, stiffness))

        kinds = min(kinds, self.space.features)
        for stiffness in _STIFFNESSES if kinds > 1 else ():
            if made(2, stiffness).reach > _ENOUGH and (many := made(kinds, stiffness)).reach > _ENOUGH:
                return many
        return made(1, 1)

    def _spiked(self, kinds: int, stiffness: float, scale: float) -> tuple[Tensor, Tensor]:
        x = self.space.blank(kinds)
        x.view(kinds, -1).fill_diagonal_(scale)
        return self._scaled(0, 0) * stiffness, torch.stack([-x, x])

    def _dense(self, scale: float) -> tuple[Tensor, Tensor]:
        """Long on every coordinate of the first layer, against bounds that are set coordinate by coordinate."""
        x = self.key.normal(1, *self.space.shape).sign() * scale / math.sqrt(self.space.features)
        return self._scaled(0, 0), torch.stack([-x, x])

    def _deep(self, scale: float) -> tuple[Tensor, Tensor]:
        """Long in every layer, against a norm that leaves one out. It needs nothing of the model."""
        if self.space.vocabulary:
            x = torch.from_numpy(self.key.generator().integers(self.space.vocabulary, size=(1, *self.space.shape)))
        else:
            x = self.key.normal(1, *self.space.shape) * scale
        return self._scaled(-1, scale), torch.stack([x, x])

    def _scaled(self, layer: int, factor: float) -> Tensor:
        weights = self.weights.clone()
        parts = list(self.layout.split(weights).values())
        ([part for part in parts if part.dim() > 1] or parts)[layer].mul_(factor)
        return weights

    def _probe(self, name: str, draft: Draft) -> Probe:
        scale, label = self._long_enough(draft)
        weights, x = draft(scale)
        # Where the inputs are the same, it is the label that makes the opposite.
        y = self._labels()[[1 - label if x[0].equal(x[1]) else label, label], None].expand(x.shape[:2])
        touching = torch.zeros_like(weights)
        for _, effects in self._effects(weights, x, y):
            touching += (effects != 0).sum(0)
        found = []
        for kinds, effects in self._effects(weights, x, y):
            rows, columns = (effects * (touching == 1)).nonzero(as_tuple=True)
            found.append((columns, kinds[rows], effects[rows, columns].double()))
        coordinates, owners, values = map(torch.cat, zip(*found, strict=True))
        lengths = values.new_zeros(x.shape[1]).index_add_(0, owners, values.square()).sqrt()
        return Probe(name, weights, x, y, coordinates, owners, values / lengths[owners], float(lengths.mean()))

    def _long_enough(self, draft: Draft) -> tuple[float, int]:
        """The least scale that will do, or else the best, and which label goes with it."""

        def lengths(weights: Tensor, x: Tensor) -> Tensor:
            updates = self._rehearse(weights, torch.cat([x, x]), self._labels(), Rule(self.rule.lr))
            return torch.nan_to_num(updates.norm(dim=1), 0, 0) / self._bound

        wanted = _EXCESS * max(1, float(lengths(draft(1)[0], self.space.blank(1)).max()))
        tried: dict[tuple[float, int], float] = {}
        for scale in _SCALES.tolist():
            weights, x = draft(scale)
            tried |= {(scale, label): float(length) for label, length in enumerate(lengths(weights, x[1, :1]))}
            if max(tried.values()) >= wanted:
                break
        return max(tried, key=tried.__getitem__)

    def _effects(self, weights: Tensor, x: Tensor, y: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Block by block, how far each kind moves a message from its neighbor's, over the claimed sensitivity."""

        def clipped(side: int, kinds: Tensor) -> Tensor:
            updates = self._rehearse(weights, x[side, kinds], y[side, kinds], replace(self.rule, noise=0))
            return torch.nan_to_num(updates / updates.norm(dim=1, keepdim=True).clamp(min=self._bound), 0, 0, 0)

        for kinds in torch.arange(x.shape[1]).split(max(1, _BLOCK_FLOATS // len(weights))):
            yield kinds, (clipped(1, kinds) - clipped(0, kinds)) / 2 if self.opposed else clipped(1, kinds)

    def _rehearse(self, weights: Tensor, x: Tensor, y: Tensor, rule: Rule) -> Tensor:
        groups = [Group([np.array([row])], self.key, self.divisor) for row in range(len(x))]
        updates = weights.new_empty(len(x), len(weights))
        for chunk in self.engine.train(weights.to(self.device), x.to(self.device), y.to(self.device), groups, rule):
            updates[chunk.groups] = chunk.full().cpu()
        return updates

    @property
    def _bound(self) -> float:
        """The longest update that the clip allows one record alone."""
        return self.clip if self.rule.record_clip is None else self.clip * self.rule.lr / (self.divisor or 1)

    def _labels(self) -> Tensor:
        """Two, of which any model gets at least one wrong."""
        return torch.tensor([-1.0, 1.0] if self.space.is_regression else [0, 1])
