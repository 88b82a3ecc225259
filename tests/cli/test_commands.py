import subprocess
import sys

import pytest

import fedpriv
from fedpriv.cli import main
from fedpriv.experiment.keys import catalog

QUICK = ["rounds=1", "model=linear", "clients=20"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("round=3", "round: there is no such key. Did you mean rounds?"),
        ("epsilon=3", "Did you mean privacy.epsilon?"),
        ("privacy=centrl", "Did you mean central?"),
        ("privacy=central privacy.epsilom=1", "Did you mean privacy.epsilon?"),
        ("privacy.epsilon=1", "privacy=none has no such setting"),
        ("privacy=central privacy.epsilon=0", "privacy.epsilon: 0 will not do. It should be greater than 0."),
        ("privacy=central privacy.epsilon=nan", "privacy.epsilon: nan"),
        ("privacy=central privacy.unit=record", "'user' or 'instance'"),
        ("rounds=-1", "rounds: -1"),
        ("rounds=true", "rounds: True"),
        ("rounds=1.5", "rounds: 1.5"),
        ("rounds", "expected key=value"),
        ("--rounds=3", "expected key=value"),
        ("rounds=1,2", "fedpriv run -m"),
        ("model=mlp model.hidden=[3", "cannot be read"),
        ("model=null", "model: "),
        ("cohort=21", "cohort: 21 a round is more than the 20 clients"),
        ("clients=4001", "4,000 training records"),
        ("data=npz", "data.path"),
        ("partition=natural", "partition"),
        ("scenario=nowhere.yaml", "scenario: there is no file"),
        ("algorithm.optimizer=adm", "algorithm.optimizer"),
        ("algorithm.optimizer=lbfgs", "algorithm.optimizer"),
        ("algorithm.optimizer_options={beta:1}", "algorithm.optimizer_options"),
        ("server._target_=no.such.Thing", "cannot import"),
        ("privacy=central privacy.unit=instance algorithm=fedavg", "unsound for several local steps"),
        ("privacy=distributed privacy.unit=instance algorithm=fedavg", "unsound for several local steps"),
        ("privacy=distributed secure_aggregation=none", "secure_aggregation: "),
        ("privacy=distributed cohort=1", "at least 2 clients"),
        ("privacy=local privacy.unit=instance defense=top_k", "defense: "),
        ("server=readout server.rounds=[2]", "round 2 never comes"),
        ("server=readout server.victims=[20]", "server.victims: [20] does not fit 20 clients"),
        ("server=readout server.victims=21", "server.victims: 21 does not fit 20 clients"),
        ("server=readout rounds=0", "no round to watch"),
        ("record=true", "record.rounds"),
        ("-m cohort=5,0", "cohort: 0"),
    ],
)
def test_a_mistake_is_refused_before_round_one(arguments, expected, tmp_path, capsys):
    assert main(["run", *QUICK, *arguments.split()]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert expected in message
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("extra", [[], ["-m"], ["repeats=2"]])
@pytest.mark.parametrize("out", ["kept", "kept/notes.txt"])
def test_an_existing_out_is_never_overwritten(tmp_path, capsys, extra, out):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/notes.txt").write_text("mine")
    assert main(["run", *QUICK, f"out={out}", *extra]) == 2
    assert "never overwritten" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in (tmp_path / "kept").iterdir()] == [("notes.txt", "mine")]


@pytest.mark.parametrize("name", ["007", "résultats [1], (a)"])
def test_a_run_closes_with_its_table_and_takes_any_folder_name(tmp_path, capsys, name):
    assert main(["run", *QUICK, "privacy=central", f"out={name}"]) == 0
    printed = capsys.readouterr().out
    assert f"{fedpriv.load(tmp_path / name).summary.accuracy:.1%}" in printed
    assert "no guarantee" in printed
    assert f"{name}/report.html" in printed


def test_a_run_that_diverges_says_so_without_a_traceback(capsys):
    assert main(["run", *QUICK, "rounds=9", "algorithm.lr=1e38"]) == 1
    assert "Lower algorithm.lr" in capsys.readouterr().err


def test_a_multirun_has_a_folder_for_each_combination(tmp_path):
    assert main(["run", *QUICK, "privacy=local,central", "-m", "privacy.epsilon=1,4", "out=my sweep"]) == 0
    guarantees = [fedpriv.load(tmp_path / f"my sweep/{job}").summary.privacy for job in range(4)]
    found = [(each.placement, round(each.epsilon, 2)) for each in guarantees]
    assert found == [("local", 1), ("local", 4), ("central", 1), ("central", 4)]


def test_budget_goes_both_ways_for_a_population_larger_than_the_data(tmp_path, capsys):
    federation = ["budget", "privacy=central", "clients=10000", "cohort=1000", "rounds=100"]
    assert main([*federation, "privacy.noise_multiplier=1"]) == 0
    assert "epsilon           7.05\n" in capsys.readouterr().out
    assert main([*federation, "privacy.epsilon=3"]) == 0
    assert "noise_multiplier  1.67" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


def test_list_names_every_choice_without_importing_torch():
    program = "import sys; from fedpriv.cli import main; main(['list']); assert 'torch' not in sys.modules"
    printed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    names = {f"{group}={name}" for group in ("scenario", *catalog.GROUPS) for name in catalog.files(group)}
    assert names <= set(printed.split())
