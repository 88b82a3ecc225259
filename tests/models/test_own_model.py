"""Whole runs with a user's model or loss."""

import copy

import pytest
import torch
from engine_cases import resnet18
from torch import nn
from torch.testing import assert_close

import fedpriv
from fedpriv.models import with_group_norm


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


def test_weights_that_trained_with_group_norm_load_into_the_converted_model(tmp_path):
    result = fedpriv.run(model=normed, privacy=fedpriv.Central(noise_multiplier=1), rounds=1, out=tmp_path / "run")
    model, saved = with_group_norm(normed()), result.runs[0].state_dict()
    model.load_state_dict(saved)
    assert_close(dict(model.state_dict()), saved, rtol=0, atol=0)


class Adapted(nn.Module):
    def __init__(self, rank=2):
        super().__init__()
        self.base = nn.Linear(784, 10).requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(784, rank) / 28), nn.Parameter(torch.zeros(rank, 10))

    def forward(self, x):
        return self.base(x.flatten(1)) + x.flatten(1) @ self.down @ self.up


def test_only_an_adapter_is_sent_and_noised(tmp_path):
    model, private = Adapted(), fedpriv.Central(noise_multiplier=1)
    result = fedpriv.run(model=model, privacy=private, rounds=1, cohort=5, out=tmp_path / "run")
    saved = result.runs[0].state_dict()
    assert result.summary.federation.parameters == 784 * 2 + 2 * 10
    assert saved["up"].any() and saved["base.weight"].equal(model.base.weight)


class Writer(nn.Module):
    def __init__(self, vocab_size, width=8):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocab_size, width, padding_idx=0), nn.Linear(width, vocab_size)
        self.head.weight = self.embed.weight
        self.gru = nn.GRU(width, width, batch_first=True)
        self.attend = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 2, 16, batch_first=True), 1)

    def forward(self, tokens):
        hidden = self.gru(self.embed(tokens))[0]
        return self.head(self.attend(hidden, src_key_padding_mask=tokens == 0)[:, 0])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_tied_recurrent_and_attention_layers_run_under_instance_level_dp(tmp_path):
    (chat := tmp_path / "chat.txt").write_text("".join(f"User{n % 10}: about the number {n}\n" for n in range(60)))
    data, private = {"name": "text", "path": str(chat), "window": 8}, fedpriv.Local(unit="instance", noise_multiplier=1)
    result = fedpriv.run(data=data, partition="natural", model=Writer, privacy=private, rounds=1, out=tmp_path / "run")
    saved = result.runs[0].state_dict()
    assert saved["head.weight"].equal(saved["embed.weight"])
    assert result.summary.federation.parameters == sum(map(torch.numel, saved.values())) - saved["head.weight"].numel()


def test_a_function_serves_as_the_loss(tmp_path):
    def doubled(outputs, labels):
        return 2 * nn.functional.cross_entropy(outputs, labels, reduction="none")

    shared = {"model": "linear", "rounds": 1, "cohort": 5, "seed": 0}
    own = fedpriv.run(**shared, loss=doubled, algorithm=fedpriv.FedSgd(lr=0.05), out=tmp_path / "own")
    plain = fedpriv.run(**shared, algorithm=fedpriv.FedSgd(lr=0.1), out=tmp_path / "plain")
    assert_close(own.runs[0].state_dict(), plain.runs[0].state_dict())
