"""The top of the page: its gist, what to choose, and what no skill would score."""

from dataclasses import replace

import pytest
from pages import having, table, undrawn  # noqa: F401

from fedpriv.report import tradeoffs
from fedpriv.results import Run
from fedpriv.results.folder import Folder
from fedpriv.results.summary import Federation

pytestmark = pytest.mark.usefixtures("undrawn")

LARGE = {"federation": Federation(10, 5, 100, 10_000, 640, False, "loop")}  # its luck is about a point
SERVER, CLIENTS, NOBODY = (f"If you trust {whom}" for whom in ("the server", "the other clients", "nobody"))


def classed(run, **classes):
    return having(run, **{"class": table(classes)})


def test_the_gist_names_what_is_proven_and_what_leaked(run, report):
    page = report(
        run("plain", attack={"beats": True}),
        run("central", "central", attack={"beats": True}, accuracy=0.8),
        run("local", "local", epsilon=20.0, attack={"beats": False}, accuracy=0.5),
    )
    assert page.note("In short") == (
        "In short. A limit (ε = 2 to 20, weak at its upper end) is proven on what other clients and the public can "
        "learn in “central” and “local”, and on what the server can in “local”. When the server attacked, it learned "
        "about training records in “plain” and “central”. Accuracy was 90.0% without protection, and 50.0% to 80.0% "
        "with protection."
    )
    topics = [page.text.index(each) for each in ("Who can learn what No", "What is proven", "What was measured")]
    assert topics == sorted(topics)
    assert "what a client or an observer" in page.note("Not every party attacked")


def test_the_gist_takes_a_failed_attack_for_no_proof(run, report):
    gist = report(run("a", attack={"beats": False})).note("In short")
    assert "No limit is proven on what anyone can learn. No attack clearly succeeded, which is no proof" in gist


def test_each_kind_of_trust_gets_its_best_arm(run, report):
    arms = {"central": 0.8, "distributed": 0.85, "local": 0.4}
    runs = [run(name, name, accuracy=accuracy, **LARGE) for name, accuracy in arms.items()]
    page = report(run("plain", **LARGE), *runs, run("rows", "local", "instance", accuracy=0.6, **LARGE))
    rows = "2 rows 60.0%, 30.0 points below “plain”"
    assert page.rows(SERVER)[0].endswith(
        f"{rows} central 80.0%, 10.0 points below “plain” 40.0 points ahead of “local”, in a single run"
    )
    assert f"{rows} distributed 85.0%" in page.rows(CLIENTS)[0]
    assert page.rows(NOBODY)[0].endswith(f"{rows} local 40.0%, 50.0 points below “plain”")
    assert "tuning may change it" in page.text


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ((0.805,), (0.8,), "too close to call: “b” (80.0%)"),
        ((0.7, 0.9), (0.6, 0.75), "too close to call: “b” (67.5%)"),
        ((0.8, 0.9), (0.6, 0.7), "20.0 points ahead of “b”, and ahead in every repeat"),
    ],
)
def test_a_lead_is_called_only_beyond_spread_and_luck(run, report, first, second, said):
    runs = [run("a", "local", accuracy=each, config={"algorithm": {"lr": 1}}, **LARGE) for each in first]
    page = report(*runs, *(run("b", "local", accuracy=x, config={"algorithm": {"lr": 2}}, **LARGE) for x in second))
    assert page.rows(NOBODY)[0].endswith(said)
    assert "tuning may change it" not in page.text


def test_a_weaker_epsilon_is_offered_only_if_it_buys_accuracy(run, report):
    arms = {"a": (1.0, 0.6), "b": (0.99, 0.5), "c": (4.0, 0.55), "d": (8.0, 0.7)}
    page = report(*(run(name, "local", epsilon=epsilon, accuracy=x) for name, (epsilon, x) in arms.items()))
    assert [row.removeprefix(NOBODY).removeprefix(" ε holds against everyone")[:4] for row in page.rows(NOBODY)] == [
        " 1 a",
        " 8 d",
    ]


@pytest.mark.parametrize("flaw", [{"epsilon": 10.0}, {"vouched_by": "Mine"}, {"nominal_epsilon": 1.0}])
def test_a_doubtful_epsilon_is_never_recommended(run, report, flaw):
    best = run("best", "local", accuracy=0.99)
    Folder(best.folder).finish(replace(best.summary, privacy=replace(best.summary.privacy, **flaw)))
    page = report(Run(best.folder, "best"), run("a", "local"), run("b", "local", accuracy=0.5))
    assert "best" not in " ".join(page.rows(NOBODY))
    assert "does not count" in page.text
    assert ("in “best” is in doubt" in page.note("In short")) == ("vouched_by" in flaw)


def test_arms_on_other_data_are_no_rivals(run, report):
    assert not report(run("a", "local"), run("b", "local", config={"data": {"name": "npz"}})).rows(NOBODY)


def test_accuracy_that_comes_from_the_commonest_class_is_called_out(run, report):
    plain = classed(run("plain", accuracy=0.9, **LARGE), no=(8400, 9000), yes=(600, 1000))
    noisy = [
        classed(run(each, each, accuracy=0.9, **LARGE), no=(9000, 9000), yes=(0, 1000)) for each in ("local", "central")
    ]
    page = report(plain, *noisy)
    assert page.rows("(no skill)") == ["(no skill) always the commonest class 50.0% plain accuracy: 90.0%"]
    assert "76.7% plain accuracy: 90.0% class “yes”: 60.0% no guarantee" in page.rows("plain")[0]
    assert (
        "26.7 points below “plain” plain accuracy: 90.0% class “yes”: 0% not clearly above no skill"
        in page.rows("local")[0]
    )
    assert page.note("No better than a model with no skill").endswith("to: “local”, “central”")
    assert "0% of that class's 1,000 test records" in page.note("The model hardly ever finds class “yes”")
    assert "found 0% of class “yes” instead of 60.0%" in page.note("What protection cost")
    assert "none is of shown use" in page.rows(SERVER)[0]


def test_with_a_rare_class_the_choice_goes_by_balanced_accuracy(run, report):
    lazy = classed(run("lazy", "local", accuracy=0.91, **LARGE), **{"0": (9000, 9000), "1": (100, 1000)})
    keen = classed(run("keen", "local", accuracy=0.8, **LARGE), **{"0": (7200, 9000), "1": (800, 1000)})
    page = report(lazy, keen)
    assert page.rows(NOBODY)[0].endswith("keen 80.0% 25.0 points ahead of “lazy”, in a single run")
    assert "Balanced accuracy was 55.0% to 80.0%; a model with no skill gets 50.0%" in page.note("In short")
    assert not page.note("No better than")


def test_a_model_that_was_trained_for_balance_is_judged_by_it(run, report):
    evened = run("a", accuracy=0.6, config={"data": {"balance_classes": True}}, **LARGE)
    page = report(classed(evened, no=(3000, 7000), yes=(3000, 3000)))
    assert page.rows("a")[0].startswith("a no DP 71.4% plain accuracy: 60.0% class “yes”: 100% no guarantee")


def test_a_leak_of_exact_copies_is_not_hidden_by_a_poor_mean(run, report, monkeypatch):
    first = run("other", attack={"beats": True, "exact": 0.2})
    poor = first.summary.attacks["readout"] | {"psnr": 9.0}, first.attack("readout")
    drawn, chart = [], tradeoffs.chart
    monkeypatch.setattr(tradeoffs, "chart", lambda *given, **more: drawn.append(given) or chart(*given, **more))
    page = report(run("a", attacks={"readout": poor}), run("b", "local", attack={"beats": False}))
    assert page.rows("a")[0].endswith("leak readout: 20.0% exact copies blind guess: 0%")
    ((*_, axis, series),) = drawn
    assert (axis.label, [each.y for each in series]) == ("exact copies above a blind guess", [[0.2], [0]])


def test_a_defense_is_set_beside_its_control(run, report):
    config = {"defense": {"_target_": "mine.Blur"}}
    page = report(
        run("plain", attack={"beats": True, "exact": 1.0}), run("ours", attack={"beats": False}, config=config)
    )
    assert page.rows("ours")[0].startswith("ours Blur, no DP ")
    note = page.note("What the defense in “ours” changed")
    assert "got 100% exact" in note
    assert "With it: 0% exact, likeness 30.0 dB (blind guess: 12.0 dB): inconclusive. It has no guarantee" in note


def test_the_best_of_several_thefts_is_the_one_that_gained_most(run, report):
    first = run("other", attack={"beats": True})
    scores, arrays = first.summary.attacks["readout"], first.attack("readout")
    attacks = {"weak": (scores, arrays), "strong": (scores | {"psnr": 33.0}, arrays)}
    config = {"parties": {name: {"server": {"name": "imprint"}} for name in attacks}}
    assert "leak strong/imprint (best of 2)" in report(run("a", attacks=attacks, config=config)).rows("a")[0]
