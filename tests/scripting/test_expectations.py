import math

import pytest
from federations import prepared, small

import fedpriv
from fedpriv import UserError
from fedpriv.cli import main
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.report import expectations
from fedpriv.results.expectations import BOUNDS, OF_ANY_RUN, check

ROW = {"arm": "a", "repeat": 0, "epsilon": 4.0, "against.server": None, "delta": None, "x.auc": 0.6, "x.odd": math.nan}


@pytest.mark.parametrize(
    ("key", "limit", "met"),
    [
        ("epsilon.at_most", 4, True),
        ("epsilon.below", 4, False),
        ("x.auc.above", 0.6, False),
        ("x.auc.at_least", 0.6, True),
        ("against.server.at_most", 1e300, False),
        ("against.server.above", 10, True),
    ],
)
def test_bounds(key, limit, met):
    assert [each.met for each in check({key: limit}, ROW)] == [met]


def test_an_attack_whose_guesses_are_broken_proves_no_safety():
    expected = {"x.auc.below": 0.9, "x.auc.above": 0.5, "epsilon.at_most": 4, "x.non_finite.at_most": 5}
    assert [each.met for each in check(expected, ROW | {"x.non_finite": 2})] == [False, True, True, True]
    assert all(each.met for each in check(expected, ROW | {"x.non_finite": 0}))


@pytest.mark.parametrize("metric", ["x.acu", "y.auc", "x.odd", "delta", "arm"])
def test_a_figure_that_is_missing_meets_no_bound(metric):
    assert not any(each.met for each in check({f"{metric}.{bound}": 0.5 for bound in BOUNDS}, ROW))


@pytest.mark.parametrize(
    ("expect", "message"),
    [
        ({"epsilon": 4}, "a metric and then a bound"),
        ({"epsilon.max": 4}, "a metric and then a bound"),
        ("epsilon < 4", "a metric and then a bound"),
        ({"epsilon.below": "four"}, "will not do"),
        ({"epsilon.below": math.inf}, "will not do"),
        ({"epsilom.below": 4}, "Did you mean epsilon"),
        ({"exact_recall.below": 0.1}, "Did you mean readout.exact_recall"),
        ({"imprint.exact_recall.below": 0.1}, "no figure imprint.exact_recall"),
        ({"r2.above": 0}, "no figure r2"),
        ({"audit.epsilon_lower.below": 1}, "no figure audit"),
    ],
)
def test_a_mistake_is_refused_before_round_one(expect, message):
    with pytest.raises(UserError, match=message):
        prepared(server="readout", expect=expect)


def test_an_arm_adds_changes_and_removes_expectations(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("""
expect: {epsilon: {at_most: 4}, x.tpr_at_0.1pct_fpr: {below: 0.7%}}
arms:
  same:
  more: {expect.accuracy.above: 0.5, expect.epsilon.at_most: 2}
  less: {expect.x: null}
  none: {expect: null}
""")
    assert [dict(config.expect) for config in read_scenario({"scenario": path}).arms.values()] == [
        {"epsilon.at_most": 4, "x.tpr_at_0.1pct_fpr.below": 0.007},
        {"epsilon.at_most": 2, "x.tpr_at_0.1pct_fpr.below": 0.007, "accuracy.above": 0.5},
        {"epsilon.at_most": 4},
        {},
    ]


@pytest.fixture(autouse=True)
def only_this_section(monkeypatch):
    monkeypatch.setattr("fedpriv.report.page.SECTIONS", (expectations.section,))


@pytest.mark.parametrize(
    ("settings", "status", "shown"),
    [
        ("privacy=local privacy.epsilon=4 expect.epsilon.at_most=4", 0, "Expectations met: all 1"),
        ("expect.epsilon.at_most=4", 3, "no guarantee"),
        ("server=readout expect.readout.exact_recal.below=2", 3, "did you mean readout.exact_recall?"),
        ("repeats=2 expect.accuracy.above=1", 3, "NOT MET in 2 of 2 repeats"),
    ],
)
def test_they_set_the_exit_status_and_show_in_both_places(tmp_path, capsys, settings, status, shown):
    common = ["data._target_=federations.Blobs", "clients=8", "rounds=1", "seed=0", f"out={tmp_path}"]
    assert main(["run", *common, *settings.split()]) == status
    page = (tmp_path / "report.html").read_text("utf-8")
    assert shown in capsys.readouterr().out and shown in page
    assert ("Expectations not met" in page.partition("</header>")[0]) == (status == 3)
    assert set(OF_ANY_RUN) <= fedpriv.load(tmp_path).runs[0].row().keys()


def test_an_attack_on_a_finished_run_has_its_own_expectations(tmp_path):
    assert fedpriv.run(**small(rounds=1, expect={"accuracy.above": 1}, record={"clients": 0}), out=tmp_path).unmet
    attack = ["attack", str(tmp_path), "server=readout"]
    assert (main(attack), main([*attack, "expect.readout.records.below=1"])) == (0, 3)
