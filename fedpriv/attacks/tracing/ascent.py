"""Raising the loss of chosen records, so that whoever holds one must push back hard (Nasr et al. 2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing.background import TINY, Background
from fedpriv.attacks.tracing.evidence import Evidence
from fedpriv.attacks.tracing.network import Network, squared_norms
from fedpriv.attacks.tracing.regression import BLOCK
from fedpriv.settings import Count, Positive, Share

_RIDGE = 0.05  # keeps the step short where targets resemble each other
_SHARES = [0.7**power for power in range(12)]
_COORDINATES_EACH = 50  # with fewer for each target, an ascent harms the model and reaches no margin


@dataclass(frozen=True)
class Reach:
    """Of an adversary that can change only so many coordinates."""

    coordinates: int
    nearest: Callable[[Tensor], Tensor]  # the weights that it can bring about, for those that it wants


@dataclass(frozen=True, kw_only=True)
class Ascent:
    """`steps` steps bring the log-odds of each target's label down to `margin`, until its evidence is `enough`.

    In regression the margin is minus the size of the error, in the units that the model predicts.
    The ascent is cut short where it would take more than `harm` from the mean probability of other records' labels.
    """

    margin: Annotated[float, Field(allow_inf_nan=False)] = -2.0
    steps: Count = 2
    enough: Positive = 30.0
    harm: Share = 0.1

    def ascend(
        self,
        network: Network,
        background: Background,
        weights: Tensor,
        targets: Targets,
        asked: Tensor,
        evidence: Evidence,
        reach: Reach | None = None,
    ) -> Tensor:
        """Weights nearby, with a high loss on the `asked` records.

        Of the steps that would reach the margin if the model were linear, each is the one that other records feel
        least. So it costs little accuracy, and only a target's holder has a reason to undo it. Plain ascent on the
        loss barely moves the well-fitted records, which need it most, and drives the others on without end.
        """
        undecided = evidence.log_odds().abs() < self.enough
        chosen = (asked & (undecided if targets.user is None else undecided[targets.user])).nonzero()[:, 0]
        if not len(chosen):
            return weights
        if reach is not None:  # the least known first, so that all get their turn
            chosen = chosen[evidence.precision[chosen].argsort()[: max(1, reach.coordinates // _COORDINATES_EACH)]]
        raised = weights
        for rows in chosen.split(min(BLOCK, network.room)) * self.steps:
            raised = raised + self._step(network, background, raised, targets.x[rows], targets.y[rows]).cpu()
            raised = raised if reach is None else reach.nearest(raised)
        least = network.confidence(weights, background.x, background.y) - self.harm
        for share in _SHARES:
            shorter = weights.lerp(raised, share)
            if network.confidence(shorter, background.x, background.y) >= least:
                return shorter
        return weights

    def _step(self, network: Network, background: Background, weights: Tensor, x: Tensor, y: Tensor) -> Tensor:
        margins, slopes = network.slopes(weights, x, y)
        wanted = torch.full_like(margins, self.margin)
        if background.clip is not None:
            # Once a record's gradient fills the clip, more loss only harms the model.
            excess = squared_norms(slopes).sqrt() / background.clip
            wanted = wanted.maximum(-0.5 / excess if y.is_floating_point() else (excess - 1).clamp(min=0).log())
        above, step = margins > wanted, torch.zeros_like(weights, device=network.device)
        if not above.any():
            return step
        # A large layer has the most room for a change that nobody else meets.
        eases = [clutter.mean.numel() ** 2 / clutter.energy for clutter in background.layers]
        slopes, ones = [slope[above] for slope in slopes], torch.ones_like(margins[above])
        ways = [
            clutter.divide(slope).scaled(ones * (ease / sum(eases)))
            for clutter, slope, ease in zip(background.layers, slopes, eases, strict=True)
        ]
        gram = torch.stack([way.gram(slope) for way, slope in zip(ways, slopes, strict=True)]).sum(0)
        gram.diagonal().add_(_RIDGE * (gram.diag() + gram.diag().median()) + TINY)
        sizes = torch.linalg.solve(gram, (margins - wanted)[above])
        for layer, way in zip(network.layers, ways, strict=True):
            step[layer.places] = way.scaled(sizes).total()
        return step
