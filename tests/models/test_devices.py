import copy

import numpy as np
import pytest
import torch
from elsewhere import elsewhere
from torch import nn
from torch.testing import assert_close

from fedpriv import models
from fedpriv.models.trial import probes
from fedpriv.space import Space

IMAGES, TOKENS = Space((1, 28, 28), 10, is_image=True), Space((5,), 7, vocabulary=7)


@pytest.mark.parametrize("name", ["Mlp", "Cnn", "CifarCnn", "DssgdCnn", "LeNet", "ResNet", "TanhCnn", "Lstm"])
def test_a_shipped_model_computes_the_same_on_another_device(name):
    space = TOKENS if name == "Lstm" else IMAGES
    model, x = getattr(models, name)().build(space).eval(), probes(space, 0)
    with elsewhere() as gpu, torch.no_grad():
        assert_close(copy.deepcopy(model).to(gpu.device)(x.to(gpu.device)).cpu(), model(x))


def test_a_model_that_was_made_on_another_device_is_admitted_on_the_cpu():
    with elsewhere() as gpu:
        given = nn.Linear(4, 3).to(gpu.device)
        for source in (given, lambda: nn.Linear(4, 3).to(gpu.device)):
            space = Space((4,), 3)
            assert models.admit(models.Custom(source).build(space), space).model.weight.is_cpu
        assert given.weight.device == gpu.device


def test_statistics_are_measured_where_the_records_are():
    here, x, rows = nn.BatchNorm1d(784).eval(), probes(IMAGES, 0).flatten(1), np.arange(7)
    with elsewhere() as gpu:
        there = copy.deepcopy(here).to(gpu.device)
        models.measure_statistics(there, x.to(gpu.device), rows)
        assert_close(there.running_mean.cpu(), x.mean(0))
