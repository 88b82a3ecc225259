"""The loop against torch and Opacus, and every fast way against the loop."""

import copy
import gc
from functools import cache
from unittest import mock

import pytest
import torch
from engine_cases import FAST_WAYS, MODELS, case, groups_of, run
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from fedpriv.engine import Layout, Rule, cohort, engine_for, sizing

WAYS = ("loop", *FAST_WAYS)
batches = st.lists(st.lists(st.lists(st.integers(0, 23), max_size=4), max_size=3), min_size=1, max_size=4)
rules = st.builds(Rule, st.just(0.05), st.sampled_from([None, 0.3, 3.0]), st.sampled_from([0.0, 0.0, 0.1]))


@cache
def prepared(name):
    model, x, y = case(name, torch.float64)
    return model, x, y, {way: engine_for(model, x[:2], way) for way in WAYS}


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(batches, rules, st.sampled_from([None, 2.5]), st.sampled_from([10**7, 10**7, 5000, 1]))
def test_fast_ways_equal_the_loop(name, batches, rule, divisor, pass_floats):
    model, x, y, engines = prepared(name)
    groups = groups_of(*batches, divisor=divisor)
    scales = torch.tensor([0.5, 0, -2, 1], dtype=torch.float64)
    expected = run(engines["loop"], model, x, y, groups, rule, scales)
    for way in FAST_WAYS:
        assert engines[way].description.startswith(("batched", "factored"))
        with mock.patch.object(sizing, "_PASS_FLOATS", pass_floats):
            assert_close(
                vars(run(engines[way], model, x, y, groups, rule, scales)), vars(expected), rtol=1e-7, atol=1e-9
            )


@pytest.mark.parametrize("name", ["mlp", "own_mlp", "sequence"])
@pytest.mark.parametrize("pass_records", [3000, 7])
def test_unequal_groups_of_one_step_are_packed(name, pass_records):
    model, x, y, engines = prepared(name)
    x = x.index_fill(0, torch.tensor(23), torch.nan)
    groups = groups_of([[0]], [range(1, 6)], [[]], [[6, 7]], [], [[8, 23, 9]], [[10, 11]], [[12]], divisor=2)
    scales = torch.tensor([1, -2, 3, 0, 1, 0, 0.5, 2], dtype=torch.float64)
    with (
        mock.patch.multiple(sizing, _PASS_RECORDS=pass_records, _FEW_RECORDS=1),
        mock.patch.object(cohort, "by_group", wraps=cohort.by_group) as packing,
    ):
        found, expected = (run(engines[way], model, x, y, groups, Rule(0.1), scales) for way in ("factored", "loop"))
    assert packing.called and found.total.isfinite().all() and not found.norms[5].isfinite()
    found.full[5] = expected.full[5] = 0
    assert_close(vars(found), vars(expected), rtol=1e-7, atol=1e-9, equal_nan=True)


@pytest.mark.parametrize("own_starts", [False, True])
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.lists(st.integers(0, 23), max_size=3), max_size=9), min_size=1, max_size=5), st.integers(1, 7)
)
def test_long_groups_go_in_legs(own_starts, batches, leg):
    model, x, y, engines = prepared("mlp")
    groups, weights = groups_of([[0, 1]] * 8, *batches), Layout.of(model).read(model)
    starts = weights * torch.linspace(1, 2, len(groups))[:, None] if own_starts else weights
    with mock.patch.multiple(sizing, _LEG=0, _SHORTEST_LEG=leg):
        found, expected = (
            run(engines[way], model, x, y, groups, Rule(0.05), starts=starts) for way in ("auto", "loop")
        )
    assert_close(vars(found), vars(expected), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("rule", [Rule(1e-5), Rule(1e-5, record_clip=1.0)])
def test_float32_updates_keep_their_digits_when_tiny_beside_the_weights(name, rule):
    model, x, y, engines = prepared(name)
    groups = groups_of([[0, 1, 2], [3, 4]], [[5], [6, 7]], [[8, 9]])
    expected = run(engines["loop"], model, x, y, groups, rule)
    for way in WAYS:
        found = run(way, copy.deepcopy(model).float(), x.float(), y, groups, rule)
        assert ((found.full - expected.full).norm(dim=1) < 2e-5 * expected.norms).all()
        assert_close(found.norms.double(), expected.norms, rtol=2e-5, atol=0)


@pytest.mark.parametrize("way", WAYS)
def test_steps_are_those_of_torch_sgd(way):
    model, x, y = case("tied_and_frozen", torch.float64)
    steps = [[0, 1, 2], [3, 4], [0, 5, 6, 7]]
    found = run(way, model, x, y, groups_of(steps), Rule(0.1))
    before, optimizer, loss = Layout.of(model).read(model), torch.optim.SGD(model.parameters(), 0.1), 0
    for rows in steps:
        optimizer.zero_grad()
        (mean := F.cross_entropy(model(x[rows]), y[rows])).backward()
        optimizer.step()
        loss += mean.item() * len(rows)
    assert_close(found.full[0], before - Layout.of(model).read(model))
    assert found.losses.item() == pytest.approx(loss)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("name", ["mlp", "cnn", "lenet", "resnet", "sequence"])
def test_record_clipping_is_that_of_opacus(name):
    model, x, y, engines = prepared(name)
    steps, layout = [list(range(8)), list(range(8, 16))], Layout.of(model)
    single = run(engines["loop"], model, x, y, groups_of(*([[row]] for row in steps[0])), Rule(1.0))
    clip = single.norms.mean().item()  # so that some records are clipped and some are not
    twin = copy.deepcopy(model)
    hooked = GradSampleModule(twin)
    sgd = torch.optim.SGD(twin.parameters(), 0.1)
    optimizer = DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=clip, expected_batch_size=10)
    for rows in steps:
        optimizer.zero_grad()
        F.cross_entropy(hooked(x[rows]), y[rows]).backward()
        optimizer.step()
    for engine in engines.values():
        found = run(engine, model, x, y, groups_of(steps, divisor=10), Rule(0.1, clip))
        assert_close(found.full[0], layout.read(model) - layout.read(twin), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_every_step_is_noised_afresh_even_when_empty(way):
    model, x, y = nn.Linear(5000, 10), torch.zeros(2, 5000), torch.zeros(2, dtype=torch.int64)
    groups = groups_of([[]] * 4, [[]], [], divisor=5)
    full = run(way, model, x, y, groups, Rule(lr=0.5, record_clip=1, noise=3)).full
    assert full.std(1).tolist() == pytest.approx([0.6, 0.3, 0], rel=0.01)
    assert torch.corrcoef(full[:2])[0, 1].abs() < 0.02


@pytest.mark.parametrize("way", WAYS)
def test_dropout_has_its_rate_and_depends_on_the_key_alone(way):
    model = nn.Sequential(nn.Dropout(0.25), nn.Linear(20000, 2, bias=False)).eval()
    nn.init.zeros_(model[1].weight)
    x, y, groups = torch.ones(2, 20000), torch.ones(2, dtype=torch.int64), groups_of([[0]], [[0]])
    masks = run(way, model, x, y, groups, Rule(2.0)).full[:, :20000]
    assert masks.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (masks == 0).float().mean(1).tolist() == pytest.approx([0.25, 0.25], abs=0.01)
    assert not masks[0].equal(masks[1])
    assert masks[1].equal(run(way, model, x, y, groups[1:], Rule(2.0)).full[0, :20000])


@pytest.mark.parametrize("way", WAYS)
def test_full_gives_the_chosen_rows_as_a_copy(way):
    model, x, y = case("cnn")
    groups = groups_of([[0], [1]], [[2]], [[3], [4], [5]])
    updates = next(engine_for(model, x[:2], way).train(Layout.of(model).read(model), x, y, groups, Rule(0.1)))
    expected = updates.full().clone()
    updates.full().zero_()
    assert_close(updates.full(torch.tensor([2, 0, 2])), expected[[2, 0, 2]])
    assert updates.full(torch.tensor([], dtype=torch.int64)).shape == (0, expected.shape[1])


@pytest.mark.parametrize("way", WAYS)
def test_no_groups_give_no_chunks(way):
    model, x, y = case("mlp")
    assert not list(engine_for(model, x[:2], way).train(Layout.of(model).read(model), x, y, [], Rule(0.1)))


def test_chunks_do_not_grow_with_the_cohort():
    model, x, y = case("cifar_cnn")
    engine, weights = engine_for(model, x[:2]), Layout.of(model).read(model)
    first = [next(engine.train(weights, x, y, groups_of(*[[[0, 1]]] * size), Rule(0.1))) for size in (2000, 20000)]
    assert len(first[1].groups) < 1.2 * len(first[0].groups)


@pytest.mark.parametrize(("name", "rule"), [("mlp", Rule(0.1)), ("own_cnn", Rule(0.1, 1.0, 0.1))])
def test_no_tensor_waits_for_the_garbage_collector(name, rule):
    model, x, y, engines = prepared(name)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        run(engines["auto"], model, x, y, groups_of([[0, 1], [2]], [[3]]), rule)
        gc.collect()
        assert not any(isinstance(waiting, torch.Tensor) for waiting in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
