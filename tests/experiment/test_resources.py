"""A run holds on to nothing: not from round to round, and not after its end."""

import gc
import multiprocessing
import threading
import weakref

import pytest
import torch
from federations import prepared

from fedpriv.experiment.running.training import train

PER_RECORD = {"name": "local", "unit": "instance", "noise_multiplier": 1}


def tensor_bytes():
    """With no collection first, so that what waits in a cycle counts too."""
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor and each.layout == torch.strided)
    return sum(each.nbytes for each in tensors)


@pytest.mark.parametrize("privacy", ["none", {"name": "central", "noise_multiplier": 1}])
def test_round_50_holds_no_more_than_round_5(privacy):
    gc.collect()
    before, held = tensor_bytes(), {}

    def measure(line):
        if line.round in (5, 50):
            held[line.round] = tensor_bytes() - before

    train(prepared(rounds=50, privacy=privacy), measure)
    assert 0 < held[50] <= 1.1 * held[5]


def test_twenty_runs_leave_no_child_thread_or_model_behind():
    threads, children, models = set(threading.enumerate()), set(multiprocessing.active_children()), []
    for seed in range(20):
        setup = prepared(rounds=1, nodes=2, seed=seed)
        train(setup, lambda line: None)
        models.append(weakref.ref(setup.coordinator.weights))
    del setup
    gc.collect()
    assert set(threading.enumerate()) <= threads and set(multiprocessing.active_children()) <= children
    assert not any(model() is not None for model in models)


def test_three_rounds_of_dp_sgd_leave_no_hook_and_no_prefix():
    setup = prepared(rounds=3, privacy=PER_RECORD, model=lambda: torch.nn.Sequential(torch.nn.Linear(8, 3)))
    outcome, _ = train(setup, lambda line: None)
    assert list(outcome.model.state_dict()) == ["0.weight", "0.bias"]
    for layer in (*outcome.model.modules(), *setup.world.model.modules()):
        assert not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
