"""What privacy rests on: true norms, a bounded clipped sum, and groups that cannot touch each other."""

import pytest
import torch
from engine_cases import FAST_WAYS, MODELS, Written, case, groups_of, run
from torch import nn
from torch.testing import assert_close

from fedpriv.engine import Rule, engine_for
from fedpriv.rng import Key

WAYS = ("loop", *FAST_WAYS)


def undecided(features=300):
    """A model for which the two labels of one input give opposite gradients."""
    model = nn.Linear(features, 2, bias=False)
    nn.init.zeros_(model.weight)
    return model


def check_clipping(way, model, x, y, groups, rule, clip):
    """The first group is the odd one."""
    found = run(way, model, x, y, groups, rule, clip=clip)
    true_norms = found.full.double().norm(dim=1)
    assert_close(found.norms.double(), true_norms, rtol=3e-5, atol=1e-12)
    moved = found.total.double() - run(way, model, x, y, groups[1:], rule, clip=clip).total
    assert moved.norm().item() == pytest.approx(min(clip, true_norms[0].item()), rel=1e-4, abs=1e-5 * clip)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [1, 1e4, 1e12, 1e25])
@pytest.mark.parametrize("gap", [0, 1e-7, 1e-5, 1e-3, 0.03, 0.3])
def test_records_whose_gradients_cancel(way, size, gap):
    x = Key.from_seed(0).normal(4, 300)
    x[:2] = size * torch.stack([x[0], x[0] + gap * x[1]])
    y = torch.tensor([0, 1, 0, 1])
    for others in ([[[2, 3]]], [[[2, 3]], [[2]]]):  # unequal groups are packed
        check_clipping(way, undecided(), x, y, groups_of([[0, 1]], *others), Rule(1.0), clip=1e-3)


@pytest.mark.parametrize("way", WAYS)
def test_norms_are_in_full_precision_whatever_a_script_allowed(way, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    model, x, y = undecided(3000), Key.from_seed(0).normal(40, 3000), torch.arange(40) % 2
    torch.set_float32_matmul_precision("medium")  # bfloat16, where the processor has it
    check_clipping(way, model, x, y, groups_of([range(20)], [range(20, 40)]), Rule(1.0), clip=1e-3)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("way", WAYS)
def test_steps_that_undo_each_other(way):
    x, y = Key.from_seed(0).normal(2, 300)[[0, 0, 1]], torch.tensor([0, 1, 0])
    check_clipping(way, undecided(), x, y, groups_of([[0], [1]], [[2], [2], [2]]), Rule(1e-6), clip=1e-10)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("scale", [1e-24, 1e-12, 1e12, 1e17, 1e24])
@pytest.mark.parametrize("record_clip", [None, 0.01])
def test_weights_crafted_to_overflow_one_factor_and_underflow_the_other(way, scale, record_clip):
    with Key.from_seed(0).as_torch_default():
        model = nn.Sequential(*(nn.Linear(40, width, bias=False) for width in (40, 40, 3)))
        x, y = torch.randn(4, 40), torch.tensor([0, 1, 2, 0])
    model[0].requires_grad_(False).weight.mul_(scale)
    model[2].requires_grad_(False).weight.div_(scale)
    rule = Rule(1.0, record_clip)
    for groups in (groups_of([[0, 1]], [[2, 3]]), groups_of([[0, 1]], [[2]])):
        check_clipping(way, model, x, y, groups, rule, clip=1e-3)
        assert_close(run(way, model, x, y, groups, rule).full, run("loop", model, x, y, groups, rule).full)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [1e10, 1e25, 1e37])
def test_a_huge_record_is_clipped(way, size):
    x, y = size * Key.from_seed(0).normal(2, 300), torch.tensor([0, 1])
    found = run(way, undecided(), x, y, groups_of([[0]], divisor=1), Rule(1.0, record_clip=1e-6))
    assert found.full.norm().item() == pytest.approx(1e-6, rel=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_a_record_whose_own_terms_cancel_is_clipped(way):
    """Two positions of one record pass through a layer, and the difference of the results is kept."""

    class Difference(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(50, 50, bias=False)
            nn.init.zeros_(self.layer.weight)

        def forward(self, x):
            both = self.layer(x)
            return both[:, 0] - both[:, 1]

    base, gap = Key.from_seed(0).normal(2, 50)
    x, y = 1e6 * torch.stack([base, base + 1e-5 * gap]).expand(2, 2, 50), torch.tensor([0, 1])
    found = run(way, Difference(), x, y, groups_of([[0]]), Rule(1.0, record_clip=0.1))
    assert found.full.norm().item() == pytest.approx(0.1, rel=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("steps", [1, 2])
def test_a_broken_record_reaches_no_other_group(name, poison, steps):
    model, clean, y = case(name)
    x = clean.clone()
    x[0] = poison
    groups = groups_of(*(batches[:steps] for batches in ([[1, 2], [3]], [[4, 0], [0, 5]], [[6], []], [[], [7, 8]])))
    others, scales = [0, 2, 3], torch.tensor([1.0, 0, 2, 3])
    for way in ("batched", "factored"):
        found, expected = (run(way, model, data, y, groups, Rule(0.1), scales) for data in (x, clean))
        assert not found.norms[1].isfinite()
        assert_close(found.total, expected.total)
        for field in ("full", "norms", "losses"):
            assert_close(getattr(found, field)[others], getattr(expected, field)[others])


@pytest.mark.parametrize("name", ["mlp", "cnn", "lenet", "resnet", "tied_and_frozen", "sequence"])
@pytest.mark.parametrize("way", ["loop", "auto"])
def test_under_record_clipping_a_broken_record_counts_as_zero(name, way):
    model, x, y = case(name)
    x[0], x[9] = torch.nan, torch.inf
    rule = Rule(0.1, record_clip=1.0, noise=0.01)
    found = run(way, model, x, y, groups_of([[1, 0, 2], [9, 3, 0]], [[4], [5, 6]], [[0], []], divisor=3), rule)
    expected = run(way, model, x, y, groups_of([[1, 2], [3]], [[4], [5, 6]], [[], []], divisor=3), rule)
    assert found.dropped.tolist() == [3, 0, 1]
    assert_close(found.full, expected.full)
    assert_close(found.losses, expected.losses)


@pytest.mark.parametrize("way", FAST_WAYS)
@pytest.mark.parametrize("record_clip", [None, 1.0])
def test_padding_is_harmless_in_a_model_that_breaks_on_zeros(way, record_clip):
    inner, x, y = case("own_cnn")
    model = Written(lambda m, x: m.inner(x / x.abs().amax(1, keepdim=True)), inner=inner)
    x[0] = 0
    groups, rule = groups_of([[1, 2, 3], [4]], [[], [5, 6]]), Rule(0.1, record_clip)
    assert not engine_for(model, x[:2], way).description.startswith("loop")
    assert_close(vars(run(way, model, x, y, groups, rule)), vars(run("loop", model, x, y, groups, rule)))
