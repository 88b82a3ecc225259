"""`format1/` was written by the first fedpriv, from random pixels. Only its reports have been left out since."""

import json
import shutil
from pathlib import Path

import pytest

import fedpriv

FOLDER = Path(__file__).with_name("format1")
RUN = "scenario/central/0"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "copy"))


def test_it_opens_whole():
    result, written = fedpriv.load("scenario"), json.loads(Path(RUN, "summary.json").read_text())
    (run,) = result.runs
    assert (run.summary.accuracy, run.summary.attacks) == (written["accuracy"], written["attacks"])
    assert result.table.epsilon.tolist() == [written["privacy"]["epsilon"]]
    assert result.rounds["round"].tolist() == [1, 2]
    assert result.by("class").empty
    assert run.attack("readout")["recovered"].shape == (2, 4, 4)
    assert run.state_dict()["1.weight"].shape == (6, 16)
    assert run.config["privacy"]["name"] == "central"


def test_its_updates_can_be_attacked():
    then, now = fedpriv.load(RUN).summary, fedpriv.attack(RUN, server="readout").summary
    assert now.attacks["readout"]["exact_recall"] == then.attacks["readout"]["exact_recall"] == 1
    assert now.privacy == then.privacy


def test_its_model_can_be_attacked():
    assert fedpriv.attack(RUN, observer="loss_threshold").summary.attacks["loss_threshold"]["auc"] == pytest.approx(
        0.453125
    )


def test_a_resume_writes_only_its_missing_reports():
    before = {path: path.read_bytes() for path in Path(RUN).rglob("*.*")}
    assert "readout" in fedpriv.resume("scenario").report.read_text()
    assert all(path.read_bytes() == content for path, content in before.items())
