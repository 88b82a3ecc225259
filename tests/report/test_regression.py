import json

import pytest

from fedpriv.cli.display import show
from fedpriv.report.words import volume
from fedpriv.results import Result, load


def test_r2_and_rmse_stand_in_for_accuracy(run, report, capsys):
    runs = (
        run("plain", accuracy=None, r2=0.5, rmse=12.345),
        run("loose", "central", epsilon=8, accuracy=None, r2=0.4, rmse=13.5),
        run("tight", "central", epsilon=1, accuracy=None, r2=-0.25, rmse=19.5),
    )
    page = report(*runs)
    assert "-0.250 RMSE 19.5 0.750 below “plain”" in page.rows("tight")[0]
    assert "“loose” reached 0.400 in R², 0.100 below “plain” (0.500)" in page.note("What protection cost.")
    assert page.images("R² against epsilon")
    assert "accuracy" not in page.text.lower()

    result = Result(runs[0].folder, runs)
    assert result.table.accuracy.isna().all()
    assert result.table.r2.tolist() == [0.5, 0.4, -0.25]
    show(result)
    assert "0.500 (RMSE 12.3)" in capsys.readouterr().out


def test_an_undefined_r2_is_compared_with_nothing(run, report):
    page = report(run("plain", accuracy=None, rmse=1.0), run("noisy", "central", accuracy=None))
    assert "undefined" in page.rows("noisy")[0]
    assert page.note("What protection cost.") is None


def test_the_first_folders_of_format_1_still_open(run, report):
    folder = run("old").folder
    first = "format_version accuracy loss rounds stopped_by_budget round_seconds seconds privacy attacks audit"
    written = json.loads((folder / "summary.json").read_text())
    kept = {key: written[key] for key in (*first.split(), "federation", "events", "versions")}
    (folder / "summary.json").write_text(json.dumps(kept))
    line = {"round": 1, "clients": 5, "seconds": 0.1, "train_loss": 1.0, "accuracy": 0.9, "loss": 0.3, "epsilon": None}
    (folder / "rounds.jsonl").write_text(json.dumps(line) + "\n")
    result = load(folder)
    assert result.rounds.bytes_up.isna().all()
    assert result.table.accuracy.tolist() == [0.9]
    assert report(*result.runs).rows("run")[-1].endswith("n/a n/a")


def test_traffic_is_shown(run, report):
    assert report(run("a", bytes_up=1_234_567, bytes_down=4000)).rows("a")[-1].endswith("1.23 MB 4 kB")


@pytest.mark.parametrize(("size", "text"), [(0, "0 bytes"), (999, "999 bytes"), (999_600, "1 MB"), (25e11, "2.5 TB")])
def test_volumes(size, text):
    assert volume(size) == text
