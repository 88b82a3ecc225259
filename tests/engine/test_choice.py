"""Which way a model takes."""

import copy
import random

import pytest
import torch
from engine_cases import Written, case, groups_of, run
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from fedpriv.engine import Layout, Rule, engine_for
from fedpriv.engine.traced.convolution import Convolution
from fedpriv.engine.traced.trace import trace
from fedpriv.models import DssgdCnn
from fedpriv.space import Space


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x

    @staticmethod
    def backward(context, gradient):
        return -gradient


def changed_through_a_view(h):
    h[:, :2].mul_(2)
    return h


def without_gradient(h):
    with torch.no_grad():
        gate = h.sigmoid()
    return h * gate


def forgiving(h):
    try:
        return h.cumsum(0)
    except Exception:
        return h


def around(middle):
    with groups_of([])[0].key.as_torch_default():
        model = Written(lambda m, x: m.last(middle(m.first(x))), first=nn.Linear(4, 4), last=nn.Linear(4, 3))
        return model, torch.randn(6, 4), torch.randint(3, (6,))


@pytest.mark.parametrize(
    ("middle", "reason"),
    [
        (lambda h: h - h.mean(0), "mean may mix"),
        (lambda h: h - h.mean(), "mean may mix"),
        (lambda h: h.softmax(-2), "softmax may mix"),
        (lambda h: h + h[:1], "__getitem__ may mix"),
        (lambda h: h.reshape(4, -1).sigmoid().reshape(-1, 4), "between records"),
        (lambda h: h if h.sum(1)[:, None].abs().max() > 1 else -h, "max"),
        (lambda h: h / h.size(0), "batch size"),
        (lambda h: h.relu() if len(h) > 500 else h, "batch size"),
        (lambda h: h + torch.randn_like(h), "randn_like"),
        (lambda h: h * h.detach(), "detach"),
        (Reversed.apply, "custom autograd"),
        (changed_through_a_view, "through a view"),
        (without_gradient, "grad_enabled"),
        (forgiving, "cumsum"),
    ],
)
def test_what_cannot_be_proved_is_not_batched(middle, reason):
    model, x, y = around(middle)
    description = engine_for(model, x[:2]).description
    assert description.startswith(("loop", "vectorized")) and reason in description
    groups = groups_of([[0, 1, 2], [3, 4]], [[5]])
    assert_close(run("factored", model, x, y, groups, Rule(0.1)).full, run("loop", model, x, y, groups, Rule(0.1)).full)


@pytest.mark.parametrize(
    "middle", [lambda h: h if h.max() > 1 else -h, lambda h: h + torch.randn_like(h), Reversed.apply]
)
def test_what_vmap_cannot_run_takes_the_loop(middle):
    model, x, _ = around(middle)
    assert engine_for(model, x).description.startswith("loop")


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.layer(x.relu() if setattr(m, "calls", m.calls + 1) or m.calls > 99 else x),
        lambda m, x: m.layer(m.log.append(x) or x + m.log[0][:1]),
    ],
)
def test_a_module_that_remembers_takes_the_loop(forward):
    description = engine_for(Written(forward, layer=nn.Linear(4, 3), calls=0, log=[]), torch.zeros(2, 4)).description
    assert description.startswith("loop") and "its forward pass changes '" in description


def test_a_branch_on_pythons_generator_takes_the_loop():
    model, x, _ = around(lambda h: h if random.random() < 0.999 else -h)
    assert "random numbers" in engine_for(model, x).description


def test_work_that_no_pool_reads_is_skipped():
    model = DssgdCnn().build(Space((1, 28, 28), 10))
    assert Layout.of(model).size == 105_506
    nodes = trace(model, torch.zeros(2, 1, 28, 28)).nodes
    assert [node.shape for node in nodes if isinstance(node.operation, Convolution)] == [(32, 24, 24), (64, 4, 4)]


def test_hooks_are_honored():
    model, x, y = around(torch.tanh)
    model.first.register_forward_hook(lambda layer, inputs, output: 3 * output)
    groups = groups_of([[0, 1]])
    assert engine_for(model, x).description.startswith("factored")
    assert_close(run("auto", model, x, y, groups, Rule(0.1)).full, run("loop", model, x, y, groups, Rule(0.1)).full)
    model.last.register_full_backward_hook(lambda layer, inputs, outputs: None)
    assert "'last' has a backward hook" in engine_for(model, x).description


def test_other_randomness_comes_from_the_groups_key():
    lstm = nn.RNN(4, 4, num_layers=2, dropout=0.5, batch_first=True)
    model = Written(lambda m, x: m.lstm(m.embed(x))[0][:, -1], embed=nn.Embedding(5, 4, sparse=True), lstm=lstm)
    x, y, groups = torch.arange(12).view(4, 3) % 5, torch.arange(4), groups_of([[0, 1]], [[2, 3]])
    assert engine_for(model, x).description.startswith("loop")
    both = run("auto", model, x, y, groups, Rule(0.1))
    assert both.norms.min() > 0
    assert both.full[1].equal(run("auto", model, x, y, groups[1:], Rule(0.1)).full[0])


def test_a_buffer_carries_nothing_from_one_group_to_the_next():
    model = Written(lambda m, x: m.layer(x + m.seen.add_(x.mean(0))), layer=nn.Linear(4, 3))
    model.register_buffer("seen", torch.zeros(4))
    _, x, y = around(None)
    full = run("auto", model, x, y, groups_of([[0, 1]], [[0, 1]]), Rule(0.1)).full
    assert full[0].equal(full[1])


def test_a_forward_method_gives_the_program_of_its_sequential_twin():
    def forward(m, x):
        x = F.dropout(F.max_pool2d(F.relu(m.conv(x), inplace=True), 2), 0.5)
        return m.last(x.view(x.size(0), -1))

    conv, last, x = nn.Conv2d(1, 2, 3), nn.Linear(8, 3), torch.zeros(2, 1, 6, 6)
    own = trace(Written(forward, conv=conv, last=last), x)
    twin = trace(nn.Sequential(conv, nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten(), last), x)
    assert [(type(n.operation), n.shape) for n in own.nodes] == [(type(n.operation), n.shape) for n in twin.nodes]


@pytest.mark.parametrize("way", ["loop", "auto"])
def test_the_callers_module_data_and_generator_are_left_alone(way):
    model, x, y = case("own_mlp")
    before = copy.deepcopy((model.eval().state_dict(), x, torch.get_rng_state()))
    with torch.no_grad():
        run(way, model, x, y, groups_of([[0, 1], [2]], [[3]]), Rule(0.1))
    assert_close((model.state_dict(), x, torch.get_rng_state()), before, rtol=0, atol=0)
    assert not model.training
    assert all(parameter.grad is None for parameter in model.parameters())


def test_records_unlike_the_example_are_refused():
    model, x, y = case("mlp")
    with pytest.raises(ValueError, match="the example had"):
        run(engine_for(model, x[:2]), model, x.repeat(1, 2, 1, 1), y, groups_of([[0]]), Rule(0.1))
