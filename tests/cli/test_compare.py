import pytest
from federations import small

import fedpriv
from fedpriv.cli import main

QUICK = ["rounds=1", "model=linear", "clients=20"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_sweeps_jobs_are_named_by_what_differs_and_their_seeds_are_repeats(capsys):
    assert main(["run", "-m", *QUICK, "privacy=central", "privacy.epsilon=1,4", "seed=1,2", "out=sweep"]) == 0
    assert main(["compare", "sweep", "sweep/0", "out=both"]) == 0
    result = fedpriv.load("both")
    table = result.table
    assert [*zip(table.arm, table["repeat"], strict=True)] == [
        (f"privacy.epsilon={epsilon}", repeat) for epsilon in (1.0, 4.0) for repeat in (0, 1)
    ]
    assert table.accuracy.tolist() == [fedpriv.load(f"sweep/{job}").summary.accuracy for job in range(4)]
    assert "privacy.epsilon=4.0" in result.report.read_text()
    assert "both/report.html" in capsys.readouterr().out


def test_what_only_looks_like_a_repeat_stays_apart():
    for name in ("first", "again"):
        fedpriv.run(**small(), out=name)
    assert fedpriv.compare("first", "again", out="same seed").table.arm.tolist() == ["1: first", "2: again"]
    fedpriv.run(**small(arms={"plain": {}, "noisy": {"privacy": "local"}}, repeats=2), out="scenario")
    assert fedpriv.compare("scenario", out="arms").table.arm.tolist() == ["plain"] * 2 + ["noisy"] * 2


def test_one_folder_gets_its_page_again_without_records(capsys):
    about = {"title": "My own title"}
    first = fedpriv.run(rounds=1, model="linear", clients=4000, cohort=2, server="readout", about=about, out="a=b")
    assert main(["compare", "a=b", "show_records=false", "out=again"]) == 0
    again = fedpriv.load("again")
    assert again.about == about
    assert "data:image/png" in first.report.read_text() and "data:image/png" not in again.report.read_text()
    for wrong, message in (("show_records=no", "valid boolean"), ("rounds=2", "compare's only keys")):
        assert main(["compare", "a=b", wrong]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("content", [b"", b"arm,repeat\n", b"name\nrun\n", b"arm,repeat\nrun,x\n", b"\xff\xfe"])
def test_a_damaged_table_is_refused(tmp_path, content):
    (tmp_path / "results.csv").write_bytes(content)
    with pytest.raises(fedpriv.UserError, match=r"results\.csv is damaged"):
        fedpriv.load(tmp_path)


def test_a_folder_that_holds_no_finished_run_is_refused(tmp_path, capsys):
    assert main(["compare", "nowhere", "out=report"]) == 2
    assert "nowhere is not a finished run" in capsys.readouterr().err
    assert not (tmp_path / "report").exists()


@pytest.mark.parametrize(("keys", "status"), [(["expect.accuracy.at_least=0,1"], 3), (["cohort=5,21"], 2)])
def test_what_happens_in_another_process_sets_the_exit_status(keys, status, tmp_path):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    assert main(["run", "-m", *QUICK, *keys, *launcher, "out=sweep"]) == status
    assert fedpriv.load("sweep/0").summary.rounds == 1
    assert not list(tmp_path.glob("sweep/*.ended.json"))
