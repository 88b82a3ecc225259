"""What is accepted, converted and refused before round 1."""

import copy
import random
import threading

import numpy as np
import pytest
import torch
from engine_cases import Written, groups_of, run
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from fedpriv.engine import Layout, Rule
from fedpriv.errors import UserError
from fedpriv.models import Custom, Lstm, Mlp, admit, measure_statistics
from fedpriv.models.batch_norm import FrozenBatchNorm
from fedpriv.rng import Key
from fedpriv.space import Space

VECTORS, TOKENS = Space((4,), 3), Space((5,), 3, vocabulary=9)
X = Key.from_seed(0).normal(12, 4)


def normed(layer=None):
    return nn.Sequential(nn.Linear(4, 8), layer or nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 3))


def pretrained():
    model = normed()
    for batch in X.split(4):
        model(batch)
    return model


def around(middle, **parts):
    return Written(lambda m, x: m.last(middle(m, m.first(x))), first=nn.Linear(4, 4), last=nn.Linear(4, 3), **parts)


def buffered(middle):
    model = around(middle)
    model.register_buffer("seen", torch.zeros(4))
    return model


class Activated(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize(
    ("build", "settings", "kind", "told"),
    [
        (normed, {}, nn.BatchNorm1d, "each batch's own statistics"),
        (normed, {"unit": "user"}, nn.GroupNorm, "became group norm"),
        (normed, {"unit": "instance"}, nn.GroupNorm, "became group norm"),
        (normed, {"watched": True}, nn.GroupNorm, "became group norm"),
        (normed, {"batch_norm": "frozen"}, FrozenBatchNorm, "keeps the statistics"),
        (lambda: normed(nn.LazyBatchNorm1d()), {"unit": "user"}, nn.GroupNorm, "became group norm"),
        (lambda: normed(nn.BatchNorm1d(8, track_running_stats=False)), {}, nn.GroupNorm, "became group norm"),
        (lambda: normed(nn.BatchNorm1d(8).requires_grad_(False)), {}, FrozenBatchNorm, "keeps the statistics"),
        (pretrained, {"unit": "user"}, FrozenBatchNorm, "keeps the statistics"),
        (pretrained, {"batch_norm": "group"}, nn.GroupNorm, "became group norm"),
    ],
)
def test_batch_norm_follows_the_policy_and_says_so(build, settings, kind, told):
    model = build()
    names = [name for name, _ in model.named_parameters()]
    admitted = admit(model, VECTORS, **settings)
    assert type(admitted.model[1]) is kind
    assert [name for name, _ in admitted.model.named_parameters()] == names
    (note,) = admitted.notes
    assert "'1'" in note and told in note


def test_a_pretrained_network_keeps_its_function_and_its_state_dict():
    model = pretrained().eval()
    frozen = admit(copy.deepcopy(model), VECTORS, unit="instance").model
    assert_close(frozen.train()(X), model(X))
    assert_close(frozen.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_batch_statistics_train_as_in_torch_and_a_lone_record_is_no_error():
    model, y = admit(normed(), VECTORS).model, torch.arange(12) % 3
    found = run("auto", model, X, y, groups_of([range(5)], [[5]]), Rule(1.0)).full
    F.cross_entropy(model(X[:5]), y[:5]).backward()
    assert_close(found[0], Layout.of(model).join({name: each.grad for name, each in model.named_parameters()}))
    assert found[1].isfinite().all() and found[1].any()


def test_statistics_are_measured_on_the_given_rows():
    model = normed().eval()
    measure_statistics(model, X, np.arange(3, 12))
    hidden = model[0](X[3:]).detach()
    assert_close((model[1].running_mean, model[1].running_var), (hidden.mean(0), hidden.var(0)))
    assert not model[1].training and model[1].momentum == 0.1


@pytest.mark.parametrize(
    ("build", "settings", "message"),
    [
        (normed, {"batch_norm": "batch", "unit": "user"}, "layer '1' would leave the clients"),
        (lambda: normed(Activated(8)), {"unit": "user"}, "layer '1' is a batch norm with a forward method"),
        (lambda: normed(nn.Linear(7, 8)), {}, r"layer '1' \(Linear\) fails on a batch of shape \(7, 4\)"),
        (lambda: nn.Linear(4, 5), {}, r"returns shape \(7, 5\)"),
        (lambda: nn.GRU(4, 3), {}, "returns a tuple"),
        (lambda: nn.Linear(4, 3).requires_grad_(False), {}, "no trainable parameters"),
        (lambda: around(lambda m, h: h - h.mean(0)), {}, "other records of its batch, first before layer 'last'"),
        (lambda: around(lambda m, h: m.rnn(h)[0], rnn=nn.LSTM(4, 4)), {}, r"first in layer 'rnn' \(LSTM\)"),
        (lambda: around(lambda m, h: h + h.flip(0) * m.training), {"unit": "instance"}, "no gradient of its own"),
        (lambda: buffered(lambda m, h: h - (m.seen.add_(h.detach()[0]) if m.training else m.seen)), {}, "'seen'"),
        (lambda: around(lambda m, h: h.sigmoid().mul_(2)), {}, "cannot differentiate"),
        (lambda: Written(lambda m, x: m.layer(x).detach(), layer=nn.Linear(4, 3)), {}, "no trainable parameter"),
        (lambda: around(lambda m, h: h, lock=threading.Lock()), {}, "deepcopy fails"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_its_cause(build, settings, message):
    with pytest.raises(UserError, match=message):
        admit(build(), VECTORS, **settings)


def test_a_forward_pass_may_not_write_to_a_parameter():
    with pytest.raises(UserError, match=r"changes parameter '0\.weight'"):
        admit(nn.Sequential(nn.Embedding(9, 4, max_norm=0.1), nn.Flatten(), nn.Linear(20, 3)), TOKENS)


@pytest.mark.parametrize(
    ("build", "told"),
    [
        (lambda: around(lambda m, h: h + h.flip(0) * m.training), "mixes the records"),
        (lambda: buffered(lambda m, h: (m.seen.add_(1), h)[1]), "changes buffer 'seen'"),
        (lambda: around(lambda m, h: h, spare=nn.Linear(2, 2)), "'spare.weight' and 1 more"),
        (lambda: nn.Linear(4, 3).double(), "became float32"),
    ],
)
def test_what_is_accepted_with_a_catch_is_pointed_out(build, told):
    (note,) = admit(build(), VECTORS, unit="user").notes
    assert told in note


def test_randomness_from_python_is_not_taken_for_mixing():
    assert admit(around(lambda m, h: h * random.random()), VECTORS, unit="instance").notes == ()


def test_a_plain_model_is_accepted_untouched():
    model = nn.Sequential(nn.Dropout(), nn.LazyLinear(3))
    assert admit(model, VECTORS).notes == ()
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model.modules())
    assert model[1].weight.shape == (3, 4) and model[1].weight.grad is None


def test_sizes_come_from_the_data_unless_they_are_given_or_could_mean_a_width():
    def factory(input_dim, num_classes=1000, features=7, in_channels=3):
        return nn.Linear(input_dim + features + in_channels, num_classes)

    assert Custom(factory).build(VECTORS).weight.shape == (3, 4 + 7 + 4)
    assert Custom(factory, {"num_classes": 2}).build(VECTORS).weight.shape == (2, 15)


@pytest.mark.parametrize(
    ("choice", "space", "message"),
    [
        (Custom(), VECTORS, "model._target_"),
        (Custom(nn.Conv1d), VECTORS, "model.out_channels: Conv1d needs it"),
        (Custom(dict), VECTORS, "must give a torch.nn.Module"),
        (Custom(nn.Linear, {"out_features": -1}), VECTORS, "Linear fails when it is made"),
        (Lstm(), VECTORS, "needs sequences of tokens"),
        (Mlp(), TOKENS, "Use model=lstm"),
    ],
)
def test_a_model_that_cannot_be_built_is_refused(choice, space, message):
    with pytest.raises(UserError, match=message):
        choice.build(space)
