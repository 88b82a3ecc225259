import numpy as np
import pandas as pd
import pytest
import torch

from fedpriv.data import Frame
from fedpriv.errors import UserError
from fedpriv.models import CustomLoss, loss_for

ROWS = pd.DataFrame({"age": range(500), "ill": np.arange(500) % 10 == 0})


def space_of(train=ROWS, label="ill"):
    return Frame(rows=train, test=ROWS.tail(198), label=label, balance_classes=True).load().space


def test_the_shares_come_from_the_test_part_alone():
    assert space_of().class_shares == space_of(ROWS.assign(ill=~ROWS.ill)).class_shares == (0.9, 0.1)
    assert space_of(label="age").class_shares == ()


def test_a_model_that_knows_nothing_is_best_off_favoring_no_class():
    outputs, labels = torch.zeros(2, requires_grad=True), torch.tensor([0] * 9 + [1])
    loss_for(space_of())(outputs.expand(10, 2), labels).mean().backward()
    assert outputs.grad.abs().max() < 1e-6


def test_a_loss_of_the_users_own_is_not_adjusted_silently():
    with pytest.raises(UserError, match="Turn one off"):
        loss_for(space_of(), CustomLoss(torch.nn.CrossEntropyLoss))
