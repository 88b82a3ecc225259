import shutil

import numpy as np
import pytest

import fedpriv
from fedpriv import UserError
from fedpriv.features import scattering
from fedpriv.space import Space


@pytest.fixture
def settings(tmp_path):
    for seed, name in enumerate(("data", "other")):
        x = np.random.default_rng(seed).integers(256, size=(50, 8, 8), dtype=np.uint8)
        y = np.arange(50) % 5
        np.savez(tmp_path / name, x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    return {"data": fedpriv.Npz(path=str(tmp_path / "data.npz")), "clients": 40, "rounds": 1, "seed": 0}


def test_an_attack_gets_features_and_no_picture_and_replays_without_the_cache(settings, tmp_path, cache, monkeypatch):
    attacked = {"server": fedpriv.Readout(victims=(4, 6)), "record": fedpriv.Record(clients=(4, 6))}
    live = fedpriv.run(**settings, **attacked, features="scattering", model="linear", out=tmp_path / "run")
    assert live.runs[0].attack("readout")["recovered"].shape == (2, 324)
    assert "psnr" not in live.runs[0].summary.attacks["readout"]
    assert "These numbers are features, not pixels." in live.report.read_text()

    # As on another machine, where the features round differently.
    shutil.rmtree(cache)
    whitening = scattering._whitening()
    monkeypatch.setattr(scattering, "_whitening", lambda: whitening + 1e-7)
    later = fedpriv.attack(tmp_path / "run", server="readout", out=tmp_path / "replay")
    assert later.runs[0].summary.attacks["readout"]["exact_recall"] == 1
    with pytest.raises(UserError, match="not the records"):
        fedpriv.attack(tmp_path / "run", **{"data.path": str(tmp_path / "other.npz")})


def test_arms_on_the_same_data_keep_their_own_features(settings, tmp_path):
    arms = {"pixels": {}, "scattering": {"features": "scattering"}}
    result = fedpriv.run(**settings, model="linear", arms=arms, out=tmp_path / "run")
    assert [run.summary.federation.parameters for run in result.runs] == [5 * (64 + 1), 5 * (324 + 1)]


def test_the_tanh_network_has_its_published_shape():
    space = Space((3, 32, 32), 10, is_image=True)
    model = fedpriv.TanhCnn().build(space)
    assert sum(parameter.numel() for parameter in model.parameters()) == 550_570
    odd = Space((1, 9, 28), 3, is_image=True)
    assert fedpriv.TanhCnn(width=2).build(odd)(odd.blank(2)).shape == (2, 3)
    with pytest.raises(UserError, match="8 by 8"):
        fedpriv.TanhCnn().build(Space((324,), 10))
