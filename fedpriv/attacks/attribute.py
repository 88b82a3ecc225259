"""Attribute inference: a record's hidden column, from its other columns, its label and the released model.

Fredrikson et al. (2014) and Yeom et al. (2018) try each value in the model, and weigh the answer by the value's
frequency. Here the weight is a full imputation, the rival that Jayaraman and Evans (2022) ask for, and the odds of a
value are a product of three terms:

    what the auxiliary records say  x  what the model knows of the population  x  how much like a member it makes it

The third needs neither shadow models nor any member's hidden value. Members differ from auxiliary records in the
margins that their possible completions get, and a classifier of the two that sums over completions recovers the term.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.margins import margins
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior
from fedpriv.rng import Key

_MOST_VALUES = 16  # a column with more is a measurement, and is guessed to within a band
_POINTS_PER_BAND = 6
_INNER_FOLDS = 4
_KNOTS = 12
_STIFFNESSES = (0.3, 3.0, 30.0, 300.0)
_BATCH = 4096


@dataclass(frozen=True, eq=False)
class Hidden:
    """The hidden columns, the values that are tried in them, and the answer that each of those stands for."""

    columns: list[int]
    candidates: Tensor  # a row for each, sorted by answer
    answer_of: Tensor
    edges: Tensor | None  # between the answers of a single column

    @staticmethod
    def of(columns: list[int], values: Tensor, bands: int) -> "Hidden":
        """`values` are those columns of auxiliary records."""
        distinct = values.unique(dim=0)
        if len(distinct) < 2:
            raise UserError("observer.column: it has the same value in every auxiliary record. Choose another.")
        if len(columns) > 1:
            if ((distinct > distinct.amin(0)).sum(1) > 1).any() or len(distinct) > len(columns) + 1:
                raise UserError(
                    f"observer.column: columns {columns} are not a one-hot block. Give one column, or all the "
                    "columns of one category."
                )
            return Hidden(columns, distinct, torch.arange(len(distinct)), None)
        if len(distinct) <= _MOST_VALUES:
            return Hidden(columns, distinct, torch.arange(len(distinct)), (distinct[1:, 0] + distinct[:-1, 0]) / 2)
        column = values[:, 0].contiguous()
        edges = _quantiles(column, torch.arange(1, bands) / bands).unique()
        edges = edges[edges < column.max()] if edges[0] < column.max() else distinct[-2]
        band, levels = torch.bucketize(column, edges), (torch.arange(_POINTS_PER_BAND) + 0.5) / _POINTS_PER_BAND
        points = torch.cat([_quantiles(column[band == each], levels) for each in range(len(edges) + 1)])
        return Hidden(columns, points[:, None], torch.bucketize(points, edges), edges)

    @property
    def answers(self) -> int:
        return int(self.answer_of[-1]) + 1

    def read(self, x: Tensor) -> Tensor:
        """Each record's answer, or -1 for a category that no auxiliary record has."""
        if self.edges is not None:
            return torch.bucketize(x[:, self.columns[0]].contiguous(), self.edges)
        equal = (x[:, None, self.columns] == self.candidates).all(2)
        return torch.where(equal.any(1), equal.int().argmax(1), -1)

    def fill(self, x: Tensor, values: Tensor | float = 0.0) -> Tensor:
        filled = x.clone()
        filled[:, self.columns] = values
        return filled

    def pool(self, scores: Tensor) -> Tensor:
        """Log-probabilities of the answers, from log-odds of the candidates."""
        return scores.view(len(scores), self.answers, -1).logsumexp(2).log_softmax(1)


@dataclass(frozen=True, eq=False)
class Partial:
    """Records whose hidden columns hold zeros."""

    x: Tensor
    y: Tensor


@dataclass(frozen=True, eq=False)
class Beliefs:
    """A row of log-probabilities for each record."""

    with_model: Tensor
    imputed: Tensor  # by the same adversary, had no model been released


def infer(model: nn.Module, prior: Prior, hidden: Hidden, members: Partial, asked: Partial, key: Key) -> Beliefs:
    """`members` are other records that the adversary knows to be training records, and knows as little about."""
    truth = hidden.read(prior.x)
    parts = (Partial(hidden.fill(prior.x), prior.y), members, asked)
    x, y = torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts])
    known, labeled = len(truth), len(truth) + len(members.y)

    facts = torch.cat([x, y[:, None] if prior.space.is_regression else functional.one_hot(y, prior.space.classes)], 1)
    opinions = _impute(facts, truth, hidden.answers, key)[:, hidden.answer_of]
    fits = torch.stack([_margins(model, hidden.fill(x, value), y) for value in hidden.candidates], 1)
    likelihood = functional.logsigmoid(fits).clamp(min=-10)
    population = _blend(torch.cat([opinions, likelihood[..., None], likelihood.exp()[..., None]], 2), truth, hidden)
    membership = _membership_odds(fits, population, torch.arange(labeled) >= known)
    return Beliefs(
        hidden.pool(population + membership)[labeled:], hidden.pool(_blend(opinions, truth, hidden))[labeled:]
    )


def _impute(facts: Tensor, truth: Tensor, answers: int, key: Key) -> Tensor:
    """Several imputers' log-probabilities, by record and answer. The first records teach, and are judged unseen."""
    from sklearn.ensemble import RandomForestClassifier  # slow to import
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    known, target, seed = len(truth), truth.numpy(), key.seed() % 2**32
    spread = facts[:known].std(0)
    table = ((facts - facts[:known].mean(0)) / torch.where(spread > 0, spread, 1)).numpy()
    counts = np.bincount(target, minlength=answers) + 0.5
    frequency, fold = counts / counts.sum(), np.arange(known) % _INNER_FOLDS

    def opinion(imputer: Any) -> Tensor:
        chances = np.zeros((len(table), answers))
        for held in range(_INNER_FOLDS):
            taught, unseen = np.flatnonzero(fold != held), np.flatnonzero(fold == held)
            if len(np.unique(target[taught])) > 1:
                imputer.fit(table[taught], target[taught])
                chances[np.ix_(unseen, imputer.classes_)] = imputer.predict_proba(table[unseen])
                chances[known:, imputer.classes_] += imputer.predict_proba(table[known:]) / _INNER_FOLDS
        return torch.from_numpy(np.log(0.99 * chances + 0.01 * frequency))

    imputers = (
        LogisticRegression(C=0.01, max_iter=50),
        LogisticRegression(C=1.0, max_iter=50),
        RandomForestClassifier(40, min_samples_leaf=3, random_state=seed),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        opinions = [opinion(imputer) for imputer in imputers]
    return torch.stack([*opinions, torch.from_numpy(np.log(frequency)).expand(len(table), -1)], 2)


@torch.no_grad()
def _margins(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return margins(torch.cat([model(batch) for batch in x.split(_BATCH)]).double(), y)


def _blend(opinions: Tensor, truth: Tensor, hidden: Hidden) -> Tensor:
    """The candidates' log-probabilities, under the weighting of opinions that best foretells the first records."""
    usual = torch.zeros(opinions.shape[2], dtype=torch.float64)
    usual[:3] = 1 / 3  # the imputers

    def loss(change: Tensor) -> Tensor:
        beliefs = hidden.pool(opinions[: len(truth)] @ (usual + change))
        return functional.nll_loss(beliefs, truth, reduction="sum") + 2 * change.square().sum()

    return (opinions @ (usual + _minimize(loss, len(usual)))).log_softmax(1)


def _membership_odds(margins: Tensor, beliefs: Tensor, member: Tensor) -> Tensor:
    """For each completed record, the log of how much likelier its margin is for a member. `member` labels the first."""
    count, levels = len(member), torch.linspace(0, 1, _KNOTS, dtype=torch.float64)
    ranks = torch.searchsorted(margins[:count].flatten().sort().values, margins) / margins[:count].numel()
    splines = (1 - (ranks[..., None] - levels).abs() * (_KNOTS - 1)).clamp(min=0)

    def fit(stiffness: float) -> tuple[float, Tensor]:
        def loss(heights: Tensor) -> Tensor:
            odds = (beliefs[:count] + splines[:count] @ heights).logsumexp(1)
            misfit = functional.binary_cross_entropy_with_logits(odds, member.double(), reduction="sum")
            return misfit + stiffness * heights.diff().square().sum() / 2

        heights = _minimize(loss, _KNOTS)
        curvature = torch.autograd.functional.hessian(loss, heights).slogdet().logabsdet
        return float(loss(heights) + curvature / 2 - (_KNOTS - 1) * np.log(stiffness) / 2), heights

    # By Laplace's approximation of the evidence, so that the term stays flat where members look like anyone.
    _, heights = min(map(fit, _STIFFNESSES), key=lambda fitted: fitted[0])
    return splines @ heights


def _minimize(loss: Callable[[Tensor], Tensor], size: int) -> Tensor:
    point = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([point], max_iter=60, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := loss(point)).backward()
        return value

    optimizer.step(evaluate)
    return point.detach()


def _quantiles(values: Tensor, levels: Tensor) -> Tensor:
    return values.quantile(levels, interpolation="lower")
