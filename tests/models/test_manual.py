"""The examples of docs/models.md, and whole runs with a user's model."""

import copy

import pytest
import torch
from engine_cases import resnet18
from manual import blocks_of, run_examples
from torch import nn
from torch.testing import assert_close

import fedpriv


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("page", ["models.md", "engine.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    run_examples(blocks_of(page), tmp_path, monkeypatch)


def normed():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 10))


def test_batch_norm_runs_without_dp_and_its_statistics_are_saved(tmp_path):
    model = normed()
    before = copy.deepcopy(model.state_dict())
    adam = {"name": "fedavg", "batch_size": 13, "optimizer": "adam", "server_lr": 0.01}
    result = fedpriv.run(model=model, algorithm=adam, cohort=2, rounds=20, eval_every=0, seed=0, out=tmp_path / "run")
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    saved = result.runs[0].state_dict()
    assert {k: (v.shape, v.dtype) for k, v in saved.items()} == {k: (v.shape, v.dtype) for k, v in before.items()}
    assert (saved["2.running_var"] > 0).all() and saved["2.running_mean"].any()
    model.load_state_dict(saved)
    test = fedpriv.Mnist5k().load().test
    accuracy = (model.eval()(test.x).argmax(1) == test.y).double().mean().item()
    assert accuracy == pytest.approx(result.summary.accuracy) and accuracy > 0.7


@pytest.mark.parametrize(
    "privacy",
    [
        fedpriv.Central(noise_multiplier=1),
        fedpriv.Local(unit="instance", noise_multiplier=1),
        fedpriv.Distributed(noise_multiplier=1),
    ],
)
def test_a_stock_resnet_18_completes_a_dp_round(privacy, tmp_path):
    settings = {"model": resnet18, "model.width": 4, "privacy": privacy, "algorithm.batch_size": 4}
    result = fedpriv.run(**settings, cohort=3, rounds=1, seed=0, out=tmp_path / "run")
    saved = result.runs[0].state_dict()
    assert saved.keys() == dict(resnet18(1, 10, 4).named_parameters()).keys()
    assert result.summary.federation.parameters == sum(map(torch.numel, saved.values()))
    assert all(value.isfinite().all() for value in saved.values()) and (saved["1.weight"] != 1).all()
    assert result.summary.federation.engine.startswith("factored")


def test_a_run_on_a_python_object_can_be_attacked_once_it_is_given_again(tmp_path):
    model = normed()
    fedpriv.run(model=model, rounds=1, cohort=2, out=tmp_path / "run")
    with pytest.raises(fedpriv.UserError, match="was a Python object"):
        fedpriv.attack(tmp_path / "run", observer="loss_threshold")
    assert fedpriv.attack(tmp_path / "run", observer="loss_threshold", model=model).summary.attacks
