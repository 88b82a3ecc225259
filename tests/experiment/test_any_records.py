"""Every attack on tokens, in regression and under a loss of the user's own: it works, or is refused with a reason."""

from dataclasses import dataclass

import pytest
import torch
from federations import prepared
from inferences import finding, with_two_folds
from torch import nn

from fedpriv import UserError
from fedpriv.attacks.membership import learned
from fedpriv.attacks.tokens import embedding_of
from fedpriv.attacks.tracing import Network
from fedpriv.data import Dataset, Records
from fedpriv.experiment.running.training import train
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.space import Space

KEY = Key.from_seed(5)


@dataclass(frozen=True)
class Noise:
    """Labels that say nothing of their records, so whatever a model fits it has memorized."""

    kind: str
    held_out: int = 280

    def load(self):
        rng = KEY.generator()
        x, y, space = KEY.normal(400, 48), torch.from_numpy(rng.integers(4, size=400)), Space((48,), 4)
        if self.kind == "tokens":
            x, space = torch.from_numpy(rng.integers(60, size=(400, 3))), Space((3,), 4, vocabulary=60)
        if self.kind == "regression":
            y, space = KEY.child("y").normal(400), Space((48,), 0)
        rest = slice(120, 120 + self.held_out)
        return Dataset(space, Records(x[:120], y[:120]), Records(x[rest], y[rest]))


def squared(outputs, labels):
    """Unlike under a softmax, a record's errors do not add up to 0."""
    return (outputs - (labels[:, None] == torch.arange(4, device=labels.device)).float()).square().sum(1)


MLP = {"name": "mlp", "hidden": [32]}
KINDS = {
    "tokens": {"data": Noise("tokens"), "model": {"name": "lstm", "width": 16}, "algorithm.lr": 3.0},
    "regression": {"data": Noise("regression"), "model": MLP},
    "own loss": {"data": Noise("table"), "model": MLP, "loss": squared, "algorithm.lr": 0.2},
}


def scores(kind, **settings):
    setup = prepared(**{"clients": 2} | KINDS[kind] | settings)
    outcome, _ = train(setup, lambda line: None)
    return {name: found.metrics for game in setup.games for name, found in game.score(outcome).items()}


@pytest.mark.parametrize("kind", KINDS)
def test_observers_find_members(monkeypatch, kind):
    monkeypatch.setattr(learned, "_STEPS", 40)
    attacks = ["loss_threshold", "lira", "lira_offline", "rmia", "shadow", "white_box"]
    found = scores(kind, rounds=25, observer={"name": "membership", "attacks": attacks, "shadows": 8, "targets": 80})
    assert {name: each["auc"] for name, each in found.items()} == pytest.approx(dict.fromkeys(attacks, 1), abs=0.28)
    assert found["lira"]["train_test_gap"] > 0.3


@pytest.mark.parametrize("kind", KINDS)
def test_the_server_and_a_client_find_members(kind):
    server = {"name": "membership", "ascent": True, "victims": [1], "targets": 60, "rounds": 1}
    few = {"data": Noise("tokens", held_out=30)} if kind == "tokens" else {}  # each takes a pass of its own
    client = {"name": "gradient_ascent", "targets": 24 if few else None}
    found = scores(kind, server=server, rounds=1, **few) | scores(kind, client=client, rounds=3, **few)
    assert [each["auc"] for each in found.values()] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_records_gradient_is_that_of_the_runs_loss(kind):
    setup = prepared(**KINDS[kind], server="membership")
    prior, weights = setup.briefing.prior, setup.coordinator.weights
    network, x, y = Network(prior, "server"), prior.x[:3], prior.y[:3]
    slow = torch.autograd.grad(prior.loss(prior.model(x), y).sum(), list(prior.model.parameters()))
    slow = torch.cat([each.flatten() for each in slow])
    assert sum(layer.places.numel() for layer in network.layers) > 0.9 * len(weights)
    for layer, fast in zip(network.layers, network.gradients([weights], x, y, None), strict=True):
        torch.testing.assert_close(fast.total(), slow[layer.places])


@pytest.mark.parametrize("server", ["readout", "imprint", "trap_weights", "inversion"])
def test_records_are_rebuilt_as_well_under_an_own_loss(server):
    case = {"server": {"name": server, "victims": 6}, "clients": 6, "rounds": 1, "algorithm.batch_size": 3}
    own, usual = (scores("own loss", **case, loss=loss)[server] for loss in (squared, None))
    for metric in ("exact_recall", "label_accuracy"):
        assert own[metric] + 0.1 >= usual[metric] > 0.8


def test_a_loss_without_a_second_derivative_is_refused_only_where_one_is_needed():
    hinge = {"loss": nn.MultiMarginLoss, "rounds": 1, "algorithm.batch_size": 1}
    assert scores("own loss", **hinge, server="inversion")["inversion"]["exact_recall"] == 1
    with pytest.raises(UserError, match="a loss that have a second derivative"):
        scores("own loss", **hinge, server={"name": "inversion", "method": "cosine"})


def test_traits_and_columns_are_asked_about_in_regression(monkeypatch):
    with_two_folds(monkeypatch)
    attacks = {
        "server": {"name": "property", "column": 0, "simulations": 16},
        "observer": {"name": "attribute", "column": 1},
    }
    found = scores("regression", clients=12, rounds=2, **attacks)
    assert found["property"]["targets"] == 12
    assert found["attribute"]["accuracy"] == pytest.approx(0.25, abs=0.2)  # the columns are independent


@pytest.mark.parametrize(
    ("settings", "lowest"),
    [
        ({}, 1),
        ({"algorithm": {"name": "dssgd", "upload": 0.7, "selection": "threshold", "threshold": 0}}, 0.9),
        ({"secure_aggregation": "ideal", "cohort": 2, "rounds": 6}, 1),
        ({"privacy": {"name": "local", "noise_multiplier": 1e-5}}, 0.99),
    ],
    ids=str,
)
def test_a_server_reads_the_tokens_that_a_client_used(settings, lowest):
    found = finding(**KINDS["tokens"] | {"server": "tokens", "rounds": 1, "algorithm.lr": 0.1} | settings)
    assert found.metrics["token_accuracy"] >= lowest > 0.7 > found.metrics["token_accuracy_baseline"]
    assert found.metrics["beats_baseline"]


def test_heavy_noise_leaves_the_guess_that_frequencies_give():
    found = scores("tokens", server="tokens", rounds=1, clients=12, privacy="local")["tokens"]
    assert found["token_accuracy"] == pytest.approx(found["token_accuracy_baseline"], abs=0.05)
    assert not found["beats_baseline"]


def test_an_embedding_that_is_also_the_output_layer_is_refused():
    model = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5))
    prior = Prior(model, Space((1,), 5, vocabulary=5), torch.zeros(2, 1).long(), torch.zeros(2).long())
    assert embedding_of(prior) == "0.weight"
    model[1].weight = model[0].weight
    with pytest.raises(UserError, match="not also the output layer"):
        embedding_of(prior)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        *(
            ("tokens", {"server": name}, "a table, .* on tokens. .*: membership, property, tokens")
            for name in ("readout", "inversion", "imprint", "trap_weights")
        ),
        *(
            ("regression", {"server": name}, "are classes, .*: membership, property.$")
            for name in ("readout", "inversion", "imprint", "trap_weights")
        ),
        ("tokens", {"client": "gan"}, "needs images, .*: gradient_ascent, passive_membership"),
        ("tokens", {"observer": {"name": "attribute", "column": 0}}, "needs a table, .*lira"),
        ("tokens", {"server": "property"}, "server.label"),
        ("own loss", {"server": "tokens"}, "needs sequences of tokens, .*readout"),
        ("regression", {"observer": "class_inversion"}, "images and labels that are classes"),
        ("regression", {"observer": "label_only"}, "are classes, .*loss_threshold"),
        ("regression", {"observer": {"name": "shadow", "data": "marginal"}}, "shadow_marginal needs .*rmia"),
        ("regression", {"observer": {"name": "lira", "access": "label"}}, "observer.access"),
        ("regression", {"server": {"name": "property", "label": 0}}, "server.column"),
    ],
)
def test_what_cannot_apply_is_refused_and_what_can_is_named(kind, settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**KINDS[kind] | settings)
