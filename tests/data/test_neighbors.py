"""Changing or removing a private record or user changes no other record, nor the model's shape."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from tabular import HEADER, as_text, visits

from fedpriv.data import Csv, Frame, Npz, Text
from fedpriv.data.holdout import hold_out

ROWS = [[*row, at] for at, row in enumerate(visits(120))]
STRANGER = ["Atlantis", "", 1e12, "1900-01-01", "gold"]


def records(part):
    return Counter((x.tobytes(), float(y)) for x, y in zip(part.x.numpy(), part.y, strict=True))


def assert_neighbors(data, other, lost, gained):
    assert (data.space, data.space.class_names) == (other.space, other.space.class_names)
    assert torch.equal(data.test.x, other.test.x)
    assert torch.equal(data.test.y, other.test.y)
    before, after = records(data.train), records(other.train)
    assert ((before - after).total(), (after - before).total()) == (lost, gained)


@pytest.fixture
def load(tmp_path):
    def load(rows, **keys):
        """Each record's group is its row's number."""
        (tmp_path / "t.csv").write_text(
            as_text([[*HEADER, "row"], *([*row[:-1], f"r{row[-1]}"] for row in rows)]), "utf-8"
        )
        return Csv(path=str(tmp_path / "t.csv"), group="row", drop="row", **keys).load()

    return load


def private(data):
    return [int(name[1:]) for name in data.train.group]


@pytest.mark.parametrize("label", ["ill", "income"])
def test_a_private_row_of_a_table(load, label):
    data, changes = load(ROWS, label=label), 0
    for at in private(data)[:12]:
        assert_neighbors(data, load(ROWS[:at] + ROWS[at + 1 :], label=label), 1, 0)
        other = load([*ROWS[:at], ["P999", *STRANGER, "no", at], *ROWS[at + 1 :]], label=label)
        if at in private(other):  # else the new row is a public one, and only the sides of the others must hold
            assert_neighbors(data, other, 1, 1)
            changes += 1
        assert set(private(other)) - {at} == set(private(data)) - {at}
    assert changes > 5


@pytest.mark.parametrize("label", ["ill", "income"])
def test_a_private_user_of_a_table(load, label):
    data = load(ROWS, label=label, user="patient")
    for user, count in Counter(data.train.user.tolist()).most_common(6):
        without = [row for row in ROWS if row[0] != user]
        assert_neighbors(data, load(without, label=label, user="patient"), count, 0)
        assert_neighbors(data, load([[user, *STRANGER, "no", 0], *without], label=label, user="patient"), count, 1)


def test_by_position_a_changed_row_never_changes_sides(load):
    data = load(ROWS, label="ill", split="position")
    for at in private(data)[:12]:
        changed = [*ROWS[:at], ["P999", *STRANGER, "no", at], *ROWS[at + 1 :]]
        assert_neighbors(data, load(changed, label="ill", split="position"), 1, 1)


def test_a_public_row_does_set_the_scale_unless_all_is_declared(load):
    keys = {"label": "ill", "split": "position"}
    at = int(load(ROWS, **keys).test.group[0][1:])
    changed = [*ROWS[:at], ["P999", *STRANGER, "no", at], *ROWS[at + 1 :]]
    assert records(load(ROWS, **keys).train) != records(load(changed, **keys).train)
    keys["columns"] = {name: {"min": 0, "max": 1e5} for name in ("age", "income", "joined")}
    keys["columns"] |= {"patient": ("P001",), "city": ("Köln",), "plan": ("basic",)}
    assert records(load(ROWS, **keys).train) == records(load(changed, **keys).train)


def test_a_label_that_only_a_private_row_has_is_flagged_until_declared(load):
    keys = {"label": "ill", "split": "position"}
    at = private(load(ROWS, **keys))[0]
    changed = [*ROWS[:at], [*ROWS[at][:-2], "rare", at], *ROWS[at + 1 :]]
    data = load(changed, **keys)
    assert load(ROWS, **keys).leak is None
    assert "no test record has the label rare" in data.leak
    assert data.space.class_names == ()
    assert load(changed, **keys, classes="all").leak is None
    keys["classes"] = ("no", "rare", "yes")
    assert_neighbors(load(ROWS, **keys), load(changed, **keys), 1, 1)


@pytest.mark.parametrize("validation", [0, 0.3])
@pytest.mark.parametrize("unit", ["record", "user"])
def test_an_npz(tmp_path, unit, validation):
    x, owner = np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) // (5 if unit == "user" else 1)
    arrays = {"x": x, "y": x.sum(1), "group": owner} | ({"user": owner} if unit == "user" else {})

    def load(kept):
        np.savez(tmp_path / "a.npz", **{name: values[kept] for name, values in arrays.items()})
        return Npz(path=str(tmp_path / "a.npz"), task="regression", validation=validation).load()

    data = load(owner >= 0)
    for one in data.train.group[:10]:
        assert_neighbors(data, load(owner != one), (owner == one).sum(), 0)


def test_a_private_speaker(tmp_path):
    said = {f"Speaker {n}": f"I am number {n}, and {'so ' * n}glad" for n in range(20)}

    def load(said):
        (tmp_path / "play.txt").write_text("".join(f"{who}:\n{words}\n\n" for who, words in said.items()), "utf-8")
        return Text(path=str(tmp_path / "play.txt"), window=4).load()

    data = load(said)
    for who in set(data.train.user):
        for other in (load(said | {who: "Ω≈ç√∫ XYZ"}), load(said | {who: ""})):
            assert (other.space, other.space.class_names) == (data.space, data.space.class_names)
            assert records(other.test) == records(data.test)
            kept, same = (part.take(np.flatnonzero(part.user != who)) for part in (data.train, other.train))
            assert records(kept) == records(same)


def test_the_share_held_out_is_right_and_unrelated_between_purposes():
    identity = np.arange(20_000, dtype=np.uint64)
    test, validation = (hold_out(identity, 0.2, purpose)[1] for purpose in ("test", "validation"))
    assert len(test) == pytest.approx(4000, abs=200)
    assert len(np.intersect1d(test, validation)) == pytest.approx(800, abs=110)


def test_a_test_part_that_holds_the_training_records_is_pointed_out():
    rows = pd.DataFrame({"a": np.arange(80) / 7, "y": np.arange(80) % 2})
    for test, is_told in ((rows, True), (rows.assign(a=rows.a + 100), False)):
        notes = Frame(rows=rows, test=test, label="y").load().notes
        assert any("80 training records are test records too" in note for note in notes) == is_told
