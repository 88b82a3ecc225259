"""The stand-in for a GPU computes what the CPU does, and refuses and counts what CUDA would."""

import copy

import numpy as np
import pytest
import torch
from elsewhere import elsewhere
from torch import nn


@pytest.fixture
def gpu():
    with elsewhere() as meter:
        yield meter


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 4), nn.GRU(4, 4)

    def forward(self, inputs):
        return self.gru(self.lstm(inputs)[0])[0]


MODELS = {
    "convolutional": lambda: nn.Sequential(nn.Conv1d(3, 4, 2), nn.GroupNorm(2, 4), nn.ReLU(True), nn.Linear(3, 2)),
    "recurrent": Recurrent,
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_and_its_gradients_are_the_cpus(gpu, name):
    def gradients(model, inputs):
        inputs = inputs.clone().requires_grad_()
        first = torch.autograd.grad(model(inputs).sin().sum(), list(model.parameters()), create_graph=True)
        return [*first, *torch.autograd.grad(sum(each.square().sum() for each in first), inputs)]

    model, inputs = MODELS[name]().double(), torch.randn(2, 3, 4).double()
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        expected = gradients(model, inputs)
    found = gradients(copy.deepcopy(copy.deepcopy(model).to(gpu.device)), inputs.to(gpu.device))
    assert {each.device for each in found} == {gpu.device}
    assert not gpu.waits
    torch.testing.assert_close([each.cpu() for each in found], expected)


def test_factories_views_vmap_and_optimizers_work(gpu):
    def compute(device):
        table = torch.arange(6.0, device=device).view(2, 3) + torch.eye(3, device=device)[:2] * torch.tensor(2.0)
        table[0].mul_(torch.tensor([1, 2, 3], device=device))
        table[torch.tensor([1])] += torch.ones(3, device=device)
        table = torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(table.t_()).requires_grad_()
        optimizer = torch.optim.Adam([table])
        table.square().sum().backward()
        optimizer.step()
        return table.tolist()

    assert compute(gpu.device) == compute("cpu")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.tensor(0.0).add_(there.sum()),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.index_select(0, torch.tensor([0])),
        lambda there: there.normal_(generator=torch.Generator()),
        lambda there: there.long() @ there.long(),
        lambda there: there.numpy(),
        lambda there: np.asarray(there),
        lambda there: there.to_mkldnn(),
    ],
)
def test_what_cuda_refuses_is_refused(gpu, misuse):
    there = torch.ones(2, device=gpu.device)
    with pytest.raises((RuntimeError, TypeError), match=r"device|cpu|backend"):
        misuse(there)


def test_each_wait_and_upload_is_counted(gpu):
    there = torch.ones(1).to(gpu.device)
    waits = [float, bool, torch.nonzero, torch.unique, torch.ones(1).copy_, lambda x: x.tolist(), lambda x: x[x > 0]]
    for count, wait in enumerate(waits, 1):
        wait(there)
        assert gpu.waits.total() == count
    assert gpu.uploads.total() == 1


def test_the_device_has_its_own_generator_and_is_no_accelerator(gpu):
    def draw(seed):
        with torch.random.fork_rng(devices=[]):
            seed(0)
            return torch.rand(3, device=gpu.device).tolist()

    assert draw(torch.manual_seed) == draw(torch.manual_seed) != draw(torch.default_generator.manual_seed)
    assert torch.accelerator.current_accelerator() != torch.device(gpu.device.type)
