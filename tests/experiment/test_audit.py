import json
from dataclasses import dataclass
from unittest import mock

import numpy as np
import planted
import pytest
import torch
from federations import CELLS, Blobs, play, prepared, small

import fedpriv
from fedpriv.cli import main
from fedpriv.errors import UserError
from fedpriv.experiment.audit import procedure
from fedpriv.experiment.audit.procedure import Auditor
from fedpriv.rng import Key
from fedpriv.secagg import Graph

FEDERATION = {"data": Blobs(192, 16), "clients": 16, "rounds": 4}
WIDE = {"data": Blobs(320, 80), "clients": 80, "runs": 8}  # many canaries in a run, as it is the runs that take time
LAST_LAYER = slice(-21, None)


def private(placement, unit="user", **settings):
    return {"name": placement, "unit": unit, "epsilon": 4} | settings


def auditor(trials=16, **settings):
    setup = prepared(**FEDERATION | {"audit": "canaries", "audit.trials": trials} | settings)
    return Auditor.of(setup, setup.world.config.audit)


def audited(trials, runs=procedure._RUNS, **settings):
    made = auditor(trials, **settings)
    play(made.trials.setup)
    with mock.patch.object(procedure, "_RUNS", runs):
        return made.run()


def readings(coins, **settings):
    """Of one run with the first probe."""
    trials = auditor(**settings).trials
    seats = trials.seats(trials.probes(16, Key.from_seed(0))[0]).first(len(coins))
    return trials.play(seats, np.array(coins), Key.from_seed(1))


@pytest.mark.parametrize(
    ("bug", "trials", "settings"),
    [
        (planted.half_the_noise, 640, {"privacy": private("central"), "rounds": 1}),
        (planted.half_the_noise, 640, {"privacy": private("local", "instance"), "rounds": 1}),
        (planted.no_clipping, 160, {"privacy": private("local"), "rounds": 1}),
        (planted.no_clipping, 160, {"privacy": private("central", "instance"), "rounds": 1}),
        (planted.noise_reused_across_rounds, 240, {"privacy": private("central"), "rounds": 2}),
        (planted.noise_reused_across_rounds, 640, WIDE | {"privacy": private("local", "instance"), "rounds": 2}),
        (planted.weights_by_record_count, 80, {"privacy": private("central"), "partition": "dirichlet", "rounds": 1}),
        (planted.ledger_reset_each_round, 640, WIDE | {"privacy": private("central")}),
        (planted.turns_reset_each_round, 1000, WIDE | {"privacy": private("central", "instance", epsilon=8)}),
        (planted.norm_leaves_out_the_last_layer, 1000, {"privacy": private("central", "instance"), "rounds": 1}),
    ],
)
def test_a_planted_bug_is_rejected(monkeypatch, bug, trials, settings):
    bug(monkeypatch)
    assert audited(trials, **settings).rejected


@pytest.mark.parametrize(
    ("bug", "privacy", "adversary", "probe"),
    [
        (planted.no_pooled_noise, private("local"), "public", "spikes"),
        (planted.no_pooled_noise, private("local", "instance"), "public", "spikes"),
        (planted.noise_shared_by_all_clients, private("local"), "server", "paired spikes"),
        (planted.noise_shared_by_all_clients, private("local", "instance"), "server", "paired spikes"),
        (planted.scaled_noise(LAST_LAYER, 0), private("central"), "public", "quiet"),
        (planted.scaled_noise(LAST_LAYER, 1e-4), private("local", "instance"), "server", "quiet"),
        (planted.scaled_noise(slice(-2, None), 0), private("central", "instance"), "public", "quiet"),
    ],
)
def test_noise_that_is_missing_or_shared_in_one_place_is_found(monkeypatch, bug, privacy, adversary, probe):
    bug(monkeypatch)
    monkeypatch.setattr(procedure, "_UNWATCHED_EFFORT", 1)  # or the watched runs would take eight times as long
    trials = 800 if privacy["name"] == "central" else 100 if adversary == "public" else 240  # a sum has one quiet seat
    audit = audited(trials, privacy=privacy, rounds=1)
    assert (audit.rejected, audit.adversary, audit.probe) == (True, adversary, probe)
    assert not (audit.gaussian_is_bound and "paired" in probe)


@pytest.mark.parametrize(
    ("settings", "tested"),
    [
        ({"privacy": "local"}, [("server", 0.04), ("public", 0.01)]),
        ({"privacy": "local", "audit.adversary": "server"}, [("server", 0.05)]),
        ({"privacy": "distributed"}, [("server", 0.05)]),
    ],
)
def test_the_tests_of_one_audit_share_its_level(monkeypatch, settings, tested):
    found, test = [], Auditor._test

    def noted(self, key, level, tell):
        found.append((self.trials.adversary, pytest.approx(level)))
        return test(self, key, level, tell)

    monkeypatch.setattr(Auditor, "_test", noted)
    audited(16, rounds=1, **settings)
    assert found == tested


def test_trials_have_the_waves_and_graphs_of_the_real_run(monkeypatch):
    circles, draw = [], Graph.draw

    def noted(*arguments):
        circles.append((graph := draw(*arguments)).circle.tolist())
        return graph

    monkeypatch.setattr(Graph, "draw", noted)
    algorithm = {"name": "dssgd", "schedule": "asynchronous", "in_flight": 4}
    trials = auditor(privacy="distributed", secure_aggregation="protocol", algorithm=algorithm, rounds=1).trials
    play(trials.setup)
    seats = trials.seats(trials.probes(2, Key.from_seed(0))[0])
    trials.play(seats, np.ones(len(seats), int), Key.from_seed(1))
    assert circles[:4] == circles[-4:]
    assert len(circles) >= 8


@pytest.mark.parametrize(("placement", "unit"), CELLS)
def test_a_sound_cell_is_measured_and_not_rejected(placement, unit):
    audit = audited(640, privacy=private(placement, unit, epsilon=8), rounds=1, **WIDE)
    assert not audit.rejected
    assert 0.8 < audit.epsilon_lower < audit.epsilon_claimed <= 8
    assert audit.epsilon_gaussian > 3.5
    assert audit.gaussian_is_bound == (placement != "distributed")
    assert audit.adversary == ("public" if placement == "central" else "server")


@pytest.mark.parametrize(("placement", "unit"), CELLS)
def test_a_canary_moves_the_view_by_the_sensitivity_and_no_other_canary_does(placement, unit):
    privacy = {"name": placement, "unit": unit, "noise_multiplier": 0, "clip": 0.5}
    coins = np.array([1, 0, 0, 1, 1, 0])
    found = readings(coins, privacy=privacy, rounds=2)
    terms = (1 if placement == "local" else 16) * (1 if unit == "user" else 12)  # as declared, whatever the coins
    sides = 2 * coins - 1 if (placement, unit) == ("local", "user") else coins
    assert found.values * terms == pytest.approx(np.tile(0.5 * sides[:, None], 2), abs=0.02)


def test_the_public_is_not_told_a_secret_cohort():
    settings = {"privacy": {"name": "central", "noise_multiplier": 0}, "cohort": 4, "rounds": 20}
    found = readings([1] * 16, **settings)
    assert found.expected.all()
    assert (found.values > 0.2).mean() == pytest.approx(0.25, abs=0.08)
    found = readings([1] * 16, **settings, **{"audit.adversary": "server"})
    assert np.array_equal(found.expected, found.values > 0.9)


def test_the_trusted_server_sees_everything_and_no_claim_covers_it():
    audit = audited(160, privacy=private("central"), rounds=1, **{"audit.adversary": "server"})
    assert (audit.epsilon_claimed, audit.rejected) == (None, False)
    assert audit.right == audit.guesses


def test_sampling_makes_the_gaussian_figure_an_estimate():
    assert not audited(16, privacy=private("central"), cohort=8, rounds=1).gaussian_is_bound


def test_a_pure_epsilon_is_read_through_the_same_claim():
    audit = audited(48, algorithm="dssgd", privacy={"name": "sparse_vector", "epsilon": 2}, rounds=1)
    assert (audit.delta, audit.gaussian_is_bound, audit.rejected) == (0, False, False)
    assert audit.epsilon_claimed == pytest.approx(2)


@dataclass(frozen=True)
class Blur(fedpriv.Defense):
    """Clips to 1 and adds Gaussian noise."""

    std: float

    def transform(self, update, key, memory):
        return update / update.norm().clamp(min=1) + self.std * key.normal(len(update))


@pytest.mark.parametrize(("relation", "rejected"), [("zero-out", False), ("replace-one", True)])
def test_a_defense_keeps_its_authors_claim_only_for_the_neighbors_that_it_was_made_for(relation, rejected):
    claim = {"audit.claim": 0.6, "audit.delta": 0.25, "audit.relation": relation}  # at sensitivity 1, delta is 0.22
    audit = audited(560, defense=Blur(1.0), rounds=1, clients=8, **claim)
    assert (audit.rejected, audit.claimed_by, audit.epsilon_claimed) == (rejected, "user", 0.6)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"rounds": 0}, "rounds"),
        ({"audit.relation": "zero-out", "privacy": "local"}, "audit.relation"),
        ({"audit.delta": 1e-3}, "audit.delta"),
        ({"audit.trials": 3}, "audit.trials"),
        ({"audit.claim": -1}, "audit.claim"),
    ],
)
def test_a_mistake_is_refused_before_training(tmp_path, settings, key):
    with pytest.raises(UserError, match=f"^{key}:"):
        fedpriv.audit(**small(**settings), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_audit_leaves_the_run_as_it_is_and_repeats_from_its_seed(tmp_path):
    settings = small(privacy="central", rounds=1)
    plain = fedpriv.run(**settings, out=tmp_path / "plain")
    first, second = (fedpriv.audit(**settings, audit={"trials": 200}, out=tmp_path / name) for name in "ab")
    assert plain.summary.audit is None
    assert all(map(torch.equal, plain.runs[0].state_dict().values(), first.runs[0].state_dict().values()))
    assert first.summary.audit.points == second.summary.audit.points != ()
    assert first.table["audit.epsilon_lower"][0] == first.summary.audit.epsilon_lower
    assert "The audit is weak" in first.report.read_text()


@pytest.mark.parametrize(("claim", "status"), [(0.5, 3), (20, 0)])
def test_a_rejection_leads_the_report_and_sets_the_exit_status(tmp_path, capsys, claim, status):
    settings = ["data._target_=federations.Blobs", "model=linear", "clients=8", "rounds=1", "defense=top_k", "seed=0"]
    assert main(["audit", *settings, f"audit.claim={claim}", "audit.trials=80", f"out={tmp_path}"]) == status
    assert json.loads((tmp_path / "summary.json").read_text())["audit"]["epsilon_lower"] > 2
    header = (tmp_path / "report.html").read_text().partition("</header>")[0]
    printed = capsys.readouterr().out
    assert ("The audit rejects" in header) == ("THE AUDIT REJECTS" in printed) == (status == 3)
    assert ("the audit is weak" in printed) == (status == 0)  # there is no noise, so passing must not look like safety
