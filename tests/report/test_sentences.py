"""The page says what the figures support, and no more."""

import pytest
from pages import undrawn  # noqa: F401

from fedpriv.report.words import percent

pytestmark = pytest.mark.usefixtures("undrawn")

CENTRAL = "Central DP does nothing against the server."


def test_each_arm_shows_its_placement_unit_and_epsilon_per_adversary(run, report):
    page = report(run("a"), run("b", "central", "instance", 2.0001), run("c", "local", "user", 1.99991))
    assert page.rows("a")[0] == "a no DP 90.0% no guarantee no guarantee no guarantee"
    assert page.rows("b")[0] == "b central DP, instance level 90.0% level with “a” no guarantee 2.01 2.01"
    assert page.rows("c")[0].endswith("local DP, user level 90.0% level with “a” 2 2 2")
    assert page.note("No guarantee against anyone").endswith("to: “a”")
    assert page.note("No guarantee against the server").endswith("to: “b”")
    assert page.note("A guarantee against the server too").endswith("to: “c”")
    assert page.note("Instance level protects a record, not a user").endswith("to: “b”")


@pytest.mark.parametrize(
    ("placement", "unit", "hidden", "trusted"),
    [
        ("local", "user", "one user's whole data is the real one or any other", "No other party"),
        ("central", "user", "one user's whole data is used or left out", "must follow the protocol"),
        ("central", "instance", "one record is used or left out", "must follow the protocol"),
        ("distributed", "user", "is real or all zeros", "not collude with the server"),
    ],
)
def test_a_guarantee_comes_with_its_terms(run, report, placement, unit, hidden, trusted):
    (row,) = report(run("a", placement, unit, 3.0)).rows(f"{placement} DP, {unit} level")
    assert "level 3 0.00001 " in row
    assert " 6 " in row  # the replace-one epsilon
    assert hidden in row
    assert trusted in row


@pytest.mark.parametrize(("epsilon", "weak"), [(8.0, False), (9.9999, True), (1e6, True)])
def test_a_large_epsilon_is_called_weak(run, report, epsilon, weak):
    page = report(run("a", "local", epsilon=epsilon))
    assert ("(weak)" in page.rows("a")[0]) == weak == bool(page.note("The guarantee is weak"))


def test_dp_without_noise_promises_nothing(run, report):
    page = report(run("a", "local", epsilon=None))
    assert page.note("No guarantee against anyone")
    assert not page.note("A guarantee against")


@pytest.mark.parametrize(("epsilons", "shown"), [((1.0, 3.0, 2.0), "3"), ((1.0, None, 2.0), "no guarantee")])
def test_repeats_show_the_worst_epsilon(run, report, epsilons, shown):
    page = report(*(run("a", "local", epsilon=epsilon) for epsilon in epsilons))
    assert page.rows("a")[0].endswith(f"{shown} {shown} {shown}")


@pytest.mark.parametrize(
    ("epsilons", "example", "times", "right"),
    [((1.0, 2.0, 50.0), 2, "7.39", "88.1"), ((50.0,), 1, "2.72", "73.2"), ((9.0,), 9, "8110", "99.988")],
)
def test_epsilon_is_explained_with_figures_that_are_rounded_up(run, report, epsilons, example, times, right):
    page = report(*(run(f"a{epsilon}", "local", epsilon=epsilon) for epsilon in epsilons))
    meaning = page.note(f"What ε = {example} means")
    assert f"at most {times} times as likely" in meaning
    assert f"more than {right}% of the time" in meaning
    assert "leaves out any tuning" in page.note("Epsilon covers one run")


def test_cost_and_spread(run, report):
    page = report(
        run("plain", accuracy=0.9),
        run("dear", "local", accuracy=0.5),
        run("dear", "local", accuracy=0.6),
        run("lucky", "central", accuracy=0.91),
    )
    assert "55.0% 2 repeats: 50.0% to 60.0% 35.0 points below “plain”" in page.rows("dear")[0]
    cost = page.note("What protection cost")
    assert "smallest cost: “lucky” reached 91.0%, 1.0 points above" in cost
    assert "largest: “dear” reached 55.0%" in cost


def test_cost_is_measured_against_the_most_similar_undefended_arm_on_the_same_data(run, report):
    big, other_data = {"model": {"name": "cnn"}}, {"data": {"_target_": "mine.Data"}}
    page = report(
        run("sparse", config=big | {"defense": {"name": "top_k"}}, accuracy=0.7),
        run("small", config={"model": {"name": "mlp"}}, accuracy=0.8),
        run("big", config=big, accuracy=0.95),
        run("private", "central", config=big),
        run("elsewhere", "central", config=big | other_data),
    )
    assert "model=cnn" in page.rows("private")[0]
    assert "5.0 points below “big”" in page.rows("private")[0]
    assert "25.0 points below “big”" in page.rows("sparse")[0]
    assert page.note("The cost in accuracy is not known").endswith("to: “elsewhere”")


def test_a_tie_is_inconclusive_and_no_proof(run, report):
    page = report(run("a", "local", attack={"beats": False}))
    assert "inconclusive" in page.rows("a")[0]
    assert "no proof of privacy" in page.note("The attack was inconclusive")
    assert page.note("These may be mere look-alikes")
    assert not page.note("The server learned")


def test_a_leak_stands_beside_its_interval_and_baseline(run, report):
    page = report(run("a", attack={"beats": True, "exact": 0.25}))
    assert page.rows("a")[0].endswith(
        "leak readout: 25.0% exact copies likeness 30.0 dB (95%: 24.0 to 36.0 dB) blind guess: 12.0 dB"
    )
    assert "25.0% of the attacked records exactly" in page.note("The server learned")
    assert "inconclusive" not in page.text
    assert "look-alikes" not in page.text


def test_one_leaking_repeat_is_not_averaged_away(run, report):
    page = report(run("a", attack={"beats": False, "low": 0.1}), run("a", attack={"beats": True}))
    assert "leak in 1 of 2 repeats" in page.rows("a")[0]
    assert "95%: 6.0 to 36.0 dB" in page.rows("a")[0]
    assert "in at least one repeat" in page.note("The server learned")
    assert page.note("These may be mere look-alikes")  # the pictures are of the first repeat


@pytest.mark.parametrize(
    ("placement", "beats", "exact", "said"),
    [("central", True, 0.9, True), ("central", True, 0.0, False), ("central", False, 0.9, False), ("none", 1, 1, 0)],
)
def test_central_dp_is_called_out_when_the_server_copies_records(run, report, placement, beats, exact, said):
    assert (CENTRAL in report(run("a", placement, attack={"beats": beats, "exact": exact})).text) == said


def test_an_attack_with_no_records_says_nothing(run, report):
    page = report(run("a", "local", attack={"beats": False, "records": 0}), run("b"))
    assert page.note("The attack had nothing to find").endswith("to: “a”")
    assert page.rows("b")[0].endswith("not attacked")
    assert not page.images("originals")
    assert "contains real training records" not in page.text


def test_budget_stops_events_and_empty_runs_are_told(run, report):
    page = report(
        run("stopped", "central", rounds=4, stopped_by_budget=True),
        run("odd", "distributed", events={"wrapped": 1200, "unheard_of": 2}),
        run("empty", rounds=0, round_seconds=None),
    )
    assert "after 4 of 10 rounds" in page.note("The privacy budget stopped training")
    assert page.note("The privacy budget stopped training").endswith("to: “stopped”")
    assert "2 unheard_of. 1,200 coordinates" in page.note("During training")
    assert page.note("No round was played").endswith("to: “empty”")


def test_rounding_never_makes_a_share_none_or_all():
    assert [percent(share) for share in (0, 1e-4, 0.5, 0.9999, 1)] == [
        "0%",
        "under 0.1%",
        "50.0%",
        "over 99.9%",
        "100%",
    ]
