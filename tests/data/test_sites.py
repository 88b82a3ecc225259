import numpy as np
import pandas as pd
import pytest

from fedpriv.data import Frame, Sites
from fedpriv.errors import UserError
from fedpriv.rng import Key

KEY = Key.from_seed(0)
PATIENT = np.arange(900) // 3
VISITS = pd.DataFrame({"patient": PATIENT, "hospital": PATIENT % 30, "age": np.arange(900), "ill": PATIENT % 2})


def load(rows=VISITS, **roles):
    return Frame(rows=rows, label="ill", **roles).load()


def test_each_site_is_a_client_and_each_person_gives_one_record():
    data = load(user="patient", site="hospital")
    holdings = Sites().split(data.train, None, KEY)
    assert [column.name for column in data.space.columns] == ["age"]
    assert not np.isin(data.train.user, data.test.user).any()
    assert sorted(data.train.user[holdings.rows]) == sorted(set(data.train.user))
    held = [set(data.train.user[holdings.rows_of(client)] % 30) for client in range(holdings.clients)]
    assert sorted(held, key=min) == [{site} for site in range(30)]
    assert set(holdings.rows) != set(Sites().split(data.train, None, KEY.child("other")).rows)


def test_all_records_keeps_every_row():
    train = load(user="patient", site="hospital").train
    assert sorted(Sites(all_records=True).split(train, None, KEY).rows) == list(range(len(train)))


def test_without_a_site_column_a_few_clients_get_equal_shares():
    train = load().train
    for clients, expected in {None: 5, 3: 3}.items():
        sizes = Sites().split(train, clients, KEY).sizes
        assert (len(sizes), sizes.sum()) == (expected, len(train))
        assert np.ptp(sizes) <= 1


def test_a_site_is_one_whatever_its_spelling_and_is_the_group_by_default():
    rows = VISITS.assign(hospital=np.array(["North", "NORTH ", "South"])[PATIENT % 3])
    data = load(rows, site="hospital", validation=0.2)
    assert Sites().split(data.train, None, KEY).clients == 2
    assert np.array_equal(data.test.group, data.test.site)
    assert set(load(rows, site="hospital", group="ill").test.group) == {"0", "1"}


@pytest.mark.parametrize(
    ("rows", "roles", "message"),
    [
        (VISITS, {"site": "ill"}, "also in data.site"),
        (VISITS, {"site": "hospital", "user": "hospital"}, "is the site"),
        (VISITS.assign(hospital=["North"] * 899 + [""]), {"site": "hospital"}, "names no site"),
    ],
)
def test_a_wrong_site_column_is_refused(rows, roles, message):
    with pytest.raises(UserError, match=message):
        load(rows, **roles)


def test_one_persons_rows_do_not_decide_which_rows_the_others_give():
    def given(rows):
        train = load(rows, user="patient", site="hospital").train
        chosen = Sites().split(train, None, KEY).rows
        return dict(zip(train.user[chosen].tolist(), train.x[chosen, 0].tolist(), strict=True))

    before = given(VISITS)
    person = min(before)
    for rows in (VISITS[VISITS.patient != person], VISITS.drop(index=3 * person)):
        assert given(rows) | {person: None} == before | {person: None}
