import numpy as np
import pytest
import torch
from tabular import assert_same_records

from fedpriv.data import Text, prepare
from fedpriv.errors import UserError

SPEECHES = [(f"Guest {n % 12}", [f"I say this of café {n}:", "note: it is so"]) for n in range(36)]
SCRIPT = "".join(f"{who}:\n{first}\n{second}\n\n" for who, (first, second) in SPEECHES)


@pytest.fixture
def load(tmp_path):
    def load(content, **keys):
        (tmp_path / "play.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return Text(path=str(tmp_path / "play.txt"), **{"window": 8} | keys).load()

    return load


def spoken(data, part, who):
    rows = torch.column_stack([part.x, part.y])[torch.from_numpy(part.user == who)]
    return sorted("".join(data.space.class_names[token] for token in row) for row in rows.tolist())


@pytest.mark.parametrize(("stride", "step"), [(None, 9), (1, 1)])
def test_records_are_windows_of_one_speaker_and_the_next_character(load, stride, step):
    data = load(SCRIPT, stride=stride, alphabet="".join(set(SCRIPT)))
    assert (data.train.x.dtype, data.space.shape, data.space.vocabulary) == (torch.int64, (8,), data.space.classes)
    assert not set(data.train.user) & set(data.test.user)
    for who in dict(SPEECHES):
        text = "".join(f"{first}\n{second}\n" for name, (first, second) in SPEECHES if name == who)
        expected = sorted(text[start : start + 9] for start in range(0, len(text) - 8, step))
        assert spoken(data, data.train, who) + spoken(data, data.test, who) == expected


def test_auxiliary_windows_are_those_that_no_client_holds(load):
    data = load(SCRIPT)
    held = set(map(tuple, data.train.x.tolist()))
    assert sorted(data.auxiliary.x.tolist()) == sorted(row for row in data.test.x.tolist() if tuple(row) not in held)


def test_other_ways_to_save_a_script(load, tmp_path):
    plain = load(SCRIPT)
    spaced = SCRIPT.replace("\n", " \r\n").replace("é", "e\u0301")
    for content in (SCRIPT.encode("cp1252"), SCRIPT.encode("utf-16"), spaced, f"ACT I\n\n{SCRIPT}"):
        assert_same_records(load(content), plain)
    assert "1 line(s) with no speaker are left out: line 1" in " ".join(load(f"ACT I\n\n{SCRIPT}").notes)
    (tmp_path / "guests").mkdir()
    for who, lines in SPEECHES:
        with (tmp_path / "guests" / f"{who}.txt").open("a", encoding="utf-8") as file:
            print(*lines, sep="\n", file=file)
    assert_same_records(Text(path=str(tmp_path / "guests"), window=8).load(), plain)


def test_a_chat_has_a_speaker_on_each_line(load):
    chat = "".join(f"{who}: {line}\n" for who, lines in SPEECHES for line in lines)
    assert_same_records(load(chat), load(SCRIPT))


def test_a_test_file_gives_the_alphabet(load, tmp_path):
    (tmp_path / "test.txt").write_text("Host:\nsay it is so, say it\n")
    data = load(SCRIPT, test=str(tmp_path / "test.txt"))
    assert "".join(data.space.class_names) == " ,aiosty\N{REPLACEMENT CHARACTER}"
    assert len(np.unique(data.train.user)) == 12
    assert "outside the public alphabet" in " ".join(data.notes)


def test_faults_are_named(load, monkeypatch):
    for content, message in [
        ("Just prose.", "names no speaker"),
        ("A:\nhi\n", "data.window"),
        ("A:\n" + "word " * 9, "no speaker is left"),
    ]:
        with pytest.raises(UserError, match=message):
            load(content)
    monkeypatch.setattr(prepare, "SIZE_LIMIT", 10_000)
    with pytest.raises(UserError, match="the limit is"):
        load(SCRIPT, stride=1)
