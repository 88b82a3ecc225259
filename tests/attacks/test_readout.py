from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from theft import KEY, Theft, digits, table
from torch import nn
from torch.nn import functional

from fedpriv.attacks.anatomy import Anatomy, loaded
from fedpriv.attacks.dense.isolation import isolate
from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.dense.rows import Rows, with_one
from fedpriv.attacks.readout import Readout, read_records
from fedpriv.errors import UserError
from fedpriv.federation.views import Recipe
from fedpriv.models import LeNet, Linear, Mlp
from fedpriv.space import Column, Space


class Handwritten(nn.Module):
    """Declares its last layer first, rescales and transposes its input, and has no `nn.Linear` at the front."""

    def __init__(self, space):
        super().__init__()
        self.first = nn.Linear(64, space.classes)
        self.w, self.b = nn.Parameter(torch.randn(64, space.features) / 50), nn.Parameter(torch.zeros(64))

    def forward(self, x):
        return self.first(functional.linear(2 * x.mT.flatten(1) - 1, self.w, bias=self.b).relu_())


def rows_of(theft, recipe):
    seen = theft.seen(Readout(), recipe)
    model = loaded(theft.prior.model, seen.weights)
    return Rows.of(seen, Anatomy.of(model, theft.x[:2]), Passage.of(model, theft.prior), KEY)


@pytest.mark.parametrize("build", [Mlp((32, 16)).build, Mlp((32,), "tanh").build, Linear().build, Handwritten])
def test_predicted_rows_equal_the_clients_gradient(build):
    theft = Theft.on(digits(), build)
    rows, values = rows_of(theft, Recipe(5, 5)), theft.x[:5].flatten(1).double()
    predicted = rows.deltas(values, theft.y[:5]).T @ with_one(values) / 5
    torch.testing.assert_close(predicted, rows.gradient, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "recipe",
    [Recipe(4, 4), Recipe(4, 4, update_clip=0.1), Recipe(4, 4, record_clip=0.1), Recipe(4, 2, steps=4, lr=0.05)],
)
@pytest.mark.parametrize("build", [Mlp((64,)).build, Handwritten])
def test_a_small_batch_is_read_exactly(build, recipe):
    scores = Theft.on(digits(), build).run(Readout(), recipe)
    assert scores["exact_recall"] == scores["label_accuracy"] == 1


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("recipe", [Recipe(5, 5), Recipe(5, 5, record_clip=0.1)])
def test_continuous_rows_are_read_exactly(classes, recipe):
    assert Theft.on(table(classes), Mlp((128,)).build).run(Readout(), recipe)["exact_recall"] == 1


@pytest.mark.parametrize("records", [1, 3])
def test_dropout_does_not_hide_a_tables_rows(records):
    _, x, y = table(2)
    town = Column("town", range(24, 44), tuple("abcdefghijklmnopqrs"))
    data = Space((44,), 2, columns=(town,)), torch.cat([x, torch.eye(20)[torch.arange(len(x)) % 20]], 1), y
    theft = Theft.on(data, lambda space: nn.Sequential(nn.Linear(44, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, 2)))
    assert theft.run(Readout(), Recipe(records, records))["exact_recall"] == 1


def test_peeling_frees_more_records():
    rows = rows_of(Theft.on(digits(), Mlp().build), Recipe(14, 14))
    assert 0 < len(isolate(rows, peel=False).found) < len(isolate(rows, peel=True).found) == 14


def test_a_batch_that_isolation_cannot_read_is_separated():
    theft, recipe = Theft.on(digits(), Mlp().build), Recipe(32, 32)
    assert len(isolate(rows_of(theft, recipe), peel=True).found) < 16
    assert theft.run(Readout(), recipe)["exact_recall"] == 1


@pytest.mark.parametrize("data", [digits, lambda: table(2), lambda: table(5)])
@pytest.mark.parametrize(
    "recipe", [Recipe(3, 3), Recipe(9, 9, update_clip=0.1), Recipe(70, 70), Recipe(3, 3, noise=0.1)]
)
def test_whatever_is_verified_is_a_record(data, recipe):
    theft = Theft.on(data(), Mlp((32,)).build)
    guess = read_records(theft.seen(Readout(), recipe), theft.prior)
    assert round(theft.score(guess, recipe.records)["exact_recall"] * recipe.records) == len(guess.x)
    assert len(guess.x) == 3 or recipe != Recipe(3, 3)


def test_quality_falls_smoothly_to_the_baseline_as_noise_grows():
    theft = Theft.on(digits(), Mlp((64,)).build)
    scores = [theft.run(Readout(), Recipe(4, 4, update_clip=1.0, noise=noise)) for noise in (1e-4, 1e-3, 1e-2, 10.0)]
    gains = [score["psnr"] - score["psnr_baseline"] for score in scores]
    assert all(more > less for more, less in pairwise(gains))
    assert gains[0] > 30
    assert gains[2] > 4
    assert abs(gains[3]) < 1.5


def test_a_large_sum_gets_one_candidate_for_each_record():
    theft = Theft.on(digits(), Mlp((32,)).build)
    (guess,) = Readout().reconstruct([theft.seen(Readout(), Recipe(200, 200), clients=50)], theft.prior, KEY)
    scores = theft.score(guess, 200)
    assert len(guess.x) == 200
    assert scores["psnr"] > scores["psnr_baseline"] - 0.5


@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_an_empty_or_broken_update_gives_finite_guesses(value):
    theft = Theft.on(digits(), Mlp((32,)).build)
    seen = theft.seen(Readout(), Recipe(4, 4))
    seen = replace(seen, update=torch.full_like(seen.update, value))
    assert theft.score(Readout().reconstruct([seen], theft.prior, KEY)[0], 4)["exact_recall"] == 0
    assert len(read_records(seen, theft.prior).x) == 0


def test_one_record_is_read_from_a_linear_model():
    assert Theft.on(digits(), Linear().build).run(Readout(), Recipe(1, 1))["exact_recall"] == 1


def test_convolutions_are_refused_and_verify_nothing():
    theft = Theft.on(digits(), LeNet().build)
    with pytest.raises(UserError, match="before its first dense layer"):
        Readout().check(theft.prior, Recipe(1, 1))
    seen = Theft.on(digits(), Linear().build).seen(Readout(), Recipe(1, 1))
    assert read_records(seen, theft.prior).x.shape == (0, 1, 28, 28)
