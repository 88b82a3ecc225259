"""On the stand-in for a GPU: the host's results, and no wait for each group."""

import copy

import pytest
import torch
from elsewhere import elsewhere
from engine_cases import Written, case, groups_of, run
from torch import nn
from torch.testing import assert_close

from fedpriv.engine import Layout, Rule, engine_for
from fedpriv.engine.solver import Solver
from fedpriv.models import Lstm
from fedpriv.rng import Key
from fedpriv.space import Space

STEPS = [[0, 1, 2], [3]], [[4], [], [5, 6]], [[7, 8]]
ONE_STEP = [[0, 1, 2]], [[3]], [[]]


def reader():
    with Key.from_seed(0).as_torch_default():
        return Lstm(3, 4).build(Space((3,), 7, vocabulary=7)), torch.randint(7, (9, 3)), torch.randint(7, (9,))


def check(build, model, x, y, batches, rule):
    stalls, weights = [], Layout.of(model).read(model)
    with elsewhere() as gpu:
        engine = build(copy.deepcopy(model).to(gpu.device), x[:2].to(gpu.device))
        assert engine.description == build(model, x[:2]).description
        moved = [each.to(gpu.device) for each in (weights, x, y)]
    for copies in (1, 2):
        groups = groups_of(*batches * copies)
        with elsewhere() as gpu:
            (chunk,) = engine.train(*moved, groups, rule)
            found = chunk.full(), chunk.norms(), chunk.losses, chunk.dropped
            total = chunk.weighted_sum(torch.ones_like(chunk.losses))
            stalls.append(gpu.waits.total() + gpu.uploads.total())
            found = [*(each.cpu()[chunk.groups.argsort()] for each in found), total.cpu()]
            assert_close(chunk.full(torch.tensor([2, 0])).cpu(), chunk.full().cpu()[[2, 0]])
    assert_close(found, list(vars(run(build(model, x[:2]), model, x, y, groups, rule)).values()))
    assert stalls[0] == stalls[1]


@pytest.mark.parametrize(
    ("name", "way", "batches", "rule"),
    [
        ("own_mlp", "factored", STEPS, Rule(0.1)),
        ("own_mlp", "factored", ONE_STEP, Rule(0.1)),
        ("own_cnn", "auto", STEPS, Rule(0.1, 1.0, 0.1)),
        ("frozen_statistics", "auto", STEPS, Rule(0.1)),
        ("own_mlp", "vectorized", STEPS, Rule(0.1, 1.0)),
        ("tied_and_frozen", "loop", ONE_STEP, Rule(0.1, 1.0, 0.1)),
        ("lstm", "auto", STEPS[:1] * 3, Rule(0.1)),
    ],
)
def test_each_way(name, way, batches, rule):
    check(lambda model, x: engine_for(model, x, way), *(reader() if name == "lstm" else case(name)), batches, rule)


def test_the_solver():
    check(lambda model, x: Solver(3), *case("linear"), ONE_STEP, Rule(0.1, 1.0))


def test_a_modules_own_draws_follow_the_groups_key():
    model = Written(lambda m, x: m.layer(x + torch.randn_like(x)), layer=nn.Linear(4, 3))
    with elsewhere() as gpu:
        model, x, y = (each.to(gpu.device) for each in (model, torch.zeros(2, 4), torch.arange(2)))
        engine, weights, groups = engine_for(model, x), Layout.of(model).read(model), groups_of([[0]], [[0]])
        both, last = (next(engine.train(weights, x, y, each, Rule(1.0))).full().cpu() for each in (groups, groups[1:]))
    assert both[1].equal(last[0]) and not both[0].equal(both[1])
