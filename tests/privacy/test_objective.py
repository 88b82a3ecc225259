"""The bound against the mechanism's true privacy loss, which a change of variables gives in closed form."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from fedpriv.engine.solver import radius
from fedpriv.privacy.events import GaussianEvent, Spend
from fedpriv.privacy.objective import ObjectiveEvent, curvature
from fedpriv.privacy.workload import Workload

ONCE = Spend(1.0, 1)


def event_for(multiplier, classes, lr):
    one = np.ones(1, np.int64)
    return ObjectiveEvent(multiplier, classes, curvature(Workload(one, one, one, lr, 1, 1, 0, classes=classes), 1.0))


def log_density(weights, labels, start, lr, std):
    """Of the minimizer, for records that all lie on one axis at the largest norm."""
    size, chances = radius(1.0), softmax(start + radius(1.0) * weights, axis=1)
    eye = np.eye(len(start))
    noise = weights / lr + size * (len(labels) * chances - eye[labels].sum(0))
    hessian = eye / lr + len(labels) * size**2 * (chances[:, :, None] * (eye - chances[:, None, :]))
    return np.linalg.slogdet(hessian)[1] - (noise**2).sum(1) / 2 / std**2


@pytest.mark.parametrize("lr", [0.01, 4.0])
@pytest.mark.parametrize("start", [(0, 0), (-9, 0), (0, 0, 0), (-9, 0, 0)])
@pytest.mark.parametrize(("first", "second"), [([], [0]), ([1], [1, 0]), ([1], [0])])
def test_the_true_delta_is_within_the_bound(lr, start, first, second):
    std, classes, swap = 1.5, len(start), len(first) == len(second)
    axis = np.linspace(-12, 12, 41) * lr
    grid = np.stack(np.meshgrid(*[axis] * classes), -1).reshape(-1, classes)
    one, other = (np.exp(log_softmax(log_density(grid, each, np.array(start), lr, std))) for each in (first, second))
    for delta in (1e-2, 1e-5):
        odds = math.exp(event_for(std, classes, lr).epsilon(ONCE, delta, swap))
        true = max(np.maximum(one - odds * other, 0).sum(), np.maximum(other - odds * one, 0).sum())
        assert true <= delta
        if start == (-9, 0) and lr < 1 and not swap:  # the worst case for two classes, where little is given away
            assert true > delta / 4


def test_the_curvature_term_is_attained_by_an_undecided_model():
    classes, lr = 5, 30.0
    hessian = radius(1.0) ** 2 * (np.eye(classes) / classes - 1 / classes**2)
    assert event_for(1, classes, lr).curvature == pytest.approx(np.linalg.slogdet(np.eye(classes) + lr * hessian)[1])


@pytest.mark.parametrize(("steps", "swap"), [(1, False), (1, True), (3, False)])
def test_epsilon_is_that_of_the_derivation(steps, swap):
    shift, paths = (1 + swap) * math.sqrt(1.01 * steps) / 4, 10 ** (steps * (1 + swap))

    def excess(e):
        return paths * (norm.cdf(shift / 2 - e / shift) - math.exp(e) * norm.cdf(-shift / 2 - e / shift)) - 1e-5

    found = ObjectiveEvent(4, 10, 0.125).epsilon(Spend(1.0, steps), 1e-5, swap)
    assert found == pytest.approx(0.125 * steps + brentq(excess, 0, 20))
    assert found > GaussianEvent(4).epsilon(Spend(1.0, steps), 1e-5, swap)


def test_epsilon_keeps_growing_where_delta_underflows():
    found = [ObjectiveEvent(50, 10, 0.0).epsilon(Spend(1.0, steps), 1e-5, False) for steps in range(290, 310)]
    assert all(0 < step < 0.15 for step in np.diff(found))
