"""What the auxiliary records show of the network at one set of weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.inversion.labels import Classifier
from fedpriv.attacks.inversion.network import Network
from fedpriv.federation.views import Prior

_FULL_BASIS = 640  # beyond this dimension, only the leading axes are kept
_LEADING_AXES = 64
_GROUPS = 32  # of auxiliary records, whose gradients show how a layer's entries vary
_OUTPUT_DAMPING, _INPUT_DAMPING = 1.0, 0.3  # added to variances of mean 1, so that no axis is trusted without limit
_TINY = 1e-30


@dataclass(frozen=True)
class Axes:
    """Principal axes. With too few to span the space, what they miss follows them in the original coordinates."""

    basis: Tensor
    variances: Tensor  # of each coordinate that `rotate` gives, with a mean of about 1
    power: Tensor  # the mean square of a sample's entries

    @staticmethod
    def fit(samples: Tensor, damping: float) -> "Axes":
        size = samples.shape[1]
        power = samples.square().mean() + _TINY
        samples = samples * power.rsqrt()
        if size <= _FULL_BASIS:
            variances, basis = torch.linalg.eigh((samples.T @ samples).double())
        else:
            samples = samples[:512].double()
            spectrum, mixes = torch.linalg.eigh(samples @ samples.T)
            basis = torch.linalg.qr(samples.T @ mixes[:, -_LEADING_AXES:].flip(1)).Q
            rest = spectrum[:-_LEADING_AXES].sum() / size
            variances = torch.cat([spectrum[-_LEADING_AXES:].flip(0), rest.expand(size)])
        variances = variances.clamp(min=0) * size / (variances.sum() + _TINY) + damping
        return Axes(basis.float()[None], variances.float()[None], power.view(1, 1, 1))

    @staticmethod
    def join(parts: Sequence["Axes"]) -> "Axes":
        if all(part is parts[0] for part in parts):
            return parts[0]
        return Axes(*map(torch.cat, zip(*((part.basis, part.variances, part.power) for part in parts), strict=True)))

    def rotate(self, rows: Tensor) -> Tensor:
        basis = self.basis.squeeze(0)
        along = rows @ basis
        return along if basis.shape[-1] == basis.shape[-2] else torch.cat([along, rows - along @ basis.mT], dim=-1)


@dataclass(frozen=True)
class Geometry:
    spreads: list[Tensor]  # the unit of smoothing for each ReLU and max-pool
    axes: list[tuple[Axes, Axes] | None]  # of each layer's outputs and inputs
    classifier: Classifier
    power: float  # the mean squared norm of one record's gradient

    @staticmethod
    def fit(network: Network, weights: Tensor, prior: Prior) -> "Geometry":
        widest = max((network.layout.shapes[b.weight][1] for b in network.blocks if b.factored), default=0)
        groups = max(min(_GROUPS, len(prior.x) // 2), 1)
        size = min(max(min(widest, 512) // groups, 2), len(prior.x) // groups)
        x, y = (values[: groups * size].unflatten(0, (groups, size)) for values in (prior.x, prior.y))
        passes = [network.run(weights[None], x[i, None], network.errors(y[i, None])) for i in range(groups)]
        axes: list[tuple[Axes, Axes] | None] = []
        power = 0.0
        for block, parts in zip(network.blocks, zip(*(one.gradients for one in passes), strict=True), strict=True):
            rows = torch.cat([part.rows for part in parts]).nan_to_num(0, 0, 0)
            if block.factored:
                deltas = torch.cat([part.deltas for part in parts if part.deltas is not None]).nan_to_num(0, 0, 0)
                power += float((rows.square().sum(2) * deltas.square().sum(2)).sum())
            else:
                deltas = rows.mT
                power += float(rows.square().sum())
            sides = (deltas.flatten(0, 1), _OUTPUT_DAMPING), (rows.flatten(0, 1), _INPUT_DAMPING)
            axes.append((Axes.fit(*sides[0]), Axes.fit(*sides[1])) if block.layer else None)
        spreads = [torch.stack(site).mean() + 1e-12 for site in zip(*(one.spreads for one in passes), strict=True)]
        return Geometry(spreads, axes, Classifier.fit(network, passes, y.flatten()), power * size / groups)
