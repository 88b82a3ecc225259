"""What the comparison with other simulators rests on."""

import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import fedpriv
from fedpriv.space import Space

MNIST, CIFAR, TEXT = Space((1, 28, 28), 10), Space((3, 32, 32), 10), Space((32,), 10, vocabulary=10)


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


@pytest.mark.parametrize(
    ("name", "space"), [("mlp", MNIST), ("cnn", MNIST), ("cifar_cnn", CIFAR), ("resnet", CIFAR), ("lstm", TEXT)]
)
def test_the_peers_start_from_the_same_model(name, space, tmp_path):
    jobs, key = import_module("peers.job"), fedpriv.Key.from_seed(0)
    (tmp_path / "space.pickle").write_bytes(pickle.dumps(space))
    job = jobs.Job(jobs.Workload("", name, 1, 1, 1), "", 1, 1, space.classes, tmp_path)
    twin, model = job.model(), import_module("peers.fedpriv_rounds").model_of(job)
    assert type(twin) is not type(model)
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
