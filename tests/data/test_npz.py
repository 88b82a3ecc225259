import io
import zipfile

import numpy as np
import pytest
import torch

from fedpriv.data import Npz, prepare
from fedpriv.errors import UserError

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 3)).astype(np.float32)
Y = np.arange(100) % 4
PICTURES = RNG.integers(256, size=(100, 6, 5, 3), dtype=np.uint8)
SPLIT = {"x_train": X[:80], "y_train": Y[:80], "x_test": X[80:], "y_test": Y[80:]}


@pytest.fixture
def load(tmp_path):
    def load(arrays, save=np.savez, **keys):
        save(tmp_path / "data.npz", **arrays)
        return Npz(path=str(tmp_path / "data.npz"), **keys).load()

    return load


def rows_in_file(records):
    return [int(np.flatnonzero((row == X).all(1))[0]) for row in records.x.numpy()]


def test_a_table_is_split_and_otherwise_untouched(load):
    data = load({"x": X, "y": Y})
    train, test = rows_in_file(data.train), rows_in_file(data.test)
    assert sorted(train + test) == list(range(100))
    assert data.train.y.tolist() == Y[train].tolist()
    assert 10 < len(data.test) < 30
    assert (data.space.shape, data.space.classes, data.space.is_image) == ((3,), 4, False)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "Y": Y},
        {"x": X.astype(">f8"), "y": Y.astype(">i2")},
        {"x": np.asfortranarray(X), "y": Y + 1},
        {"x": X[:, None, :], "y": Y * 10 - 5},
        {"x": X, "y": Y.astype(np.float32)},
        {"x": X, "y": Y[:, None]},
        {"x": X, "y": Y[None]},
        {"x": X, "y": np.array(["ant", "bee", "cat", "émeu"])[Y]},
        {"x": X, "y": np.array([b"ant", b"bee", b"cat", "émeu".encode()])[Y]},
        {"x": X, "y": np.array(["a", "b", "c", "d", " a", "b ", "c\r", "d"])[np.arange(100) % 8]},
        {"x": X, "y": Y, "notes": np.array([{"never": "read"}])},
    ],
)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_other_ways_to_write_the_same_table_read_the_same(load, arrays, save):
    plain, data = load({"x": X, "y": Y}), load(arrays, save)
    assert data.space == plain.space
    torch.testing.assert_close((data.train.x, data.train.y), (plain.train.x, plain.train.y), rtol=0, atol=0)


def test_class_numbers_written_as_text_keep_their_order(load):
    labels = np.arange(100) % 12
    data = load({"x": X, "y": labels.astype(str)})
    assert data.train.y.tolist() == labels[rows_in_file(data.train)].tolist()


def test_boolean_labels_and_features(load):
    data = load({"x_train": X > 0, "y_train": Y == 1, "x_test": X > 1, "y_test": Y == 2})
    assert data.train.y.tolist() == (Y == 1).tolist()
    assert data.test.x.tolist() == (X > 1).tolist()


@pytest.mark.parametrize(
    ("keys", "mean", "std"), [({}, 0.5, 0.25), ({"mean": (0.1, 0.2, 0.3), "std": 2.0}, np.array([0.1, 0.2, 0.3]), 2)]
)
def test_images_are_normalized_by_constants(load, keys, mean, std):
    data = load(SPLIT | {"x_train": PICTURES[:80], "x_test": PICTURES[80:]}, **keys)
    assert (data.space.shape, data.space.is_image) == ((3, 6, 5), True)
    assert data.train.x.is_contiguous()
    np.testing.assert_allclose(data.train.x.permute(0, 2, 3, 1), (PICTURES[:80] / 255 - mean) / std, atol=1e-6)


def test_what_counts_as_an_image(load):
    assert load({"x": PICTURES[..., 0], "y": Y}).space.shape == (1, 6, 5)
    assert not load({"x": PICTURES / 255, "y": Y}).space.is_image
    assert not load({"x": PICTURES.reshape(100, -1), "y": Y}).space.is_image


def test_users_stay_on_one_side_of_each_split(load):
    user = np.array([f"user {row // 5}" for row in range(100)])
    whole = load({"x": X, "y": Y, "user": user})
    for validation, count in [(0, 100), (0.25, len(whole.train))]:
        data = load({"x": X, "y": Y, "user": user}, validation=validation)
        assert len(data.train) + len(data.test) == count
        assert not set(data.train.user) & set(data.test.user)
        assert data.train.user.tolist() == user[rows_in_file(data.train)].tolist()


def test_a_few_users_give_one_for_testing_or_are_split_by_record(load):
    arrays = {"x": X, "y": Y, "user": np.arange(100) % 3}
    assert len(set(load(arrays).test.user)) == 1
    data = load(arrays, split="record")
    assert set(data.train.user) == set(data.test.user) == {0, 1, 2}
    assert "3 training user(s) also have test records" in " ".join(data.notes)
    with pytest.raises(UserError, match=r"1 user.*data\.split=record"):
        load(arrays | {"user": Y * 0})


def test_groups_follow_their_records(load):
    group = np.array(["young", "old"])[np.arange(100) // 50]
    data = load({"x": X, "y": Y, "group": group})
    for part in (data.train, data.test, data.auxiliary):
        assert part.group.tolist() == group[rows_in_file(part)].tolist()
    assert load(SPLIT | {"group_test": group[80:]}).test.group.tolist() == ["old"] * 20


def test_regression_labels_are_scaled_by_the_test_part(load):
    y = 1000 + 50 * X[:, 0].astype(float)
    data = load({"x": X, "y": y}, task="regression")
    space, public = data.space, y[rows_in_file(data.test)]
    assert (space.classes, data.train.y.dtype) == (0, torch.float32)
    assert (space.label_center, space.label_spread) == pytest.approx((public.mean(), public.std()))
    np.testing.assert_allclose(
        data.train.y * space.label_spread + space.label_center, y[rows_in_file(data.train)], 1e-6
    )


def test_classes_that_only_one_part_has_are_pointed_out(load):
    data = load(SPLIT | {"y_test": Y[80:] + 1})
    assert "No training record has the label 4" in " ".join(data.notes)
    assert "no test record has the label 0" in data.leak
    assert data.space.class_names == ()
    declared = load(SPLIT | {"y_test": Y[80:] + 1}, classes=tuple("432105"))
    assert (declared.leak, declared.space.classes, declared.train.y[:4].tolist()) == (None, 6, [4, 3, 2, 1])


def test_auxiliary_records_are_the_test_records_that_no_client_holds(load):
    table = RNG.integers(2, size=(400, 8)).astype(float)
    test = np.where(table[300:] == 0, -0.0, 1.0)
    data = load({"x_train": table[:300], "y_train": np.arange(300) % 2, "x_test": test, "y_test": Y % 2})
    held = set(map(tuple, table[:300].tolist()))
    expected = sorted((row, label) for row, label in zip(test.tolist(), Y % 2, strict=True) if tuple(row) not in held)
    assert 0 < len(expected) < len(data.test) == 100
    assert sorted(zip(data.auxiliary.x.tolist(), data.auxiliary.y.tolist(), strict=True)) == expected


def test_a_test_part_copied_from_training_leaves_no_auxiliary_records(load):
    data = load(SPLIT | {"x_test": X[:20]})
    with pytest.raises(UserError, match="no auxiliary"):
        _ = data.auxiliary


def changed(array, index, value):
    array = array.astype(np.result_type(array, np.array(value)))
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "holds arr_0, arr_1. It needs"),
        ({}, "no arrays"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y}, "It needs either"),
        (SPLIT | {"user": Y}, "user_train"),
        ({"x": X, "X": X, "y": Y}, "differ in case"),
        ({"x": changed(X, (7, 2), np.nan), "y": Y}, "nan in row 7, column 2"),
        ({"x": changed(X, (7, 2), 1e300), "y": Y}, "too large"),
        ({"x": X.astype(str), "y": Y}, "not real numbers"),
        ({"x": X.astype(complex), "y": Y}, "not real numbers"),
        ({"x": X[:0], "y": Y[:0]}, "no records"),
        ({"x": np.float32(1), "y": Y}, "no records"),
        ({"x": PICTURES.transpose(0, 3, 1, 2), "y": Y}, "channels first"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X, "y": Y[1:]}, "99 values for 100"),
        ({"x": X, "y": Y, "user": Y[1:]}, "user has 99 values"),
        ({"x": X, "y": Y, "user": changed(Y, 3, np.nan)}, "user holds nan in row 3"),
        ({"x": X, "y": changed(Y, 3, np.inf)}, "inf in row 3"),
        ({"x": X, "y": changed(Y, 3, 0.5)}, "0.5 in row 3"),
        ({"x": X, "y": changed(Y.astype(str), 3, " ")}, "'' in row 3"),
        ({"x": X, "y": changed(Y.astype(str), 3, "nan")}, "'nan' in row 3"),
        ({"x": X, "y": Y.astype("M8[D]")}, "datetime64"),
        ({"x": X, "y": np.eye(4)[Y]}, "argmax"),
        ({"x": X, "y": Y * 0}, "two classes"),
        ({"x": RNG.normal(size=(200, 2)), "y": np.arange(200)}, "identifiers"),
        (SPLIT | {"x_test": X[80:, :2]}, "3 columns.*2 columns"),
        (SPLIT | {"x_train": PICTURES[:80], "x_test": PICTURES[80:] / 255}, "uint8 images.*a table"),
        (SPLIT | {"y_test": np.array(list("abcd"))[Y[80:]]}, "in the same way"),
        ({"x": np.eye(4)[Y], "y": Y}, "only 4 of the 100 records differ"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(load, arrays, message):
    with pytest.raises(UserError, match=rf"data\.npz.*{message}"):
        load(arrays)


@pytest.mark.parametrize(
    ("x", "keys", "message"),
    [
        (X, {"mean": 0.5}, "apply to images"),
        (PICTURES, {"std": (1.0, 2.0)}, r"data\.std has 2 values"),
        (X, {"validation": 0.001}, r"data\.validation"),
        (X, {"validation": 0.999}, r"data\.validation"),
    ],
)
def test_keys_that_do_not_fit_the_file_are_refused(load, x, keys, message):
    with pytest.raises(UserError, match=message):
        load({"x": x, "y": Y}, **keys)


def test_a_path_that_is_no_npz_file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    for name, message in [("absent.npz", "does not exist"), ("", "is a folder"), ("x.npy", "another format")]:
        with pytest.raises(UserError, match=message):
            Npz(path=str(tmp_path / name)).load()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused_or_read_right(load, tmp_path, save):
    plain, path = load({"x": X, "y": Y}, save), tmp_path / "data.npz"
    content = path.read_bytes()
    for position in range(0, len(content), 7):
        flipped = content[:position] + bytes([content[position] ^ 0x55]) + content[position + 1 :]
        for damaged in (content[:position], flipped):
            path.write_bytes(damaged)
            try:
                data = Npz(path=str(path)).load()
            except UserError:
                continue
            assert torch.equal(data.train.x, plain.train.x)
            assert torch.equal(data.train.y, plain.train.y)


def test_a_header_that_announces_more_than_is_there_allocates_nothing(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)})
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(UserError, match="announces 12,000,000,000,000 bytes and holds 0"):
        Npz(path=str(tmp_path / "data.npz")).load()


def test_the_size_limit_counts_floats_and_applies_before_unpacking(load, monkeypatch):
    monkeypatch.setattr(prepare, "SIZE_LIMIT", 2 * PICTURES.nbytes)
    monkeypatch.setattr(np.lib.format, "read_array", lambda *_, **__: pytest.fail("unpacked"))
    with pytest.raises(UserError, match="the limit is"):
        load({"x": PICTURES, "y": Y}, np.savez_compressed)
