"""Every shipped scenario, at a reduced size, through to the scenario's report."""

import runpy
from functools import partial
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedpriv
from fedpriv.cli.listing import listing
from fedpriv.experiment import launch
from fedpriv.experiment.keys import catalog
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.flower import strategies
from fedpriv.rng import Key

EVERYWHERE = {"rounds": 2, "repeats": 1, "eval_every": 0, "seed": 0, "workers": 1}
DIGITS = {"data": "npz", "data.path": "digits.npz"}  # small ones, which also stand in for what needs a download
REDUCED = {  # all arms are resolved, but of the costly ones only some run
    "attribute_inference": {"arms": ["local-instance"], "observer.targets": 40, "rounds": 1},
    "audit": DIGITS | {"arms": ["local-user", "central-instance"], "clients": 10, "audit.trials": 16, "rounds": 1},
    "broken_trust": DIGITS
    | {"arms": ["half-collude", "sybils", "no-dp-dead-models"], "clients": 20, "cohort": 10, "server.victims": 1},
    "class_inversion": DIGITS
    | {"arms": ["gan", "central-user"], "clients": 4, "cohort": 4, "client.steps": 2}
    | {"observer": {"labels": [3], "samples": 8, "steps": 2}},
    "convex_baselines": DIGITS | {"arms": ["none", "gradient-2", "output-2", "objective-2"], "rounds": 1},
    "correlated_noise": {"data.path": "writers.npz", "rounds": 4},
    "disparate_impact": DIGITS | {"algorithm.batch_size": None},
    "disparate_impact_writers": {"data.path": "writers.npz", "cohort": 30, "personal.clients": 2},
    "distributed_dp": DIGITS
    | {"arms": ["central", "16-bits-gaussian", "12-bits"], "clients": 50, "cohort": 20, "rounds": 1},
    "dp_placement": DIGITS | {"clients": 150, "cohort": 5, "server.victims": 1, "model.hidden": [8]},
    "dp_placement_mnist": DIGITS | {"clients": 150, "cohort": 20},
    "dp_utility": DIGITS,
    "dp_utility_cifar10": DIGITS | {"features": "none"},  # the backbone has its own tests
    "dp_utility_fashion": DIGITS,
    "dp_utility_mnist": DIGITS,
    "dssgd": DIGITS | {"arms": ["centralized", "upload-0.1"], "rounds": 1, "clients": 2, "partition.records": 20},
    "dssgd_leakage": DIGITS
    | {"arms": ["members-private-10", "read-0.1", "steal-private-10"], "rounds": 1, "clients": 2}
    | {"server": {"victims": 1, "targets": 40}, "model.hidden": [8]},
    "dssgd_private": DIGITS | {"arms": ["no-noise", "per-parameter-10", "total-8"], "rounds": 1, "clients": 4},
    "gradient_ascent": DIGITS
    | {"arms": ["avg-server-both", "local-passive", "distributed-client-ascent"]}
    | {"client.targets": 40, "server.targets": 40, "algorithm.batch_size": None},
    "gradient_inversion": DIGITS
    | {"arms": ["untrained-1", "trained-4"], "clients": 4, "cohort": 2}
    | {"server": {"victims": 1, "rounds": [1], "steps": 2}},
    "membership": DIGITS
    | {"arms": ["brief", "private"], "rounds": 1, "algorithm.batch_size": None}
    | {"observer": {"targets": 40, "shadows": 8, "attacks": ["loss_threshold", "rmia"]}},
    "own_table": {"data": {"path": "visits.csv", "label": "ill", "site": "site", "user": "patient"}}
    | {"arms": ["none", "distributed"], "server.rounds": [1], "model.hidden": [8], "algorithm.batch_size": None},
    "placement_under_attack": DIGITS | {"clients": 300, "rounds": 1, "cohort": 10, "model.hidden": [80]},
    "property_inference": DIGITS
    | {"arms": ["none", "distributed-user", "class-local-instance"], "clients": 20, "server.simulations": 4},
    "trap_weights": DIGITS | {"arms": ["trap-20", "imprint-20"], "server.victims": 1, "model.hidden": [100]},
    "user_vs_instance": {"arms": ["varied-none", "alike-user"], "data.users": 40, "server.targets": 40},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the files that a user would bring."""
    folder, digits = tmp_path_factory.mktemp("scenarios"), fedpriv.Mnist5k().load()
    x = (255 * digits.space.decode(digits.train.x[:800])[:, 0, 6:22, 6:22]).round().byte().numpy()
    y = digits.train.y[:800].numpy()
    arrays = {"x_train": x[:600], "y_train": y[:600], "x_test": x[600:], "y_test": y[600:]}
    np.savez(folder / "digits.npz", **arrays)
    np.savez(folder / "writers.npz", **arrays, user_train=np.arange(600) % 30)
    visits = pd.DataFrame(Key.from_seed(0).normal(600, 8).numpy()).add_prefix("reading ")
    patient = np.arange(600) // 2
    visits.assign(patient=patient, site=patient % 3, ill=visits["reading 0"] > 1).to_csv(
        folder / "visits.csv", index=False
    )
    return folder


@pytest.fixture
def run(folder, tmp_path, monkeypatch):
    """`fedpriv.run` in that folder. It writes the page that compares the arms, and not each arm's own."""
    write = launch.write_report
    monkeypatch.setattr(launch, "write_report", lambda result: result.folder == tmp_path / "out" and write(result))
    monkeypatch.setenv("FEDPRIV_CACHE", str(folder / "cache"))
    monkeypatch.chdir(folder)
    return partial(fedpriv.run, **EVERYWHERE, out=tmp_path / "out")


def needs_a_file(name):
    return "data.path=FILE" in catalog.about(catalog.find("scenario", name))["needs"]


@pytest.mark.parametrize("name", catalog.files("scenario"))
def test_a_shipped_scenario_answers_its_question_in_a_report(name, run):
    full_size = read_scenario({"scenario": name} | ({"data.path": "any"} if needs_a_file(name) else {}))
    result = run(scenario=name, **REDUCED[name])
    table, page = result.table.set_index("arm"), unescape(result.report.read_text())
    assert list(table.index) == REDUCED[name].get("arms", list(full_size.arms))
    assert table.accuracy.between(0, 1).all()
    assert full_size.about["question"].endswith("?")
    assert all(text in page for text in (full_size.about["question"], *table.index))
    if name == "placement_under_attack":
        check_that_only_noise_before_the_server_stops_it(table, page)


def check_that_only_noise_before_the_server_stops_it(table, page):
    proven = table["against.server"].notna()
    assert sorted(table.placement[proven]) == ["distributed"] * 2 + ["local"] * 2
    assert (table["imprint.exact_recall"][proven] == 0).all()
    assert (table["imprint.exact_recall"][~proven] > 0.8).all()
    assert "Central DP does nothing against the server" in page


@pytest.mark.parametrize("name", [name for name in catalog.files("scenario") if needs_a_file(name)])
def test_a_scenario_without_its_data_says_what_it_needs(name):
    with pytest.raises(fedpriv.UserError, match=r"this scenario needs .*data\.path=FILE"):
        fedpriv.run(scenario=name)


def test_the_example_of_a_new_defense_runs(run, monkeypatch, capsys):
    reduced = DIGITS | {"clients": 150, "cohort": 5, "rounds": 2, "repeats": 1, "server.victims": 1}
    reduced |= {"model.hidden": [16], "parties": {"malicious": {"server": "imprint", "first_round": 2}}}
    monkeypatch.setattr(fedpriv, "run", lambda **settings: run(**settings | reduced))
    table = runpy.run_path(str(Path(__file__).parents[2] / "examples/new_defense.py"))["result"].table.set_index("arm")
    assert table["readout.psnr"]["undefended"] > table["readout.psnr"]["squash"]
    assert table.epsilon.notna().to_dict() == {"undefended": False, "squash": False, "dp": True}
    assert "report.html" in capsys.readouterr().out


def test_the_listing_fits_a_terminal_and_leaves_nothing_out(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = listing()
    assert max(map(len, text.splitlines())) <= 80
    for path in catalog.files("scenario").values():
        assert all(catalog.about(path)[part] in " ".join(text.split()) for part in ("question", "needs", "takes"))
    listed = [line.split()[0] for line in listing("aggregator").splitlines() if not line.startswith(" ")]
    assert listed == [f"aggregator={name}" for name in strategies._NAMED]
    with pytest.raises(fedpriv.UserError, match="Did you mean scenario"):
        listing("scenarios")
