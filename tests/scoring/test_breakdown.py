import numpy as np
import pytest
from scipy import sparse, stats

from fedpriv.scoring.breakdown import by_mix, by_name


def covers(table, truth):
    return np.mean((table["low"] <= truth) & (truth <= table["high"]))


def test_each_name_gets_its_own_records_and_wilsons_interval():
    rng = np.random.default_rng(0)
    names = np.append(rng.choice(["a", "b", "c"], 50), ["right", "wrong"]).astype(object)
    marks = np.append(rng.random(50) < 0.7, [1, 0]).astype(float)
    table = by_name(marks, names, regression=False)
    assert table["name"].dtype.kind == "U"
    for name, records, score, low, high in zip(*table.values(), strict=True):
        own = marks[names == name]
        interval = stats.binomtest(int(own.sum()), len(own)).proportion_ci(method="wilsoncc")
        assert (records, score, low, high) == pytest.approx((len(own), own.mean(), *interval))


@pytest.mark.parametrize(("records", "freedom"), [(3, 1000), (30, 1000), (100, 5)])
def test_the_interval_of_an_rmse_holds_for_heavy_tails_too(records, freedom):
    errors = np.random.default_rng(0).standard_t(freedom, 2000 * records)
    table = by_name(errors**2, np.arange(2000).repeat(records), regression=True)
    assert table["score"][0] == pytest.approx(np.sqrt(np.mean(errors[:records] ** 2)))
    assert 0.93 < covers(table, np.sqrt(freedom / (freedom - 2))) < 0.99


def test_a_mix_weighs_each_class_and_leaves_out_those_never_tested():
    labels, marks = np.array([0, 0, 0, 0, 1, 1]), np.array([1.0, 1, 1, 1, 1, 0])
    table = by_mix(marks, labels, sparse.csr_array([[3.0, 1, 0], [0, 0, 7], [0, 2, 9]]))
    assert table["name"].tolist() == [0, 2]
    assert table["score"].tolist() == [0.875, 0.5]
    assert table["records"][1] == 2


@pytest.mark.parametrize("mix", [(1, 1), (9, 1), (1, 9)])
def test_the_interval_of_a_mix_holds_where_one_class_is_barely_tested(mix):
    rng, labels, truth = np.random.default_rng(0), np.repeat([0, 1], [500, 6]), np.array([0.99, 0.5])
    counts = sparse.csr_array([mix], dtype=float)
    tables = [by_mix((rng.random(506) < truth[labels]).astype(float), labels, counts) for _ in range(200)]
    assert np.mean([covers(table, np.average(truth, weights=mix)) for table in tables]) > 0.93
