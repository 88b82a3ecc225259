"""Labels from the last layer's gradient.

Its bias part is the mean of the records' errors: under the cross-entropy, `prediction - one_hot(label)`. For one record
the label is the lowest entry (iDLG, Zhao et al. 2020). For a batch, the auxiliary records show each class's mean error,
which leaves a linear system.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.inversion.network import Network, Pass
from fedpriv.attacks.inversion.target import Target
from fedpriv.attacks.margins import errors


@dataclass(frozen=True)
class Classifier:
    """How the network treats the auxiliary records."""

    shares: Tensor  # of the classes
    effects: Tensor  # the mean error for each class
    scatter: float  # the variance of an error about that mean
    is_balanced: bool  # whether a record's errors add up to 0, as under a softmax
    block: int | None  # the layer that gives the logits
    features: Tensor  # that layer's inputs

    @staticmethod
    def fit(network: Network, passes: Sequence[Pass], y: Tensor) -> "Classifier":
        logits = torch.cat([one.logits[0] for one in passes]).nan_to_num(0, 0, 0)
        classes, made = logits.shape[1], errors(network.loss, logits, y)
        member = functional.one_hot(y, classes).to(made).T
        sizes = member.sum(1) + 1  # the mean logits count as one record of every class
        usual = errors(network.loss, logits.mean(0).expand(classes, -1), torch.arange(classes, device=y.device))
        effects = (member @ made + usual) / sizes[:, None]
        scatter = float((made - effects[y]).square().mean())
        is_balanced = bool(made.sum(1).norm() <= 1e-3 * made.norm())
        fitting = [at for at, b in enumerate(network.blocks) if b.factored and network.width(b) == classes]
        block = fitting[-1] if fitting else None
        features = logits if block is None else torch.cat([one.gradients[block].rows[0] for one in passes])
        return Classifier(sizes / sizes.sum(), effects, scatter, is_balanced, block, features.nan_to_num(0, 0, 0))


@dataclass(frozen=True)
class Labels:
    y: Tensor  # one for each record, sorted
    slopes: Tensor  # for each class, a first guess at the slope of such a record's loss in the logits, after clipping


def recover_labels(network: Network, target: Target, classifier: Classifier, power: float) -> Labels:
    """`power` is the mean squared norm of a record's gradient."""
    count, shares = target.records, classifier.shares.double()
    effects = classifier.effects.double()
    # How far clipping may have shrunk the gradient. Clipping a whole update leaves that open.
    most = min(1, (target.record_clip or np.inf) / (power**0.5 + 1e-30))
    least = min(most, (target.clip or np.inf) / (power**0.5 + 1e-30))
    most = min(most, least * 2 * count**0.5)
    if classifier.block is None:
        return Labels(apportion(shares, count) if target.labels is None else target.labels, most * effects.float())
    # Values that were cut off or dropped at random shrink what shows by any factor, and the true slopes not at all.
    is_thinned = target.withheld == np.inf
    is_restored = is_thinned and target.limits is not None and not target.limits.shows_order_alone
    seen, noise = _mean_errors(network.split(target.gradient[None])[classifier.block][0], target, classifier, least)
    scatter = (classifier.scatter + 1e-4) / count
    usual = (count / shares).sqrt().diag() / 2  # the classes' shares are a weak prior
    given = seen.argmin()[None] if target.labels is None and count == 1 else target.labels

    def fit(scale: float) -> tuple[float, Labels]:
        doubt = (scatter + (noise / scale) ** 2) ** 0.5
        system = torch.cat([effects.T / doubt, usual, torch.full_like(shares, 1e3 / doubt)[None]])
        wanted = torch.cat([seen / scale / doubt, usual @ shares, shares.new_tensor([1e3 / doubt])])
        y = given
        if y is None:
            amounts = scipy.optimize.nnls(system.cpu(), wanted.cpu(), maxiter=100 * len(shares))[0]
            y = apportion(torch.from_numpy(amounts), count).to(shares.device)
        gap = system @ y.bincount(minlength=len(shares)).double() / count - wanted
        # What the classes leave unexplained is shared out, as far as it is not noise. For one record that is exact.
        slopes = scale * effects + (seen - scale * effects[y].mean(0)) * scatter / doubt**2
        slopes = slopes * most / scale if is_restored else slopes
        return float(gap @ gap) + 2 * len(shares) * np.log(scale * doubt), Labels(y, slopes.float())

    least = least * 1e-4 if is_thinned else least
    scales = np.geomspace(least, most, 24 if most > least else 1)
    return min(map(fit, scales.tolist()), key=lambda fitted: fitted[0])[1]


def apportion(shares: Tensor, count: int) -> Tensor:
    """`count` sorted labels in these proportions, by largest remainder."""
    quotas = shares.double() / shares.sum() * count
    seats = quotas.floor()
    seats[(quotas - seats).topk(count - int(seats.sum())).indices] += 1
    return torch.repeat_interleave(seats.long())


def _mean_errors(gradient: Tensor, target: Target, classifier: Classifier, scale: float) -> tuple[Tensor, float]:
    """The bias gradient and the noise on it, from the blend of all columns that is nearest to 1 for every record.

    That is the bias column itself when it is there and clean. Otherwise the weights' columns show the same more loudly.
    """
    features = classifier.features.double()
    blur = 0.3 * min(target.withheld, float(target.gradient.abs().max()))
    noise = (target.noise**2 + blur**2) ** 0.5
    gram = features @ features.T
    gram.diagonal().add_(len(gram) * (10 * target.records * (noise / scale) ** 2 + 1e-9))
    blend = features.T @ torch.linalg.solve(gram, torch.ones_like(gram[0]))
    blend = blend / ((features @ blend).mean() + 1e-300)
    return gradient.double() @ blend, noise * float(blend.norm())
