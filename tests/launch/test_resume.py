"""A run that is stopped and resumed must equal an unbroken one."""

import random
import re
import stat

import pytest
from federations import CELLS, small
from stops import (
    CENTRAL,
    EVERY_ROUND,
    NOISY,
    ROUNDS,
    Stop,
    assert_same,
    broken_and_whole,
    files_of,
    stopped,
    whole_and_killed,
)

import fedpriv
from fedpriv import UserError
from fedpriv.results.files import held

ALGORITHMS = {
    "fedsgd": {"name": "fedsgd", "optimizer": "adam", "average": 0.5},
    "fedavg": {"name": "fedavg", "optimizer": "momentum", "batch_size": 5},
    "dssgd": {"name": "dssgd", "download": 0.5, "batch_size": 5, "schedule": "asynchronous", "in_flight": 4},
}
MECHANISMS = {
    f"{name} {placement} {unit}": {"algorithm": algorithm, "privacy": {"name": placement, "unit": unit, **NOISY}}
    for name, algorithm in ALGORITHMS.items()
    for placement, unit in CELLS
    if unit == "user" or placement == "local" or name == "fedsgd"  # the others are unsound, and refused
}
MECHANISMS |= {name: {"algorithm": algorithm} for name, algorithm in ALGORITHMS.items()}
MECHANISMS |= {
    name: {"algorithm": name, "model": "linear", "privacy": {"name": "local", "unit": "instance", **NOISY}}
    for name in ("output_perturbation", "objective_perturbation")
}
MECHANISMS |= {
    "sparse vector": {"algorithm": ALGORITHMS["dssgd"] | {"bound": 0.1}, "privacy": "sparse_vector"},
    "adaptive clip": {"privacy": CENTRAL | {"clip_quantile": 0.5}},
    "correlated noise": {"privacy": CENTRAL | {"correlated": True}},
    "broken trust": {
        "privacy": {"name": "distributed", **NOISY},
        "secure_aggregation": "protocol",
        "threat": {"dropouts": 0.2, "stage": "any", "colluders": 0.1},
    },
}
ADVERSARIES = {
    "thief": {"server": {"name": "readout", "rounds": [1, 2, 6]}, "record": {"rounds": [2, 5]}},
    "sybils": {
        "server": {"name": "readout", "rounds": [1, 6]},
        "secure_aggregation": "ideal",
        "threat.server": "sybils",
    },
    "parties": {
        "parties": {
            "early": {"server": "readout", "last_round": 2},
            "late": {"server": "imprint", "first_round": 6},
            "nosy": {"client": "passive_membership", "count": 2, "first_round": 2},
        },
        "defense": "quantize",
    },
    "tracing": {"server": "membership", "observer": "loss_threshold"},
    "isolating": {
        "server": {"name": "membership", "victims": 2, "ascent": True, "isolate": True},
        "algorithm": ALGORITHMS["fedavg"],
    },
    "property": {"server": {"name": "property", "column": 0, "simulations": 4}, "clients": 12},
    "ascending clients": {"client": {"name": "gradient_ascent", "count": 2}, "nodes": 2},
    "vigilant clients": {"client": "vigilant", "defense": "top_k"},
}


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_run_stopped_in_a_random_round_ends_as_an_unbroken_one(name, tmp_path, played):
    after = random.Random(name).randint(3, ROUNDS)
    broken_and_whole(tmp_path, small(**EVERY_ROUND, cohort=8, nodes=2, eval_every=3, **MECHANISMS[name]), after)
    assert played[ROUNDS:] == list(range(after - 1, ROUNDS + 1))


@pytest.mark.parametrize("name", ADVERSARIES)
def test_an_adversary_goes_on_with_all_that_it_had_seen(name, tmp_path, played):
    whole = broken_and_whole(tmp_path, small(**EVERY_ROUND | {"clients": 6} | ADVERSARIES[name]), after=5)
    assert played[ROUNDS:] == [4, 5, 6]
    assert whole.summary.attacks or name == "vigilant clients"


def test_a_fast_run_writes_no_checkpoint_and_is_played_again(tmp_path, played):
    settings = small(rounds=ROUNDS, privacy=CENTRAL, seed=None)
    folder = stopped(tmp_path / "broken", 3, **settings)
    assert [path.name for path in (folder / "checkpoint").iterdir()] == ["origin.npz"]
    before = (folder / "rounds.jsonl").read_bytes()
    assert_same(fedpriv.resume(folder), fedpriv.run(scenario=folder / "config.yaml", out=tmp_path / "whole"))
    assert played[3 : 3 + ROUNDS] == [1, 2, 3, 4, 5, 6]
    assert (folder / "rounds.jsonl").read_bytes().startswith(before)


def test_a_run_may_be_stopped_again_and_again(tmp_path):
    settings = small(**EVERY_ROUND, privacy=CENTRAL, algorithm=ALGORITHMS["fedsgd"])
    folder = stopped(tmp_path / "broken", 1, **settings)
    for _ in range(ROUNDS - 1):
        with pytest.raises(KeyboardInterrupt):
            fedpriv.resume(folder, progress=Stop(1))
    assert_same(fedpriv.resume(folder), fedpriv.run(**settings, out=tmp_path / "whole"))


def test_a_stop_during_the_audit_loses_nothing(tmp_path):
    settings = small(rounds=2, model="linear", privacy=CENTRAL, audit={"name": "canaries", "trials": 16})
    whole = fedpriv.run(**settings, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        fedpriv.run(**settings, progress=Stop(activity="audit"), out=tmp_path / "broken")
    assert_same(fedpriv.resume(tmp_path / "broken"), whole)


def test_a_scenario_keeps_its_finished_arms(tmp_path, played):
    settings = small(**EVERY_ROUND, arms={"plain": {"remark": "<b>"}, "noisy": {"privacy": CENTRAL}}, repeats=2)
    whole, folder = whole_and_killed(tmp_path, ROUNDS + 4, **settings)
    first = files_of(folder / "plain/0")
    played.clear()
    result = fedpriv.resume(folder)
    assert played == [3, 4, 5, 6, *range(1, 7), *range(1, 7)]
    assert files_of(folder / "plain/0") == first
    assert fedpriv.load(folder) == result
    assert_same(result, whole)


def test_one_arm_can_be_resumed_alone(tmp_path):
    settings = small(**EVERY_ROUND, arms={"plain": {}, "noisy": {"privacy": CENTRAL}})
    whole, folder = whole_and_killed(tmp_path, 4, **settings)
    fedpriv.resume(folder / "noisy/0")
    assert_same(fedpriv.resume(folder), whole)


def test_a_finished_run_stays_as_it_is(tmp_path):
    fedpriv.run(**small(**EVERY_ROUND), out=tmp_path)
    before, progress = files_of(tmp_path), Stop()
    assert fedpriv.resume(tmp_path, progress=progress) == fedpriv.load(tmp_path)
    assert progress.notes == [f"{tmp_path} is finished, and stays as it is."]
    assert files_of(tmp_path) == before
    assert not {"checkpoint", ".lock"} & {path.name for path in tmp_path.iterdir()}


def test_an_unfinished_run_states_no_epsilon_and_hides_its_secrets(tmp_path):
    folder = stopped(tmp_path / "a run", 4, **small(**EVERY_ROUND, privacy=CENTRAL))
    command = re.escape(f"fedpriv resume '{folder}'")
    with pytest.raises(UserError, match=f"have spent their privacy.*{command}"):
        fedpriv.load(folder)
    with pytest.raises(UserError, match=f"never overwritten.*{command}"):
        fedpriv.run(**small(), out=folder)
    assert stat.S_IMODE((folder / "checkpoint").stat().st_mode) == 0o700


@pytest.mark.parametrize("inner", ["", "run/0"])
def test_two_cannot_work_on_one_folder(tmp_path, inner):
    folder = stopped(tmp_path, 2, **small(repeats=2))
    with held(folder / inner), pytest.raises(UserError, match="being written by another run"):
        fedpriv.resume(folder)
