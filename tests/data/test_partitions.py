import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpriv.data import Dirichlet, Iid, Natural, PartitionChoice, RareClass, Records, Shards, Sites
from fedpriv.errors import UserError
from fedpriv.rng import Key

KEY = Key.from_seed(0)
BLIND_TO_USERS = [Iid(), Shards(), Shards(per_client=7), *(Dirichlet(alpha=a) for a in (1e-320, 1e-3, 0.5, 1e308))]


def records(count, user=None):
    """Ten classes, sorted."""
    return Records(torch.zeros(count, 1), torch.arange(count) * 10 // count, user)


def class_counts(train, holdings):
    return np.array([np.bincount(train.y[holdings.rows_of(c)], minlength=10) for c in range(holdings.clients)])


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.sampled_from(BLIND_TO_USERS), st.integers(1, 300), st.integers(0, 300), st.integers(0, 99))
def test_every_record_goes_to_one_client_and_every_client_gets_one(partition, clients, surplus, seed):
    holdings = partition.split(records(clients + surplus), clients, Key.from_seed(seed))
    assert holdings.clients == clients
    assert holdings.sizes.min() >= 1
    assert sorted(np.concatenate([holdings.rows_of(c) for c in range(clients)])) == list(range(clients + surplus))


@pytest.mark.parametrize("partition", [Iid(), Dirichlet(), Shards(), Natural()])
def test_the_key_alone_decides(partition):
    assert isinstance(partition, PartitionChoice)
    train = records(500, np.arange(500) % 50)
    first, same, other = (partition.split(train, 20, key).rows for key in (KEY, KEY, KEY.child("other")))
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("partition", [Iid(), Dirichlet(), Shards()])
def test_the_number_of_clients(partition):
    assert [partition.split(records(count), None, KEY).clients for count in (30, 500)] == [30, 100]
    with pytest.raises(UserError, match="clients=31, but there are 30 training records"):
        partition.split(records(30), 31, KEY)


def test_iid_shares_are_even_and_mixed():
    train = records(1003)
    holdings = Iid().split(train, 10, KEY)
    assert set(holdings.sizes) == {100, 101}
    assert class_counts(train, holdings).min() > 0
    with pytest.raises(IndexError):
        holdings.rows_of(-1)


@pytest.mark.parametrize("alpha", [0.3, 3.0])
def test_dirichlet_shares_vary_as_the_distribution_says(alpha):
    train, clients = records(200_000), 200
    shares = class_counts(train, Dirichlet(alpha=alpha).split(train, clients, KEY)) / 20_000
    variance = (1 - 1 / clients) / clients * (1 / (clients * alpha + 1) + 1 / 20_000)
    assert shares.var() == pytest.approx(variance, rel=0.2)


def test_shards_limit_the_classes_of_a_client_and_leave_its_rows_unsorted():
    train = records(2000)
    holdings = Shards(per_client=2).split(train, 50, KEY)
    assert set(holdings.sizes) == {40}
    assert (class_counts(train, holdings) > 0).sum(1).max() == 2
    assert max(train.y[holdings.rows_of(c)].diff().count_nonzero() for c in range(50)) > 1


def test_natural_clients_are_whole_users():
    user = np.random.default_rng(0).choice([f"writer {n:03}" for n in range(150)], 3000)
    for clients, expected in [(None, 150), (7, 7)]:
        holdings = Natural().split(records(3000, user), clients, KEY)
        names = [user[holdings.rows_of(c)[0]] for c in range(holdings.clients)]
        assert names == sorted(set(names))
        assert len(names) == expected
        for client, name in enumerate(names):
            assert sorted(holdings.rows_of(client)) == np.flatnonzero(user == name).tolist()


def test_natural_needs_enough_users():
    with pytest.raises(UserError, match="`user` array"):
        Natural().split(records(10), None, KEY)
    with pytest.raises(UserError, match="clients=4, but there are 3 users"):
        Natural().split(records(10, np.arange(10) % 3), 4, KEY)


@pytest.mark.parametrize(("partition", "skewed"), [(Iid(), False), (Dirichlet(alpha=0.05), True), (Shards(), True)])
def test_numeric_labels_are_dealt_by_band(partition, skewed):
    y = torch.linspace(-1, 1, 4000)
    holdings = partition.split(Records(y[:, None], y), 20, KEY)
    assert sorted(holdings.rows) == list(range(4000))
    between = np.average([y[holdings.rows_of(c)].mean() ** 2 for c in range(20)], weights=holdings.sizes)
    assert (between > 0.2 * y.var()) == skewed


def test_clients_may_hold_a_stated_number_of_records_each():
    train = Records(torch.zeros(20, 1), torch.zeros(20, dtype=torch.int64))
    holdings = Iid(records=3).split(train, 4, Key.from_seed(0))
    assert (holdings.sizes.tolist(), len(set(holdings.rows))) == ([3] * 4, 12)
    with pytest.raises(UserError, match="need 21 records"):
        Iid(records=3).split(train, 7, Key.from_seed(0))


@pytest.mark.parametrize("partition", [Iid(), Dirichlet(), Shards(), RareClass(), Sites()])
def test_a_partition_deals_by_the_labels_alone_as_a_shadow_model_needs(partition):
    train = records(200)
    assert np.array_equal(partition.split(Records(None, train.y), 4, KEY).rows, partition.split(train, 4, KEY).rows)
