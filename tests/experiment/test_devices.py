"""A run gives the CPU's result on another device: on the stand-in always, and on CUDA where there is a GPU."""

from contextlib import nullcontext
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from elsewhere import Meter, elsewhere
from federations import CELLS, Blobs, play, prepared, small
from inferences import with_two_folds
from torch import nn

import fedpriv
from fedpriv.attacks.membership import learned, synthesis
from fedpriv.data import Dataset, Records
from fedpriv.experiment.audit.procedure import Auditor
from fedpriv.experiment.keys import devices
from fedpriv.experiment.running.breakdown import break_down
from fedpriv.experiment.running.training import train
from fedpriv.rng import Key
from fedpriv.space import Space

KEY = Key.from_seed(4)


@dataclass(frozen=True)
class Patterns:
    """8-bit images, or tokens, of three classes."""

    tokens: bool = False

    def load(self):
        y, rng = torch.arange(150) % 3, KEY.generator()
        x, space = torch.from_numpy(rng.integers(8, size=(150, 2))) + y[:, None], Space((2,), 3, vocabulary=10)
        if not self.tokens:
            levels = torch.from_numpy(rng.integers(128, size=(3, 1, 6, 6))[y] + rng.integers(128, size=(150, 1, 6, 6)))
            x, space = levels / 255, Space((1, 6, 6), 3, is_image=True)
        return Dataset(space, Records(x[:96], y[:96]), Records(x[96:], y[96:]))


def convolutional(space):
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))


class RowReader(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.rows, self.head = nn.LSTM(6, 3, batch_first=True), nn.Linear(3, 3)

    def forward(self, images):
        return self.head(self.rows(images[:, 0])[0][:, -1])


def private(placement, unit="user", **settings):
    return {"name": placement, "unit": unit, "noise_multiplier": 0.05} | settings


IMAGES = {"data": Patterns()}
CNN = IMAGES | {"model": convolutional}
LSTM = {"data": Patterns(tokens=True), "model": {"name": "lstm", "width": 4}}
ONE_BIT = {"name": "quantize", "bits": 1}
FEDAVG = {"name": "fedavg", "batch_size": 3}

TRAINING = {
    "fedsgd": {},
    "fedavg": CNN | {"algorithm": FEDAVG},
    "recurrent": LSTM,
    "dssgd": {"algorithm": {"name": "dssgd", "download": 0.5}, "clients": 3},
    "sparse_vector": {"algorithm": "dssgd", "privacy": "sparse_vector", "clients": 3},
    "output_perturbation": {"algorithm": "output_perturbation", "model": "linear", "privacy": "local", "rounds": 1},
    "objective_perturbation": {
        "algorithm": "objective_perturbation",
        "model": "linear",
        "privacy": {"name": "local", "unit": "instance"},
        "rounds": 1,
    },
    **{f"{placement} {unit}": {"privacy": private(placement, unit)} for placement, unit in CELLS},
    "local steps": {"privacy": private("local", "instance"), "algorithm": FEDAVG},
    "protocol": {"secure_aggregation": "protocol", "clients": 4},
    "defense": {"defense": "top_k"},
    "vigilant": {"client": "vigilant", "server": "imprint"},
}

# Each with the files that must compute on the device. The attacks that have none are light, and stay on the host.
ATTACKS = {
    "readout": ({"server": "readout"}, []),
    "trap_weights": ({"server": "trap_weights"}, []),
    "tokens": (LSTM | {"server": "tokens"}, []),
    "inversion": (CNN | {"server": {"name": "inversion", "steps": 3, "restarts": 2}}, ["search.py", "geometry.py"]),
    "inversion of a table": ({"server": {"name": "inversion", "steps": 3}, "defense": ONE_BIT}, ["search.py"]),
    "cosine": ({"server": {"name": "inversion", "method": "cosine", "steps": 3}}, ["presets.py"]),
    "dlg": ({"server": {"name": "inversion", "method": "dlg", "steps": 2}}, ["presets.py"]),
    "membership server": (CNN | {"server": {"name": "membership", "ascent": True, "victims": 2}}, ["ascent.py"]),
    "passive_membership": ({"client": "passive_membership", "defense": "top_k"}, ["regression.py"]),
    "gradient_ascent": (LSTM | {"client": {"name": "gradient_ascent", "targets": 10}}, ["ascent.py"]),
    "property": ({"server": {"name": "property", "column": 0, "simulations": 4}}, ["behaviors/properties.py"]),
    "gan": (IMAGES | {"client": {"name": "gan", "steps": 2}}, ["gan.py"]),
    "class_inversion": (IMAGES | {"observer": {"name": "class_inversion", "labels": 0, "steps": 2}}, ["prototypes.py"]),
    "attribute": ({"observer": {"name": "attribute", "column": 0, "bands": 2}}, []),
    "observers": (
        {"observer": {"name": "membership", "shadows": 8, "queries": 4, "targets": 40}, "clients": 2},
        ["shadows.py", "access.py", "features.py", "learned.py", "synthesis.py"],
    ),
}


@pytest.fixture(params=["stand-in", "cuda"])
def gpu(request, monkeypatch):
    """What `device=cuda` means in the test. Only the stand-in's meter counts anything."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with elsewhere() if request.param == "stand-in" else nullcontext() as meter:
        if meter is not None:
            monkeypatch.setattr(
                devices, "resolve", lambda name: meter.device if name == "cuda" else torch.device("cpu")
            )
        yield meter or Meter(torch.device("cuda"))


def played(device, **settings):
    setup = prepared(**{"rounds": 2, "device": device} | settings)
    outcome, _ = train(setup, lambda line: None)
    found = {name: finding.metrics for game in setup.games for name, finding in game.score(outcome).items()}
    return {"weights": setup.coordinator.weights, "memories": dict(outcome.memories), "found": found}


def check(gpu, settings, files):
    here, there = played("cpu", **settings), played("cuda", **settings)
    torch.testing.assert_close(there, here, rtol=0.01, atol=1e-3)  # which also asks that they be on the host
    if gpu.device.type != "cuda":
        assert [file for file in ("engine/", *files) if not any(file in place for place in gpu.work)] == []
    return there


@pytest.mark.parametrize("name", TRAINING)
def test_training_gives_the_cpus_model(gpu, name):
    check(gpu, TRAINING[name], [])


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_gets_the_cpus_scores(gpu, monkeypatch, name):
    monkeypatch.setattr(learned, "_STEPS", 3)
    monkeypatch.setattr(synthesis, "_PROPOSALS", 3)
    with_two_folds(monkeypatch)
    assert check(gpu, *ATTACKS[name])["found"]


@pytest.mark.parametrize(
    "name", ["fedavg", "local steps", *(f"{placement} {unit}" for placement, unit in CELLS), "defense"]
)
def test_waits_for_the_device_do_not_grow_with_the_cohort(name):
    """DSSGD is left out, as its clients take turns. CUDA also waits for each copy from the host."""

    def waits(clients):
        with elsewhere() as gpu, mock.patch.object(devices, "resolve", lambda name: gpu.device):
            setup = prepared(**TRAINING[name], clients=clients, rounds=1, partition=fedpriv.Iid(records=4))
            with elsewhere() as round:
                play(setup)
        return round.waits + round.uploads

    few = waits(12)
    assert few
    assert not waits(24) - few


def test_an_audit_gives_the_cpus_verdict(gpu):
    def audited(device):
        settings = {"privacy": private("central"), "audit": {"name": "canaries", "trials": 16}, "model": "linear"}
        play(setup := prepared(Blobs(features=16).load(), **settings, clients=16, rounds=1, device=device))
        audit = Auditor.of(setup, setup.world.config.audit).run()
        return audit.probe, audit.right, audit.guesses, audit.rejected, pytest.approx(audit.reach, rel=1e-3)

    assert audited("cuda") == audited("cpu")


def test_a_run_from_one_device_is_attacked_on_another(gpu, tmp_path):
    run = fedpriv.run(**small(rounds=1, device="cpu", record={"clients": 0}), out=tmp_path)
    attack = {"name": "inversion", "method": "cosine", "steps": 2}
    there, here = (fedpriv.attack(run.folder, server=attack, device=device) for device in ("cuda", "cpu"))
    assert there.summary.attacks["inversion"] == pytest.approx(here.summary.attacks["inversion"], abs=0.05)
    assert gpu.device.type == "cuda" or any("presets.py" in place for place in gpu.work)


def test_attacks_keep_recurrent_layers_from_cudnn(monkeypatch):
    """It has no gradient in evaluation mode, and no second one at all. The stand-in cannot show that."""
    forward, refused = nn.LSTM.forward, []

    def watched(layer, *inputs):
        outputs, state = forward(layer, *inputs)
        if torch.backends.cudnn.enabled and not layer.training and outputs.requires_grad:
            outputs.register_hook(refused.append)
        return outputs, state

    monkeypatch.setattr(nn.LSTM, "forward", watched)
    monkeypatch.setattr(learned, "_STEPS", 1)
    attackers = {
        "server": {"name": "inversion", "steps": 1},
        "client": {"name": "passive_membership", "targets": 10},
        "observer": {"name": "white_box", "targets": 10, "known": 20},
        "parties": {"painter": {"observer": {"name": "class_inversion", "labels": 0, "steps": 1}}},
    }
    assert len(played("cpu", **IMAGES, model=RowReader, **attackers)["found"]) == 4
    assert not refused


def test_personal_models_get_the_cpus_scores(gpu):
    def scores(device):
        personal = {"models": True, "hold_back": 0.2, "local_epochs": 2}
        setup = prepared(personal=personal, clients=3, rounds=1, device=device)
        return break_down(setup, train(setup, lambda line: None)[0]).table("personal")

    assert scores("cuda").equals(scores("cpu"))


class HostBound(nn.Linear):
    def forward(self, x):
        return super().forward(x) * torch.ones(3)


def test_a_model_that_makes_host_tensors_is_refused_with_a_way_out(gpu):
    with pytest.raises(fedpriv.UserError, match=r"device: the model or its loss fails on .* device=cpu"):
        prepared(model=HostBound(8, 3), device="cuda")


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_choosing_a_gpu_turns_off_the_precision_that_would_understate_a_norm(monkeypatch, name):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert devices.resolve(name).type == "cuda"
    assert not torch.backends.cudnn.allow_tf32
