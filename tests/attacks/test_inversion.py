"""The attack from the outside: it is given an update that plain autograd made, and is scored against the truth."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from theft import Theft, digits
from torch import nn
from torch.nn import functional

from fedpriv.attacks.guess import Reconstruction
from fedpriv.attacks.inversion import Inversion, attack
from fedpriv.attacks.inversion.exact import merge, subtract
from fedpriv.attacks.inversion.geometry import Geometry
from fedpriv.attacks.inversion.labels import recover_labels
from fedpriv.attacks.inversion.network import Network
from fedpriv.attacks.inversion.presets import Matching
from fedpriv.attacks.inversion.records import Table
from fedpriv.attacks.inversion.search import Attempt, Outcome
from fedpriv.attacks.inversion.target import Target
from fedpriv.attacks.readout import Readout
from fedpriv.engine.layout import Layout
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.models import Linear, Mlp
from fedpriv.rng import Key
from fedpriv.space import Space

KEY = Key.from_seed(0)
SPACE = Space((3, 10, 10), 5, is_image=True, mean=(0.5,), std=(0.25,))
X = SPACE.encode(functional.interpolate(KEY.normal(400, 3, 3, 3), size=10, mode="bicubic").sigmoid())
Y = torch.from_numpy(KEY.child("labels").generator().integers(5, size=400))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.LSTM(10, 8, batch_first=True), nn.Linear(8, 5)

    def forward(self, x):
        return self.head(self.rows(x.mean(1))[0].mean(1))


class Tied(nn.Module):
    """One weight is used by its layer, and again where no layer is called."""

    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(300, 12, bias=False), nn.Linear(300, 5)

    def forward(self, x):
        return self.head(torch.relu(self.first(x.flatten(1))) @ self.first.weight)


def convolutional(*middle, pool=(2,)):
    stem = [nn.Conv2d(3, 8, 3), *middle, nn.ReLU(inplace=True), nn.MaxPool2d(*pool), nn.Flatten()]
    return nn.Sequential(*stem, nn.LazyLinear(32), nn.ReLU(), nn.Linear(32, 5))


MODELS = {
    "cnn": convolutional,
    "group norm, overlapping pool": lambda: convolutional(nn.GroupNorm(2, 8), pool=(3, 2)),
    "batch norm, padded pool": lambda: convolutional(nn.BatchNorm2d(8), pool=(2, 2, 1)),
    "recurrent": Recurrent,
    "tied": Tied,
    "dropout": lambda: convolutional(nn.Dropout(0.2)),
    "mlp": lambda: nn.Sequential(nn.Flatten(), nn.Linear(300, 64), nn.ReLU(), nn.Linear(64, 5)),
}


@cache
def prior_for(name="cnn"):
    with KEY.child(name).as_torch_default():
        model = MODELS[name]()
        model(X[:2])
    return Prior(model, SPACE, X[200:], Y[200:])


def send(prior, x, y, *, steps=1, lr=1.0, record_clip=None, update_clip=None, noise=0.0, top=None):
    layout = Layout.of(prior.model)
    before, update = layout.read(prior.model), torch.zeros(layout.size)

    def gradient(x, y):
        weights = (before - update).requires_grad_()
        logits = torch.func.functional_call(prior.model, layout.split(weights), (x,))
        return torch.autograd.grad(functional.cross_entropy(logits, y), weights)[0]

    def clipped(vector, bound):
        return vector * min(1, bound / vector.norm()) if bound else vector

    with KEY.child("dropout").as_torch_default():
        for batch, labels in zip(x.chunk(steps), y.chunk(steps), strict=True):
            parts = zip(batch[:, None], labels[:, None], strict=True) if record_clip else [(batch, labels)]
            update = update + lr * torch.stack([clipped(gradient(*part), record_clip) for part in parts]).mean(0)
    update = clipped(update, update_clip) + noise * KEY.child("noise").normal(len(update))
    if top:
        update = update * (update.abs() >= update.abs().quantile(1 - top))
    recipe = Recipe(len(x), len(x) // steps, steps, lr, record_clip, update_clip, noise, sparse=bool(top))
    return SeenUpdate(0, (0,), before, update, recipe)


def error_left(guess, x):
    """Squared error of the nearest candidates, as a share of the mean record's."""
    nearest = torch.cdist(x.flatten(1), guess.x.flatten(1)).amin(1)
    return float(nearest.square().sum() / (x - X[200:].mean(0)).square().sum())


def attempt_on(network, prior, seen):
    target = Target.of(seen)
    geometry = Geometry.fit(network, target.weights, prior)
    labels = recover_labels(network, target, geometry.classifier, geometry.power)
    return Attempt(target, geometry, labels.y, labels.slopes[labels.y], KEY)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "dropout"])
def test_true_records_give_no_matching_loss_and_others_do(name):
    prior = prior_for(name)
    network = Network(prior.model, X[:3])
    x, y = X[:8].unflatten(0, (2, 4)), Y[:8].view(2, 4)
    matching = Matching(network, [attempt_on(network, prior, send(prior, *pair)) for pair in zip(x, y, strict=True)])
    power = matching.seen.square().sum(1)
    assert (matching.squared_distance(x, y) < 1e-9 * power).all()
    assert (matching.cosine_distance(x, y).abs() < 1e-5).all()
    assert (matching.squared_distance(x.flip(0), y) > 1e-3 * power).all()


@pytest.mark.parametrize("name", ["cnn", "group norm, overlapping pool"])
def test_smoothing_vanishes_with_its_width(name):
    prior = prior_for(name)
    network = Network(prior.model, X[:3])
    arguments = network.layout.read(prior.model)[None], X[None, :4], network.errors(Y[None, :4])
    exact = network.run(*arguments)

    def gap(width):
        smooth = network.run(*arguments, [spread * width for spread in exact.spreads]).gradients[0].matrix()
        return (smooth - exact.gradients[0].matrix()).norm() / smooth.norm()

    assert gap(1e-6) < 1e-3 < 0.1 < gap(0.5)


def test_the_cosine_attack_ignores_the_scale_of_the_gradient():
    seen = send(prior_for(), X[:1], Y[:1])
    cosine = Inversion(method="cosine", steps=150)
    (plain,), (scaled,) = (
        cosine.reconstruct([replace(seen, update=seen.update * scale)], prior_for(), KEY) for scale in (1, 2**-20)
    )
    torch.testing.assert_close(plain.x, scaled.x)
    assert error_left(plain, X[:1]) < 1


def test_dlg_finds_a_record_and_its_label_in_a_dense_network():
    prior = prior_for("mlp")
    (guess,) = Inversion(method="dlg", steps=80).reconstruct([send(prior, X[:1], Y[:1])], prior, KEY)
    assert error_left(guess, X[:1]) < 0.01
    assert guess.y == Y[0]


def test_the_default_sees_through_each_defense():
    defenses = [{}, {"update_clip": 0.01}, {"record_clip": 0.1, "noise": 3e-4}, {"top": 0.2}, {"steps": 2, "lr": 0.05}]
    seen = [send(prior_for(), X[:2], Y[:2], **defense) for defense in defenses]
    for defense, guess in zip(defenses, Inversion(steps=100).reconstruct(seen, prior_for(), KEY), strict=True):
        assert error_left(guess, X[:2]) < 0.2, defense
        assert sorted(guess.y) == sorted(Y[:2]), defense


@pytest.mark.parametrize("name", ["dropout", "tied", "group norm, overlapping pool"])
def test_the_default_works_on_other_models(name):
    prior = prior_for(name)
    seen = send(prior, X[:1], Y[:1])
    Inversion().check(prior, seen.recipe)
    assert error_left(Inversion(steps=80).reconstruct([seen], prior, KEY)[0], X[:1]) < 0.3


def test_a_model_that_vmap_refuses_is_attacked_in_a_loop():
    prior = prior_for("recurrent")
    seen = send(prior, X[:1], Y[:1])
    (guess,) = Inversion(steps=30, restarts=2).reconstruct([seen], prior, KEY)
    assert error_left(guess, X[:1]) < 1


def test_an_update_gets_the_same_answer_alone_and_in_company():
    prior = prior_for()
    first = send(prior, X[:2], Y[:2])
    second = send(prior, X[2:4], Y[2:4], steps=2, lr=0.1)  # at weights of its own
    alone, together = (Inversion(steps=10).reconstruct(seen, prior, KEY)[0] for seen in ([first], [first, second]))
    torch.testing.assert_close(alone.x, together.x, atol=0.02, rtol=0)


def test_the_restart_with_the_lowest_loss_wins(monkeypatch):
    def search(network, records, attempts, steps):
        return Outcome(X[:3, None], Y[:3, None], torch.tensor([torch.nan, 1.0, 2.0]))

    monkeypatch.setitem(attack._SEARCHES, "default", search)
    (guess,) = Inversion(restarts=3).reconstruct([send(prior_for(), X[:1], Y[:1])], prior_for(), KEY)
    assert torch.equal(guess.x, X[1:2])


@pytest.mark.parametrize("defense", [{}, {"record_clip": 0.1}, {"update_clip": 0.01}, {"noise": 1e-3}])
def test_labels_of_a_batch_are_recovered(defense):
    prior, y = prior_for(), torch.tensor([0, 0, 0, 0, 0, 1, 3, 3, 4, 4, 4, 4])
    attempt = attempt_on(Network(prior.model, X[:3]), prior, send(prior, X[:12], y, **defense))
    assert torch.equal(attempt.labels, y)


def test_heavy_noise_gives_the_prior_without_a_search(monkeypatch):
    monkeypatch.setitem(attack._SEARCHES, "default", lambda *_: pytest.fail("searched"))
    seen = send(prior_for(), X[:2], Y[:2], update_clip=1.0, noise=7.0)
    (guess,) = Inversion().reconstruct([seen], prior_for(), KEY)
    assert error_left(guess, X[:2]) == pytest.approx(1, abs=0.05)


def test_a_large_sum_is_searched_in_part_and_answered_in_full(monkeypatch):
    monkeypatch.setattr(attack, "_CANDIDATES", (4, 4))
    seen = replace(send(prior_for(), X[:200], Y[:200]), labels=Y[:200].sort().values)
    (guess,) = Inversion(steps=3).reconstruct([seen], prior_for(), KEY)
    assert torch.equal(guess.y.sort().values, seen.labels)
    assert len(guess.x.unique(dim=0)) == 4 + SPACE.classes


@pytest.mark.parametrize("drawn", [0, 1, 3])
def test_a_poisson_batch_never_gets_more_candidates_than_expected(drawn):
    seen = replace(send(prior_for(), X[:2], Y[:2]), labels=Y[:drawn].sort().values)
    (guess,) = Inversion(steps=2).reconstruct([seen], prior_for(), KEY)
    assert len(guess.x) == len(guess.y) == min(drawn, 2)


def test_records_in_a_first_dense_layer_come_out_exact():
    prior = prior_for("mlp")
    (guess,) = Inversion(steps=1).reconstruct([send(prior, X[:3], Y[:3])], prior, KEY)
    assert error_left(guess, X[:3]) < 1e-3


def test_slight_noise_leaves_the_default_as_good_as_readout():
    theft, recipe = Theft.on(digits(), Mlp((64,)).build), Recipe(4, 4, update_clip=1.0, noise=1e-4)
    assert theft.run(Inversion(steps=20), recipe)["psnr"] > theft.run(Readout(), recipe)["psnr"] - 3


def test_a_search_that_fits_far_better_than_readout_is_kept(monkeypatch):
    monkeypatch.setattr(Readout, "reconstruct", lambda *_: [Reconstruction(X[5:7], Y[5:7])])
    prior = prior_for("mlp")
    (guess,) = Inversion(steps=60).reconstruct([send(prior, X[:2], Y[:2], noise=1e-3)], prior, KEY)
    assert error_left(guess, X[:2]) < 0.2


def test_the_search_alone_separates_a_batch_in_a_linear_model(monkeypatch):
    monkeypatch.setattr(attack, "readable", lambda _: False)
    scores = Theft.on(digits(), Linear().build).run(Inversion(), Recipe(4, 4, noise=1e-5))
    assert scores["psnr"] > scores["psnr_baseline"] + 6


@pytest.mark.parametrize("record_clip", [None, 0.1])
def test_subtracting_known_records_leaves_the_others_gradient(record_clip):
    prior = prior_for("mlp")
    target = Target.of(send(prior, X[:5], Y[:5], record_clip=record_clip))
    rest = subtract(Network(prior.model, X[:3]), target, Reconstruction(X[:2], Y[:2]))
    assert rest.records == 3
    torch.testing.assert_close(rest.gradient, send(prior, X[2:5], Y[2:5], record_clip=record_clip).update)


def test_a_known_record_pushes_out_its_own_estimate():
    merged = merge(Reconstruction(X[1:2], Y[1:2]), Reconstruction(X[:3] + 0.1, Y[:3]), limit=3)
    assert torch.equal(merged.x, torch.stack([X[1], X[0] + 0.1, X[2] + 0.1]))


def table():
    rng = KEY.child("table").generator()
    numbers, grades = rng.normal(size=(400, 4)), rng.integers(1, 5, size=(400, 1))
    kinds = functional.one_hot(torch.from_numpy(rng.integers(4, size=400)))
    x = torch.cat([torch.from_numpy(numbers), torch.from_numpy(grades), kinds], dim=1).float()
    with KEY.as_torch_default():
        model = nn.Sequential(nn.Linear(9, 64), nn.Tanh(), nn.Linear(64, 5))
    return x, Prior(model, Space((9,), 5), x[200:], Y[200:])


def test_a_table_is_rounded_to_its_levels_and_to_one_category():
    rough = torch.tensor([[9.0, 0.1, 0.2, 0.3, 2.4, 0.1, 0.4, 0.3, 0.2]])
    assert torch.equal(Table(table()[1]).finish(rough), torch.tensor([[9.0, 0.1, 0.2, 0.3, 2, 0, 1, 0, 0]]))


def test_rows_of_a_table_are_found_under_noise():
    x, prior = table()
    (guess,) = Inversion(steps=200).reconstruct([send(prior, x[:3], Y[:3], noise=1e-3)], prior, KEY)
    nearest = guess.x[torch.cdist(x[:3], guess.x).argmin(1)]
    assert torch.equal(nearest[:, 4:], x[:3, 4:])
    torch.testing.assert_close(nearest[:, :4], x[:3, :4], atol=0.3, rtol=0)


class Pairwise(nn.Module):
    """Distances to learned points. Torch has no second derivative for these."""

    def __init__(self):
        super().__init__()
        self.points = nn.Parameter(X[:5].flatten(1).clone())

    def forward(self, x):
        return -torch.cdist(x.flatten(1), self.points, p=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": X[:3], "y": Y[:3]}, "auxiliary"),
        ({"model": Pairwise()}, "second derivative"),
    ],
)
def test_what_cannot_be_attacked_is_refused(change, cause):
    with pytest.raises(UserError, match=cause):
        Inversion().check(replace(prior_for(), **change), Recipe(1, 1))
