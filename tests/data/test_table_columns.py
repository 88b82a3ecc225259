"""What becomes of a table's columns."""

import numpy as np
import pandas as pd
import pytest
from tabular import HEADER, visits

from fedpriv.data import Frame

FRAME = pd.DataFrame(visits(), columns=HEADER)


def load(frame=FRAME, **keys):
    """The first 150 rows train."""
    return Frame(rows=frame[:150], test=frame[150:], **{"label": "ill", "drop": "patient"} | keys).load()


def features(data, name):
    (column,) = (column for column in data.space.columns if column.name == name)
    return column, data.train.x[:, column.features].numpy()


def told(data):
    return " ".join(data.notes)


def test_features_are_those_that_pandas_gives_from_the_test_rows():
    data = load()
    for name in ("age", "income"):
        public = FRAME[name][150:]
        expected = (FRAME[name][:150] - public.mean()) / public.std(ddof=0)
        np.testing.assert_allclose(features(data, name)[1][:, 0], expected, atol=1e-6)
    column, x = features(data, "city")
    assert column.categories == ("Köln", "São Paulo", "Zürich")
    assert np.array_equal(x, pd.get_dummies(FRAME.city[:150]).assign(other=False))
    column, x = features(data, "joined")
    days = [day.toordinal() for day in FRAME.joined[:150]]
    np.testing.assert_allclose(np.diff(x[:, 0]) * column.spread, np.diff(days), atol=0.01)
    assert data.train.y.tolist() == (FRAME.ill[:150] == "yes").tolist()
    assert data.notes[0] == "150 training and 50 test records of 10 features; 2 classes (no, yes)."


def test_missing_unseen_and_wild_values():
    frame = FRAME.astype({"age": object, "city": object})
    frame.loc[[0, 160], "age"], frame.loc[[0, 160], "city"] = ["?", None], [None, "NA"]
    frame.loc[1, ["age", "city"]], frame.loc[2, "ill"] = [1e20, "Oslo"], None
    data = load(frame)
    assert features(data, "age")[1][:2, 0].tolist() == [0, 20]
    assert features(data, "age (missing)")[1][:2, 0].tolist() == [1, 0]
    column, x = features(data, "city")
    assert (column.categories[0], x[:2].argmax(1).tolist()) == ("(missing)", [0, 4])
    assert len(data.train) == 149
    for words in ("1 value(s) lie beyond", "2 missing value(s)", '"other": Oslo', "1 row(s) with no label"):
        assert words in told(data)


def test_declarations_replace_the_test_rows():
    declared = {"age": {"min": 0, "max": 100}, "city": ("oslo", "köln"), "income": "category"}
    data = load(columns=declared, classes=("Yes", "No"))
    np.testing.assert_allclose(features(data, "age")[1][:, 0], (FRAME.age[:150] - 50) / 25, atol=1e-6)
    assert features(data, "city")[1].argmax(1).tolist() == np.where(FRAME.city[:150] == "Köln", 1, 2).tolist()
    assert len(features(data, "income")[0].categories) == 50
    assert data.train.y.tolist() == (FRAME.ill[:150] == "no").tolist()


@pytest.mark.parametrize(("written", "declared"), [("aA", True), ("+-", False), (("NA", "EU"), True)])
def test_labels_that_could_be_taken_for_one_another_or_for_nothing(written, declared):
    data = load(FRAME.assign(ill=list(written) * 100), classes=tuple(written) if declared else None)
    assert data.train.y.tolist() == [0, 1] * 75


def test_two_spellings_of_a_category_are_pointed_out():
    assert "Column ill: read 'A' as 'a'" in told(load(FRAME.assign(ill=list("aaAb") * 50)))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.arange(200) % 12, 12),
        (np.arange(200) % 25 + 1, 25),
        (np.arange(200) % 3 * 100.0, 3),
        (FRAME.age, 0),
        (FRAME.income, 0),
    ],
)
def test_a_numeric_label_is_a_class_or_a_measurement(labels, classes):
    data = load(FRAME.assign(ill=labels))
    assert data.space.classes == classes
    y = data.train.y.numpy() * data.space.label_spread + data.space.label_center
    np.testing.assert_allclose(y if not classes else np.unique(labels)[y.astype(int)], labels[:150], atol=0.01)
    assert "data.task=" in told(data)


def test_a_declared_label_has_a_declared_scale():
    space = load(label="age", columns={"age": {"min": 0, "max": 120}}).space
    assert (space.classes, space.label_center, space.label_spread) == (0, 60, 30)


def test_identifiers_and_giveaways_are_pointed_out():
    plain, ill = told(load()), FRAME.ill == "yes"
    assert "identifier" not in plain
    assert "away" not in plain
    more = {"row": range(200), "mail": [f"{n}@x" for n in range(200)], "bill": ill * FRAME.age, "ward": ill.astype(str)}
    data = load(FRAME.assign(**more))
    assert "mail" not in [column.name for column in data.space.columns]
    for words in ("row looks like an identifier", "mail is left out", "bill alone gives", "ward alone gives"):
        assert words in told(data)
    assert "cents alone gives" in told(load(FRAME.assign(cents=100 * FRAME.income), label="income"))


def test_users_and_groups_follow_their_rows():
    users = ["7", "007", "a", "A"] * 50
    data = load(FRAME.assign(patient=users), user="patient", drop=(), group="city")
    assert (data.train.user.tolist(), data.test.group.tolist()) == (users[:150], FRAME.city[150:].tolist())
    assert [column.name for column in data.space.columns] == HEADER[1:-1]
    bands = pd.Series(load(group="age").test.group)
    assert bands.value_counts().between(10, 15).all()
    assert FRAME.age[150:][bands.str.startswith("under").to_numpy()].max() < FRAME.age[150:].quantile(0.25)


@pytest.mark.parametrize("name", ["user", "patient_id"])
def test_an_identifier_that_repeats_may_be_the_user(name):
    rows = pd.DataFrame({name: np.arange(200) // 4, "size": np.arange(200) / 7, "y": np.arange(200) % 2})
    assert any(name in note and "data.user" in note for note in Frame(rows=rows, label="y").load().notes)
