"""Models that only the vectorized way batches: it against the loop, and the loop against plain torch."""

from unittest import mock

import pytest
import torch
from engine_cases import Written, groups_of, run
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from fedpriv.engine import Layout, Rule, engine_for, mapped, sizing
from fedpriv.engine.rewritten import recurrence, training_mode
from fedpriv.models import Lstm
from fedpriv.rng import Key
from fedpriv.space import Space

TOKENS = Space((5,), 7, vocabulary=7)


@pytest.fixture(autouse=True)
def few_owners_are_vectorized(monkeypatch):
    monkeypatch.setattr(mapped, "_FEWEST_RECURRENT", 2)


def reader(read, **parts):
    """`read` takes the module, the embedded tokens and the tokens, and gives 4 numbers for each record."""
    ends = {"embed": nn.Embedding(7, 4, padding_idx=0, sparse=True), "last": nn.Linear(4, 7)}
    return Written(lambda m, x: m.last(read(m, m.embed(x), x)), **ends, **parts)


def deep_lstm(rate):
    def read(m, h, x):
        out, (hidden, cell) = m.rnn(h.transpose(0, 1))
        return out.mean(0) + torch.cat([hidden[-1], cell[0]], 1)

    return reader(read, rnn=nn.LSTM(4, 2, 2, dropout=rate, bidirectional=True))


def gru(rate):
    def read(m, h, x):
        return m.bare(m.rnn(h, m.start.expand(2, len(h), 4).contiguous())[0])[1][0]

    rnn, bare = nn.GRU(4, 4, 2, batch_first=True, dropout=rate), nn.GRU(4, 4, batch_first=True, bias=False)
    bare.weight_hh_l0.requires_grad_(False)
    return reader(read, rnn=rnn, bare=bare, start=nn.Parameter(torch.randn(2, 1, 4)))


def transformer(rate):
    def read(m, h, x):
        future = torch.ones(5, 5, dtype=torch.bool).triu(1)
        return m.layer(h + m.places, future, x == 0).mean(1)

    layer = nn.TransformerEncoderLayer(4, 2, 6, rate, batch_first=True)
    return reader(read, layer=layer, places=nn.Parameter(torch.randn(5, 4)))


def cross_attention(rate):
    def read(m, h, x):
        h, bias = h.transpose(0, 1), (x[:, None].expand(-1, 2, -1) / 7).to(h).repeat_interleave(2, 0)
        out, weights = m.attend(h[:2], h, h.flip(0), attn_mask=bias)
        return out[0] + weights[:, 1, :4]

    return reader(read, attend=nn.MultiheadAttention(4, 2, rate))


def own_attention(rate):
    def read(m, h, x):
        h = F.scaled_dot_product_attention(h, h, m.values(h), dropout_p=rate, is_causal=True)
        return F.scaled_dot_product_attention(h, h, h, (x > 3)[:, None], scale=0.3)[:, -1]

    return reader(read, values=nn.Linear(4, 4))


def tied_adapter(rate):
    def read(m, h, x):
        h = F.dropout(h.mean(1), rate)
        return m.base(h) + h @ m.down @ m.up

    adapter = {"down": nn.Parameter(torch.randn(4, 2)), "up": nn.Parameter(torch.randn(2, 4))}
    model = reader(read, base=nn.Linear(4, 4).requires_grad_(False), spare=nn.Linear(2, 2), **adapter)
    model.last.weight = model.embed.weight
    return model


def batch_norm(rate):
    body = nn.Sequential(nn.Conv1d(5, 2, 3), nn.BatchNorm1d(2), nn.Flatten(), nn.BatchNorm1d(4), nn.Dropout(rate))
    return reader(
        lambda m, h, x: m.body(m.depthwise(h[..., None])[..., 0]),
        body=body,
        depthwise=nn.Conv2d(5, 5, (3, 1), padding="same", groups=5),
    )


def lstm(rate):
    return Lstm(3, 4).build(TOKENS)


MODELS = [lstm, deep_lstm, gru, transformer, cross_attention, own_attention, tied_adapter, batch_norm]


def case(build, rate):
    with Key.from_seed(0).as_torch_default():
        model, x, y = build(rate).double(), torch.randint(7, (12, 5)), torch.randint(7, (12,))
    x[1, 0] = 0  # with a causal mask, its first token may attend to nothing
    return model, x, y


@pytest.mark.parametrize("build", MODELS)
def test_it_equals_the_loop(build):
    model, x, y = case(build, 0.3)
    engine = engine_for(model, x[:2])
    assert engine.description.startswith("vectorized")
    uneven = groups_of([[0, 1, 2], [3, 4]], [[5, 6, 7], [], [8]], [], [[9, 10], [11, 0]])
    for groups, rule, floats in [
        (uneven, Rule(0.1), 10**7),
        (uneven, Rule(0.1), 1),
        (uneven, Rule(0.1, 2.0, 0.1), 10**7),
        (groups_of([[0, 1]], [[2, 3, 4]], [[]]), Rule(0.1, 2.0), 10**7),
        (groups_of([[0, 1]], [[2, 3]]), Rule(0.1), 10**7),
    ]:
        with mock.patch.object(sizing, "_PASS_FLOATS", floats):
            found = run(engine, model, x, y, groups, rule)
        assert_close(vars(found), vars(run("loop", model, x, y, groups, rule)), rtol=1e-6, atol=1e-8)


def test_wide_lstms_that_take_turns_equal_the_loop(monkeypatch):
    monkeypatch.setattr(recurrence, "_WIDE", 1)
    model, x, y = case(deep_lstm, 0.3)
    groups = groups_of([[0, 1], [2, 3]], [[4, 5], [6, 7]])
    assert engine_for(model, x[:2]).description.startswith("vectorized")
    assert_close(*(vars(run(way, model, x, y, groups, Rule(0.1))) for way in ("auto", "loop")))


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize(("way", "rate"), [("auto", 0), ("loop", 1e-9)])  # that rate drops nothing, but is rewritten
def test_rewritten_layers_have_the_gradient_of_torchs_own(build, way, rate):
    model, x, y = case(build, rate)
    found = run(way, model, x, y, groups_of([range(12)], [range(12)]), Rule(1.0))
    trainable = [each for each in model.parameters() if each.requires_grad]
    with Key.from_seed(0).as_torch_default():
        parts = torch.autograd.grad(F.cross_entropy(model(x), y), trainable, materialize_grads=True)
    assert_close(found.full[0], torch.cat([part.to_dense().flatten() for part in parts]))


@pytest.mark.parametrize("build", [transformer, deep_lstm])
def test_dropout_inside_a_layer_is_applied(build):
    model, x, y = case(build, 0.5)
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0
    full = run("auto", model, x, y, groups_of([[0, 2]], [[0, 2]]), Rule(1.0)).full
    assert not torch.allclose(full[0], full[1])


@pytest.mark.parametrize("clip", [None, 1.0])
def test_a_broken_record_reaches_no_other_group(clip):
    model, x, y = case(transformer, 0.1)
    x, groups = x.clamp(max=5), groups_of([[0, 1], [2]], [[3, 4], [5, 6]], [[], [7]])
    expected = run("auto", model, x, y, groups, Rule(0.1, clip))
    x[0, 0], model.embed.weight.data[6] = 6, 1e200
    found = run("auto", model, x, y, groups, Rule(0.1, clip))
    assert found.dropped[0] == 1 if clip else not found.norms[0].isfinite()
    assert_close(found.full[1:], expected.full[1:])


def test_a_few_groups_run_one_by_one_from_their_own_weights(monkeypatch):
    monkeypatch.setattr(mapped, "_FEWEST_RECURRENT", 4)
    model, x, y = case(gru, 0.2)
    layout, groups = Layout.of(model), groups_of([[0, 1], [2]], [[3, 4, 5]])
    starts = layout.read(model) + 0.1 * Key.from_seed(1).normal(2, layout.size)
    fast, slow = (
        next(engine_for(model, x[:2], way).train(starts, x, y, groups, Rule(0.1, 1.0))) for way in ("auto", "loop")
    )
    assert_close(fast.full(), slow.full())


def test_a_faulty_batching_rule_sends_the_model_to_the_loop():
    model, x, _ = case(gru, 0)
    with mock.patch.object(training_mode, "_embedding", lambda tokens, weight, **options: F.embedding(tokens, weight)):
        assert "other gradients" in engine_for(model, x[:2]).description
