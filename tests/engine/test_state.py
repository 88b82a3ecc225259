import numpy as np
import pytest
import torch
from engine_cases import Written, groups_of, run
from torch import nn

from fedpriv.engine import Group, Layout, Rule, engine_for
from fedpriv.errors import RunError
from fedpriv.rng import Key


class Remembering(nn.Module):
    """Centers its inputs on what it saw before, in a buffer and in a plain attribute."""

    def __init__(self):
        super().__init__()
        self.dense, self.first = nn.Linear(4, 3), None
        self.register_buffer("running", torch.zeros(4))

    def forward(self, x):
        self.first = x.mean(0) if self.first is None else self.first
        self.running.add_(x.mean(0))
        return self.dense(x - self.running - self.first)


@pytest.mark.parametrize("unit", ["user", "instance"])
def test_a_models_own_state_carries_nothing_from_one_unit_to_the_next(unit):
    key = Key.from_seed(0)
    with key.as_torch_default():
        model = Remembering()
    engine, weights = engine_for(model, torch.zeros(2, 4)), Layout.of(model).read(model)
    x, y = key.normal(6, 4), torch.arange(6) % 3
    x[0] *= 100

    def total(rows):
        batches = [np.array([row]) for row in rows] if unit == "user" else [np.array(rows)]
        groups = [Group([batch], key, divisor=1) for batch in batches]
        rule = Rule(lr=1, record_clip=1 if unit == "instance" else None)
        return sum(chunk.full().sum(0) for chunk in engine.train(weights, x, y, groups, rule))

    torch.testing.assert_close(total(range(6)), total([0]) + total(range(1, 6)))


@pytest.mark.parametrize(("through_data", "trains"), [(False, False), (True, False), (True, True)])
def test_a_model_that_writes_to_a_parameter_on_rare_records_stops_the_run(through_data, trains):
    def forward(m, x):
        if x.max() > 50:
            (m.shift.data if through_data else m.shift).add_(x[0])
        return m.dense(x + m.shift)

    model = Written(forward, dense=nn.Linear(4, 3), shift=nn.Parameter(torch.zeros(4), requires_grad=trains))
    x = torch.zeros(3, 4).index_fill(0, torch.tensor(2), 99)
    with pytest.raises(RunError, match="changed parameter 'shift'"):
        run("auto", model, x, torch.arange(3), groups_of([[2]], [[0]]), Rule(0.1, 1.0 if trains else None))
