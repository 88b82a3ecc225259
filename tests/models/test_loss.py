import pytest
import torch
from elsewhere import elsewhere
from engine_cases import FAST_WAYS, case, groups_of, run
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from fedpriv.engine import Layout, Rule, engine_for
from fedpriv.errors import UserError
from fedpriv.models import CustomLoss, Mlp, loss_for
from fedpriv.rng import Key
from fedpriv.space import Space

CLASSES, NUMBERS = Space((4,), 3), Space((4,), 0)
OUTPUTS, LABELS = Key.from_seed(0).normal(6, 3), torch.arange(6) % 3
PLAIN = F.cross_entropy(OUTPUTS, LABELS, reduction="none")


def focal(outputs, labels, gamma=0):
    plain = F.cross_entropy(outputs, labels, reduction="none")
    return (1 - (-plain).exp()) ** gamma * plain


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        (None, PLAIN),
        (CustomLoss(F.cross_entropy), PLAIN),
        (CustomLoss(nn.CrossEntropyLoss()), PLAIN),
        (CustomLoss(lambda o, y: F.cross_entropy(o, y)), PLAIN),
        (CustomLoss(lambda o, y: F.cross_entropy(o, y) if o.max() < 99 else o.sum()), PLAIN),
        (CustomLoss(nn.CrossEntropyLoss, {"weight": [1, 2, 3]}), PLAIN * (LABELS + 1)),
        (CustomLoss(nn.MultiMarginLoss), F.multi_margin_loss(OUTPUTS, LABELS, reduction="none")),
        (CustomLoss(focal, {"gamma": 2}), focal(OUTPUTS, LABELS, 2)),
    ],
)
def test_every_form_gives_a_loss_for_each_record(choice, expected):
    assert_close(loss_for(CLASSES, choice)(OUTPUTS, LABELS), expected)


@pytest.mark.parametrize("source", [nn.CrossEntropyLoss, F.cross_entropy])
def test_class_weights_follow_the_outputs_to_their_device(source):
    loss = loss_for(CLASSES, CustomLoss(source, {"weight": [1, 2, 3]}))
    with elsewhere() as gpu:
        outputs, labels = OUTPUTS.to(gpu.device).requires_grad_(), LABELS.to(gpu.device)
        for _ in range(2):
            losses = loss(outputs, labels)
            losses.sum().backward()
            assert_close(losses.detach().cpu(), PLAIN * (LABELS + 1))
    assert_close(loss(OUTPUTS, LABELS), PLAIN * (LABELS + 1))


@pytest.mark.parametrize("choice", [None, CustomLoss(nn.MSELoss), CustomLoss(lambda o, y: (o - y) ** 2)])
def test_regression_never_broadcasts_outputs_against_labels(choice):
    assert_close(loss_for(NUMBERS, choice)(OUTPUTS[:, :1], OUTPUTS[:, 1]), (OUTPUTS[:, 0] - OUTPUTS[:, 1]) ** 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda o, y: F.cross_entropy(o - o.mean(0), y), "mixes records"),
        (lambda o, y: focal(o, y) / len(y), "mixes records"),
        (lambda o, y: focal(o + torch.randn_like(o), y), "is random"),
        (lambda o, y: (o.argmax(1) != y).float(), "no gradient"),
        (lambda o, y: o, "one number for each record"),
        (nn.BCEWithLogitsLoss, r"fails on outputs of shape \(16, 3\)"),
        (nn.Bilinear(3, 1, 1), "trainable parameters"),
    ],
)
def test_a_faulty_loss_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        loss_for(CLASSES, CustomLoss(source))


def test_a_loss_cannot_mix_records_where_the_check_did_not_look():
    loss = loss_for(CLASSES, CustomLoss(lambda o, y: focal(o, y) + (o.max() - 1).relu()))
    assert_close(loss(OUTPUTS, LABELS), PLAIN + (OUTPUTS.amax(1) - 1).relu())


@pytest.mark.parametrize("rule", [Rule(0.1), Rule(0.1, 1.5)])
def test_fast_ways_take_any_loss(rule):
    model, x, y = case("mlp", torch.float64)
    loss, groups = loss_for(CLASSES, CustomLoss(focal, {"gamma": 2})), groups_of([[0, 1], [2]], [[3, 4, 5]])
    expected = run(engine_for(model, x[:2], "loop", loss), model, x, y, groups, rule)
    assert not torch.allclose(expected.full, run("loop", model, x, y, groups, rule).full)
    for way in FAST_WAYS:
        assert_close(vars(run(engine_for(model, x[:2], way, loss), model, x, y, groups, rule)), vars(expected))


@pytest.mark.parametrize("way", ["loop", *FAST_WAYS])
def test_numeric_labels_train_by_squared_error(way):
    model, x, y = Mlp((5,)).build(NUMBERS), Key.from_seed(1).normal(6, 4), OUTPUTS[:, 0]
    F.mse_loss(model(x)[:, 0], y).backward()
    gradient = Layout.of(model).join({name: each.grad for name, each in model.named_parameters()})
    assert_close(run(way, model, x, y, groups_of([range(6)]), Rule(1.0)).full[0], gradient)


class Balanced(nn.Module):
    """Its counts move too slowly for a comparison of losses to show it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.full((3,), 1e6))

    def forward(self, outputs, labels):
        self.counts += torch.bincount(labels, minlength=3)
        return focal(outputs + self.counts.log(), labels)


class Counting:
    calls = 0

    def __call__(self, outputs, labels):
        self.calls += 1
        return focal(outputs, labels)


@pytest.mark.parametrize(("source", "name"), [(Balanced, "counts"), (Balanced(), "counts"), (Counting(), "calls")])
def test_a_loss_that_remembers_is_refused(source, name):
    with pytest.raises(UserError, match=f"changes its '{name}'"):
        loss_for(CLASSES, CustomLoss(source))
