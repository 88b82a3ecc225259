"""Attacks on uploads that withhold values or cut them off, and on DSSGD's turns."""

from dataclasses import dataclass

import pytest
import torch
from federations import prepared
from inferences import digits, finding

from fedpriv import UserError
from fedpriv.attacks.limits import Limits, noise_overall
from fedpriv.behaviors.averaging import Averaging
from fedpriv.data import Dataset, Records
from fedpriv.federation.views import Recipe
from fedpriv.privacy.selection import Selection
from fedpriv.rng import Key
from fedpriv.space import Space

KEY = Key.from_seed(8)


@dataclass(frozen=True)
class Clouds:
    def load(self):
        y = torch.arange(600) % 5
        x = KEY.child("points").normal(600, 64) + 0.3 * KEY.child("centres").normal(5, 64)[y]
        return Dataset(Space((64,), 5), Records(x[:240], y[:240]), Records(x[240:], y[240:]))


def dssgd(**settings):
    return {"algorithm": {"name": "dssgd", **settings}}


def on_digits(**settings):
    return finding(digits(), **{"rounds": 1, "model": {"name": "mlp", "hidden": [32]}} | settings).metrics


@pytest.fixture
def naive(monkeypatch):
    """Once called, attacks take an upload's zeros and cut values as they stand."""
    return lambda: monkeypatch.setattr(Limits, "of", lambda update, recipe: None)


@pytest.mark.parametrize(
    "selection",
    [
        Selection(100, None, 0, ranked=True),
        Selection(100, 2.0, 0, ranked=True),
        Selection(100, None, 0.5, ranked=False),
        Selection(500, 2.0, 1.5, ranked=False),
        Selection(1000, 1.0, 0, ranked=True),
    ],
    ids=str,
)
def test_the_true_update_lies_within_the_limits(selection):
    update, keep = KEY.normal(1000), selection.count / 1000
    recipe = Recipe(1, 1, keep=keep, sparse=keep < 1, ranked=selection.ranked, bound=selection.bound)
    limits = Limits.of(sent := selection.apply(update, KEY), recipe)
    assert ((limits.low <= update) & (update <= limits.high)).all()
    assert torch.equal(limits.low == limits.high, sent == update)
    assert bool(limits.high[sent == 0].isinf().any()) == (selection.threshold == 0.5)


@pytest.mark.parametrize("ranked", [True, False])
def test_the_noise_that_a_selection_leaves_is_known(ranked):
    sent = Selection(5000, None, 0, ranked).apply(3 * KEY.normal(100_000), KEY)
    known = noise_overall(Recipe(1, 1, noise=3, keep=0.05, sparse=True, ranked=ranked))
    assert known == pytest.approx(float(sent.square().mean().sqrt()), rel=0.03)


def test_a_client_knows_how_much_correlated_noise_lies_between_its_turns():
    setup = prepared(privacy={"name": "central", "correlated": True}, rounds=12, cohort=2)
    plan = setup.coordinator.terms.plan
    optimizer = setup.world.config.algorithm.global_optimizer
    averaging = Averaging.of(setup.coordinator.terms, optimizer, torch.arange(1, 12).numpy())
    buffers = torch.zeros(4, 20_000)
    noise = torch.stack([plan.toeplitz.correlate(KEY.child("z", each).normal(20_000), buffers) for each in range(12)])
    for gap in (1, 4):
        assert averaging.noise_over(gap) / averaging.noise == pytest.approx(float(noise[-gap:].sum(0).std()), rel=0.03)
    assert averaging.noise_over(1) > 1.1 * averaging.noise


@pytest.mark.parametrize("upload", [{"upload": 0.01}, {"selection": "threshold"}, {"bound": 1e-3}], ids=str)
def test_the_server_finds_more_members_by_filling_in_an_upload(upload, naive):
    case = {"clients": 20, "cohort": 1, "server": {"name": "membership", "victims": 1, "targets": 200}} | dssgd(
        **upload
    )
    case["server"]["victims"] = next(prepared(digits(), clients=20, cohort=1).briefing.cohorts()).tolist()
    filling = on_digits(**case)["auc"]
    naive()
    assert filling > on_digits(**case)["auc"] + 0.05


@pytest.mark.parametrize("upload", [{}, {"selection": "threshold"}], ids=str)
def test_readout_gets_closer_by_filling_in_an_upload(upload, naive):
    case = {"clients": 2000, "cohort": 1, "server": "readout"} | dssgd(**upload)
    filling = on_digits(**case)["psnr"]
    naive()
    assert filling > on_digits(**case)["psnr"] + 3


@pytest.mark.parametrize("upload", [{"upload": 0.05}, {"selection": "threshold"}, {"bound": 1e-3}], ids=str)
def test_imprint_fits_its_rows_into_an_upload(upload):
    case = {"clients": 4000, "cohort": 2, "server": {"name": "imprint", "victims": 2}}
    assert on_digits(**case | dssgd(**upload))["psnr"] > 35


VARIANTS = [
    dssgd(upload=0.3),
    dssgd(upload=0.5, selection="threshold", schedule="random"),
    dssgd(upload=0.5, bound=0.003, schedule="asynchronous", in_flight=2),
    dssgd(upload=0.5, download=0.5),
    dssgd(upload=0.5) | {"privacy": {"name": "local", "noise_multiplier": 1e-3, "clip": 0.1}},
    dssgd(upload=0.5) | {"privacy": {"name": "central", "noise_multiplier": 1e-3, "clip": 0.1}},
    dssgd(upload=0.5, bound=0.01) | {"privacy": {"name": "sparse_vector", "per_parameter": 100}},
    {"privacy": {"name": "central", "noise_multiplier": 1e-3, "clip": 10, "clip_quantile": 0.5, "clip_rate": 3}},
    {"privacy": {"name": "central", "noise_multiplier": 1e-3, "correlated": True}, "algorithm.average": 0.5},
]


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_each_party_finds_members(settings):
    case = {"data": Clouds(), "clients": 4, "rounds": 5, "model": {"name": "mlp", "hidden": [48]}} | settings
    attacks = [{"server": "membership"}, {"client": "passive_membership"}, {"client": "gradient_ascent"}]
    assert [finding(**case | attack).metrics["auc"] for attack in attacks] == pytest.approx([1] * 3, abs=0.2)


@pytest.mark.parametrize("settings", [VARIANTS[at] for at in (0, 1, 4, 6, 7)], ids=str)
def test_the_server_infers_a_property(settings):
    server = {"name": "property", "label": 0, "simulations": 16}
    assert finding(**{"data": Clouds(), "clients": 20, "rounds": 1, "server": server} | settings).metrics["auc"] > 0.9


def test_a_generator_is_kept_apart_from_its_clients_own_model():
    case = {"clients": 2, "rounds": 4, "client": {"name": "gan", "steps": 10}} | dssgd(download=0.5, batch_size=100)
    found = on_digits(**case)
    assert found["likeness"] > 0.4


def test_inversion_of_a_model_that_the_server_does_not_know_is_refused():
    prepared(**dssgd(download=0.5), server="inversion")
    with pytest.raises(UserError, match=r"server\.rounds: .*model of its own"):
        prepared(**dssgd(download=0.5), server={"name": "inversion", "rounds": 2})
