from dataclasses import replace

import numpy as np
import pytest
import torch
from federations import prepared, trained
from inferences import digits, finding

from fedpriv import UserError
from fedpriv.data import Records
from fedpriv.rng import Key
from fedpriv.scoring.prototypes import Attempt, summarize

DIGITS = {"clients": 4, "rounds": 3, "model": "linear", "algorithm": {"name": "fedavg", "lr": 0.02, "batch_size": 100}}
INVERSION = {"name": "class_inversion", "labels": [0, 3], "samples": 8, "steps": 8}
GAN = {"name": "gan", "label": 3, "steps": 10}


@pytest.mark.parametrize("attacker", [{"observer": INVERSION}, {"client": GAN}], ids=["inversion", "gan"])
def test_the_class_is_drawn_and_no_record_is(attacker):
    found = finding(digits(), **DIGITS | attacker)
    assert found.metrics["likeness"] > 0.7
    assert found.metrics["recognized"] > 0.9
    assert (found.metrics["beats_baseline"], found.metrics["leaks_records"]) == (1, 0)
    for kind in ("prototype", "class_mean"):
        assert found.arrays[kind].shape == (len(found.arrays["label"]), 28, 28)
        assert 0 <= found.arrays[kind].min() < 0.5 < found.arrays[kind].max() <= 1


def test_an_untrained_model_shows_no_class():
    assert finding(digits(), **DIGITS | {"rounds": 0, "observer": INVERSION}).metrics["beats_baseline"] == 0


def test_inversion_uses_no_auxiliary_record_of_the_class():
    settings = DIGITS | {"observer": INVERSION | {"labels": 3}}
    first, second = (finding(dataset, **settings).arrays["prototype"] for dataset in (digits(), with_other_threes()))
    np.testing.assert_array_equal(first, second)


def test_the_forger_has_no_record_of_the_class_and_remembers_only_through_its_memory():
    setup = prepared(digits(), **DIGITS, client=GAN)
    assert [3 in digits().train.y[setup.node.holdings.rows_of(client)] for client in range(2)] == [False, True]
    weights = trained(digits(), **DIGITS, client=GAN)
    torch.testing.assert_close(trained(with_other_threes(), **DIGITS, client=GAN, nodes=2), weights)
    assert not torch.allclose(trained(digits(), **DIGITS, client=GAN | {"inject": 0}), weights, atol=1e-3)


def with_other_threes():
    test = digits().test
    return replace(digits(), test=Records(torch.where((test.y == 3).view(-1, 1, 1, 1), -test.x, test.x), test.y))


@pytest.mark.parametrize(("source", "leaks"), [(0, 1), (3, 0)], ids=["copies", "strangers"])
def test_copies_of_training_records_are_called_leakage(source, leaks):
    images = Key.from_seed(0).normal(4, 60, 1, 5, 5).sigmoid()
    attempt = Attempt(0, images[source], training=images[0], held_out=images[1], known=images[2])
    metrics = summarize([attempt], lambda pictures: np.ones(len(pictures)), classes=2)
    assert (metrics["leaks_records"], metrics["nearest_is_training_baseline"]) == (leaks, 0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"observer": INVERSION | {"labels": 10}}, "classes are 0 to 9"),
        ({"client": GAN | {"fake_label": 3}}, "other than client.label"),
        ({"client": GAN | {"count": 4}}, "leaves no victim"),
        ({"client": GAN, "rounds": 1}, "under two turns"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(digits(), **DIGITS | settings)


@pytest.mark.parametrize("attacker", [{"observer": "class_inversion"}, {"client": "gan"}])
def test_tables_are_refused(attacker):
    with pytest.raises(UserError, match="needs images, and this is classification on a table"):
        prepared(**attacker)
