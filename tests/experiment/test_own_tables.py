"""What a table's own keys change about the guarantee."""

import numpy as np
import pandas as pd
import pytest

from fedpriv import Local
from fedpriv.data import Frame, Iid, Natural, Sites
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World
from fedpriv.models import Linear
from fedpriv.rng import Key

ROW = np.arange(600)
VISITS = pd.DataFrame({"patient": ROW // 3, "hospital": ROW % 2, "age": ROW, "ill": ROW % 5 == 0})


def prepared(partition, **keys):
    data = Frame(rows=VISITS, label="ill", user="patient", site="hospital", **keys)
    config = Config(data=data, partition=partition, model=Linear(), privacy=Local(noise_multiplier=1.0), seed=0)
    return set_up(World(config, config.load()))


@pytest.mark.parametrize(
    ("partition", "most"), [(Sites(all_records=True), 2), (Iid(), 3), (Sites(), None), (Natural(), None)]
)
def test_a_run_says_when_a_user_is_spread_over_the_clients_that_epsilon_covers(partition, most):
    said = [note for note in prepared(partition).notes if "covers one client" in note]
    assert said == [f"Epsilon covers one client, and a user's records lie with up to {most}."] * bool(most)


def test_balancing_the_classes_gives_unrelated_noise_from_one_seed():
    plans = (prepared(Sites(), balance_classes=balance).node.plan for balance in (False, True, True))
    plain, balanced, again = (plan.noise_key(Key.from_seed(0)) for plan in plans)
    assert plain != balanced == again
