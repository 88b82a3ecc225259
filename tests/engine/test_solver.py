import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression

from fedpriv.engine import Group, Rule
from fedpriv.engine.solver import COVER, TOLERANCE, Solver, radius
from fedpriv.rng import Key

KEY = Key.from_seed(0)


def records(count, features=4, classes=3):
    y = torch.arange(count) % classes
    return (KEY.child("x").normal(count, features) + KEY.child("centres").normal(classes, features)[y]).double(), y


def solve(x, y, rule, start=None, classes=3, divisor=None, key=KEY):
    start = torch.zeros(classes * (x.shape[1] + 1), dtype=torch.float64) if start is None else start
    (updates,) = Solver(classes).train(start, x, y, [Group([np.arange(len(x))], key, divisor)], rule)
    return updates.full()[0]


def scaled(x, clip):
    inputs = torch.column_stack([x, torch.ones(len(x))])
    return inputs if clip is None else inputs * (radius(clip) / inputs.norm(dim=1, keepdim=True)).clamp(max=1)


def summed_gradient(weights, inputs, y):
    """By autograd, in the engine's flat order."""
    weights = weights.clone().requires_grad_()
    logits = inputs[:, :-1] @ weights[:-3].view(3, -1).T + inputs[:, -1:] * weights[-3:]
    return torch.autograd.grad(torch.nn.functional.cross_entropy(logits, y, reduction="sum"), weights)[0]


@pytest.mark.parametrize(("lr", "clip"), [(0.1, None), (300, None), (300, 3.0), (5000, 1.0)])
@pytest.mark.parametrize("guess_fails", [False, True])
def test_it_is_within_its_tolerance_of_scikit_learn(lr, clip, guess_fails, monkeypatch):
    if guess_fails:
        monkeypatch.setattr("fedpriv.engine.solver._Problem.guess", lambda *_: 100 * KEY.normal(3, 5).double())
    x, y = records(90)
    peer = LogisticRegression(C=lr / 90, fit_intercept=False, solver="newton-cholesky", tol=1e-13)
    exact = torch.from_numpy(peer.fit(scaled(x, clip).numpy(), y.numpy()).coef_)
    error = solve(x, y, Rule(lr, clip)) + torch.cat([exact[:, :-1].flatten(), exact[:, -1]])
    assert error.norm() <= TOLERANCE * lr * (clip or 1) / 90 < exact.norm() / 100


def test_each_group_solves_from_its_own_start():
    (x, y), starts = records(40), KEY.child("starts").normal(2, 15).double()
    groups = [Group([np.arange(10)], KEY), Group([np.arange(10, 40)], KEY)]
    (updates,) = Solver(3).train(starts, x, y, groups, Rule(20.0))
    for index, update in zip(updates.groups, updates.full(), strict=True):
        rows = groups[index].batches[0]
        step = 20 / len(rows) * summed_gradient(starts[index] - update, scaled(x[rows], None), y[rows])
        assert (update - step).norm() <= TOLERANCE * 20 / len(rows)


@pytest.mark.parametrize("lr", [0.01, 30, 3000])
@pytest.mark.parametrize("size", [0, 30, 1e30])
def test_no_record_moves_the_update_beyond_its_reach(lr, size):
    (x, y), start = records(12), size * KEY.child("start").normal(15).double()
    x[:, 0] = 0  # a direction with no curvature, in which a record pulls furthest
    rule, along = Rule(lr, record_clip=2.0), torch.eye(4)[0]
    without = solve(x, y, rule, start, divisor=12)
    extras = [1e38 * along, -1e6 * along, 0 * along, -50 * x[0], along * math.inf, along * math.nan]
    moves = [
        (solve(torch.cat([x, extra[None]]), torch.cat([y, label[None]]), rule, start, divisor=12) - without).norm()
        for extra in extras
        for label in torch.arange(3)
    ]
    reach = 2.0 * lr / 12
    assert all(move <= reach for move in moves)
    if size and lr < 1:  # a confident mistake all but attains the bound
        assert max(moves) > 0.99 * reach


def test_what_cannot_be_solved_is_not_finite_unless_records_are_clipped():
    x, y = records(12)
    for hard in (1e9 * x, x.index_fill(0, torch.tensor(0), math.nan)):
        assert solve(hard, y, Rule(10.0)).isnan().all()
        assert solve(hard, y, Rule(10.0, record_clip=1.0)).isfinite().all()
    assert not solve(x, y, Rule(10.0, record_clip=1.0), torch.full((15,), math.nan)).any()
    assert not solve(x[:0], y[:0], Rule(10.0)).any()


def test_the_noise_in_the_objective_is_gaussian():
    (x, y), rule = records(12), Rule(40.0, record_clip=2.0, noise=3.0)
    updates = [solve(x, y, rule, key=KEY.child("draw", draw)) for draw in range(300)]
    implied = torch.stack([update * 12 / 40 - summed_gradient(-update, scaled(x, 2.0), y) for update in updates])
    assert stats.kstest(implied.flatten() / 3, "norm").pvalue > 0.01
    assert (implied.T.cov() / 9 - torch.eye(15)).abs().max() < 0.3
    assert (torch.stack(updates).std(0) * 12 / 40 / 3).mean() < 0.9  # the curvature damps it


def test_the_solvers_error_is_covered_by_noise_of_its_own():
    x, y = torch.zeros(0, 2000, dtype=torch.float64), torch.zeros(0, dtype=torch.int64)
    linear = torch.from_numpy(KEY.child("objective").generator().standard_normal((3, 2001)))
    rest = solve(x, y, Rule(1.0, 1.0, noise=5.0)) / 5 - torch.cat([linear[:, :-1].flatten(), linear[:, -1]])
    assert stats.kstest(rest / COVER, "norm").pvalue > 0.01
