"""What the comparison with other simulators rests on."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

import fedpriv
from fedpriv.space import Space

MNIST, CIFAR, TEXT = Space((1, 28, 28), 10), Space((3, 32, 32), 10), Space((32,), 10, vocabulary=10)


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


@pytest.mark.parametrize(
    ("name", "ours", "space"),
    [
        ("mlp", fedpriv.Mlp(), MNIST),
        ("cnn", fedpriv.Cnn(), MNIST),
        ("cifar_cnn", fedpriv.CifarCnn(), CIFAR),
        ("resnet", fedpriv.ResNet(), CIFAR),
        ("lstm", fedpriv.Lstm(), TEXT),
    ],
)
def test_the_peers_train_the_same_model(name, ours, space):
    key, twin, model = fedpriv.Key.from_seed(0), import_module("peers.networks").NETWORKS[name](10), ours.build(space)
    vector_to_parameters(parameters_to_vector(model.parameters()), twin.parameters())
    x = key.normal(2, *space.shape)
    x = x.abs().long() if space.vocabulary else x
    with torch.no_grad():
        assert_close(twin.eval()(x), model.eval()(x))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_that_two_processes_share_counts_once():
    program = "import os; held = b'x' * 10**8; os.write(1, b'%d\\n' % os.fork()); os.read(0, 1)"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = max(int(parent.stdout.readline()) for _ in range(2))
        assert 1e8 < import_module("peers.footprint").joint_bytes([parent.pid, child]) < 1.4e8
