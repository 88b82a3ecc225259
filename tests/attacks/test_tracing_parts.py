import pytest
import torch
from torch import nn
from torch.nn import functional

from fedpriv import UserError
from fedpriv.attacks.anatomy import loaded
from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing import Ascent, Background, Evidence, Network
from fedpriv.attacks.tracing.background import inverse_moment
from fedpriv.attacks.tracing.layers import Built, Factored
from fedpriv.attacks.tracing.regression import each_given_the_rest
from fedpriv.engine import Layout
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.space import Space

KEY = Key.from_seed(0)
X, Y = KEY.child("x").normal(70, 2, 9, 9), torch.arange(70) % 3


def prior_of(build):
    with KEY.as_torch_default():
        return Prior(build(), Space((2, 9, 9), 3), X, Y)


def mixed():
    """A convolution, a dense layer that each record passes four times, and plain ones with and without a bias."""
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3, stride=2, padding=1), nn.ReLU(inplace=True), nn.Flatten(2), nn.Linear(25, 6), nn.Tanh()),
        *(nn.Flatten(), nn.Dropout(), nn.Linear(24, 20, bias=False), nn.ReLU(), nn.Linear(20, 3)),
    )


@pytest.mark.parametrize("clip", [None, 0.5])
def test_each_records_gradient_is_autograds(clip):
    prior = prior_of(mixed)
    network, model, weights = Network(prior, "client"), loaded(prior.model), Layout.of(prior.model).read(prior.model)
    gradients = network.gradients([weights], X, Y, clip)
    for record in (0, 69):
        loss = functional.cross_entropy(model(X[record][None]), Y[record][None])
        slow = torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(model.parameters()))])
        assert slow.norm() > 0.5
        fast = torch.zeros_like(slow)
        for layer, each in zip(network.layers, gradients, strict=True):
            fast[layer.places] = each[record : record + 1].total()
        torch.testing.assert_close(fast, slow if clip is None else slow * clip / slow.norm())


def test_a_model_with_no_layer_to_follow_is_refused():
    prior = prior_of(lambda: nn.Sequential(nn.Flatten(), nn.LayerNorm(162)))
    with pytest.raises(UserError, match=r"client: .*matrices"):
        Network(prior, "client")


def test_factors_behave_as_the_gradients_that_they_stand_for():
    fast = Factored(KEY.child("left").normal(6, 4), KEY.child("right").normal(6, 5))
    slow = Built(fast.left[:, :, None] * fast.right[:, None])
    maps = inverse_moment(fast.left, 0.1), inverse_moment(fast.right, 0.1)
    for ask in (
        lambda each: each.mapped(*maps).gram(each),
        lambda each: each.mapped(*maps).paired(each),
        lambda each: each.along(KEY.normal(4, 5)),
        lambda each: each.scaled(torch.arange(6.0)).total(),
        lambda each: [side.T @ side for side in each.sides()],
    ):
        torch.testing.assert_close(ask(fast), ask(slow), atol=1e-3, rtol=1e-4)


def test_a_wide_layers_moment_is_inverted_without_being_built():
    rows, vectors = KEY.child("rows").normal(5, 12), KEY.child("vectors").normal(3, 12)
    built = inverse_moment(torch.cat([rows, torch.zeros(7, 12)]), 0.1)
    torch.testing.assert_close(inverse_moment(rows, 0.1)(vectors), built(vectors), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("scale", [1e-9, 0.3])
def test_one_inverse_gives_each_targets_own_test(scale):
    signs, update = scale * KEY.child("signs").normal(6, 40).double(), KEY.child("update").normal(40).double()
    found, precision = each_given_the_rest(signs @ update, signs @ signs.T)
    for target in range(6):
        rest = signs[torch.arange(6) != target]
        reader = torch.linalg.solve(torch.eye(40) + rest.T @ rest / 4, signs[target])
        assert float(found[target]) == pytest.approx(float(reader @ (update - rest.sum(0) / 2)), abs=0.01 * scale)
        assert float(precision[target]) == pytest.approx(float(reader @ signs[target]), rel=0.01, abs=0)


@pytest.mark.parametrize("gain", [0.02, 1, 30])
def test_the_threshold_needs_neither_the_gain_nor_an_exact_half(gain):
    member = torch.arange(200) < 115
    precision = KEY.child("precision").normal(200).exp().double()
    found = gain * precision * (member + 0.1 * KEY.child("error").normal(200))
    assert torch.equal(Evidence(found, precision, torch.ones(200)).verdict().guess, member)


def test_ascent_lowers_the_margins_of_open_questions_alone():
    prior = prior_of(lambda: nn.Sequential(nn.Flatten(), nn.Linear(162, 3)))
    network, weights = Network(prior, "client"), Layout.of(prior.model).read(prior.model)
    targets, asked = Targets(X[:12], Y[:12]), torch.arange(12) < 8
    precision = torch.where(torch.arange(12) < 4, 1.0, 1e4).double()
    evidence = Evidence(precision * (torch.arange(12) % 2), precision, torch.ones(12))
    background = Background.of(network, weights, X[12:], Y[12:], targets, None, 1)
    raised = Ascent(margin=-9, steps=3, harm=1).ascend(network, background, weights, targets, asked, evidence)
    margins, _ = network.slopes(raised, targets.x, targets.y)
    assert margins[:4].tolist() == pytest.approx([-9] * 4, abs=0.5)
    assert margins[4:].min() > -5
    assert torch.equal(Ascent(margin=50).ascend(network, background, weights, targets, asked, evidence), weights)


def test_ascent_stops_short_of_harming_other_records():
    prior = prior_of(lambda: nn.Sequential(nn.Flatten(), nn.Linear(162, 3)))
    network, weights = Network(prior, "client"), Layout.of(prior.model).read(prior.model)
    targets, nothing = Targets(X, Y), Evidence.none(70)
    background = Background.of(network, weights, X, Y, targets, None, 1)  # the worst case: they are the same records

    def harm(allowed):
        raised = Ascent(margin=-9, harm=allowed).ascend(network, background, weights, targets, Y >= 0, nothing)
        return network.confidence(weights, X, Y) - network.confidence(raised, X, Y)

    assert 0.05 < harm(0.1) <= 0.1 < harm(1)


def test_ascent_ends_where_a_records_gradient_fills_the_clip():
    prior = prior_of(lambda: nn.Sequential(nn.Flatten(), nn.Linear(162, 3)))
    network, weights = Network(prior, "client"), Layout.of(prior.model).read(prior.model)
    targets, nothing = Targets(X, Y), Evidence.none(70)
    background = Background.of(network, weights, X, Y, targets, 0.1, 1)
    assert torch.equal(Ascent(margin=-9).ascend(network, background, weights, targets, Y >= 0, nothing), weights)
