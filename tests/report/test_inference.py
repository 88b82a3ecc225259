"""Each kind of inference attack is worded as what it is, on the page and on the command line."""

import numpy as np
import pytest
from pages import undrawn  # noqa: F401

import fedpriv
from fedpriv.cli.display import show
from fedpriv.report import detection
from fedpriv.report.arms import Arm
from fedpriv.report.membership import Membership
from fedpriv.results import Result
from fedpriv.scoring import attribute, membership
from fedpriv.scoring.ceiling import Ceiling

SERVER, OBSERVER = {"server": {"name": "membership"}}, {"observer": {"name": "lira"}}
BREACH = "An attack exceeded the DP ceiling"


@pytest.fixture
def drawn(monkeypatch):
    """What each ROC chart was asked to draw. Drawing is slow, and the real run at the end does it."""
    calls = []

    def chart(title, caption, x, y, series, guides):
        calls.append((series, {guide.label: guide for guide in guides}))
        return detection.Chart(title, caption, [], "<svg/>", (1, 1))

    monkeypatch.setattr(detection, "chart", chart)
    return calls


def coins(shift, targets=200, epsilon=None, truth="member", users=False, **more):
    """Target 2i is true, is row 1000 + 2i, and scores `shift` above target 2i + 1, which scores i."""
    index = np.arange(targets)
    member, score = index % 2 == 0, index // 2 + shift * (index % 2 == 0) * 1.0
    ceiling = epsilon and Ceiling(epsilon, 1e-5)
    scores = membership.summarize(member, score, score > np.median(score), ceiling)
    arrays = {truth: member, "score": score, "client": index // 50}
    if truth == "member":
        scores |= {"train_test_gap": 0.125, "randomized": 1.0}
        arrays["row"] = np.full(targets, -1) if users else 1000 + index
    else:
        scores |= {"trait_share": 0.5, "records_kept": 0.75}
    if ceiling:
        scores["ceiling_epsilon"] = epsilon
        arrays["ceiling_fpr"], arrays["ceiling_tpr"] = ceiling.curve()
    return scores | more, arrays


def column(members_right, others_right):
    """Of 200 members and 200 others, imputation gets the first 100 right."""
    place, member = np.arange(400) % 200, np.arange(400) < 200
    right = place < np.where(member, members_right, others_right)
    return attribute.summarize(member, np.ones(400, int), np.eye(2)[right * 1], np.eye(2)[(place < 100) * 1]), {}


def prototypes(beats=1.0, leaks=0.0):
    ends = {"": 0.8, "_low": 0.7, "_high": 0.9, "_baseline": 0.1}
    scores = {name + end: x for name in ("likeness", "recognized", "nearest_is_training") for end, x in ends.items()}
    pictures = {name: np.full((2, 4, 4), 0.5, np.float32) for name in ("prototype", "class_mean", "nearest_training")}
    scores |= {"classes": 2, "samples": 32, "beats_baseline": beats, "leaks_records": leaks}
    return scores, pictures | {"label": np.array([3, 7])}


def test_an_attack_that_saw_nothing_is_not_called_a_failure(run, report, drawn):
    blind = run("a", config=SERVER, attacks={"membership": ({"targets": 300, "observed": 0.0}, {})})
    top, scores = report(blind).rows("a")[:2]
    assert "not scored membership: it saw nothing" in top
    assert "not scored membership: it saw nothing" in scores
    assert not drawn


def test_membership_says_how_often_it_ascended(run, report, drawn):
    page = report(run("a", config=SERVER, attacks={"membership": coins(60, ascended=0.25)}))
    assert "it raised the targets' loss in 25% of its turns" in page.rows("a")[1]


def test_membership_stands_beside_chance_the_gap_and_the_ceiling(run, report, drawn):
    found = coins(60, targets=800, epsilon=3.0)
    page = report(run("a", "local", "instance", config=OBSERVER, attacks={"lira": found}))
    top, scores, *_ = page.rows("a")
    assert "leak lira: membership of records, by an observer of the released model AUC 0.639 (95%: " in top
    assert top.endswith("chance: 0.5, ceiling: 0.953")
    assert "800 records train-test gap: 12.5 points ceiling from ε = 3 " in scores
    assert "chance: 1.0% ceiling: 20.1%" in scores
    assert scores.endswith("too few targets it takes 3,688 non-members")
    assert "AUC of 0.639" in page.note("An observer of the released model learned about which records")

    (((curve,), guides),) = drawn
    assert (curve.x[0], curve.y[0], curve.x[-1], curve.y[-1]) == pytest.approx((1 / 400, 61 / 400, 1, 1))
    assert guides["chance"].x == guides["chance"].y
    assert guides["DP ceiling"].y == found[1]["ceiling_tpr"].tolist()


@pytest.mark.parametrize(
    ("privacy", "users", "reason"),
    [
        (("none",), False, "there is no DP"),
        (("central",), False, "central DP does not limit the server"),
        (("local", "instance"), True, "instance-level DP covers one record"),
        (("local", "user", None), False, "no ε is proven against this party"),
    ],
)
def test_a_missing_ceiling_is_explained(run, report, drawn, privacy, users, reason):
    page = report(run("a", *privacy, config=SERVER, attacks={"membership": coins(60, users=users)}))
    assert f"no ceiling: {reason}" in page.rows("a")[1]
    assert page.note(f"The server learned about which {'users' if users else 'records'} were trained on")
    assert list(drawn[0][1]) == ["chance"]


@pytest.mark.parametrize(("shift", "above"), [(28, False), (100, True)])
@pytest.mark.parametrize("truth", ["member", "has_property"])
def test_only_a_whole_interval_above_the_ceiling_raises_the_alarm(run, report, drawn, truth, shift, above):
    found = coins(shift, epsilon=1.0, truth=truth)
    assert found[0]["auc"] > found[0]["auc_ceiling"]
    page = report(*(run("a", "local", attacks={"x": each}) for each in (coins(0, epsilon=1.0, truth=truth), found)))
    assert (BREACH in page.source.partition("</header>")[0]) == above
    assert ("above the DP ceiling in 1 of 2 repeats" in page.rows("a")[0]) == above


@pytest.mark.parametrize(
    ("shifts", "may_be_luck"), [([9, 0, 0], True), ([9, 9, 9], False), ([20, 0, 0], False)], ids=str
)
def test_the_gist_doubts_a_win_that_one_of_many_tries_could_reach(run, report, drawn, shifts, may_be_luck):
    runs = [run("a", attacks={"x": coins(shift)}) for shift in shifts]
    page = report(*runs, *(run("b", attacks={"x": coins(0)}) for _ in range(3)))
    assert "leak in" in page.rows("a")[0]
    assert ("one of the 6 tries" in page.note("In short")) == may_be_luck
    assert ("it learned about" in page.note("In short")) != may_be_luck


def test_a_tpr_alone_can_break_the_ceiling(run, report, drawn):
    found = coins(60, targets=800, epsilon=1.0, randomized=0.0)
    assert found[0]["auc_high"] < found[0]["auc_ceiling"]
    assert "shift between training and held-out" in report(run("a", "local", attacks={"x": found})).note(BREACH)


def test_a_rate_that_only_some_repeats_resolve_says_so(run, report, drawn):
    page = report(*(run("a", attacks={"x": coins(60, targets)}) for targets in (200, 800)))
    assert "chance: 1.0% scored in 1 of 2 repeats too few targets" in page.rows("a")[1]


def test_the_most_exposed_are_members_in_order_of_score(run, report, drawn):
    page = report(run("a", config=SERVER, attacks={"membership": coins(30.5)}))
    (row,) = page.rows("a membership by the server")
    assert "32 of 100 records stand out (luck gives about 2.0)" in row
    assert "row 1198, at client 3: above 100 of 100 non-members row 1196, " in row
    assert row.endswith("2 of 4 clients client 3: 25 of 25 members client 2: 7 of 25 members")
    assert page.note("This page says which records or clients were trained on")


def test_the_top_table_has_the_best_attack_of_each_party(run, report, drawn):
    config = SERVER | {"observer": {"name": "membership", "attacks": ["weak", "strong"]}}
    page = report(run("a", config=config, attacks={"membership": coins(0), "weak": coins(0), "strong": coins(60)}))
    assert "leak strong (best of 2): membership of records, by an observer" in page.rows("a")[0]
    assert "membership, by the server: inconclusive, AUC 0.500" in page.rows("a")[0]
    assert not page.note("The server learned about")
    assert [[curve.label for curve in series] for series, _ in drawn] == [["membership"], ["weak", "strong"]]


def test_a_property_is_not_worded_as_membership(run, report, drawn):
    config = {"server": {"name": "property"}}
    page = report(run("a", "local", "instance", config=config, attacks={"property": coins(60, truth="has_property")}))
    assert "property inferred property: a property of clients, by the server" in page.rows("a")[0]
    assert page.note("Instance-level DP does not aim to stop property inference")
    assert "member" not in page.text.lower()


@pytest.mark.parametrize(
    ("right", "verdict", "population"),
    [((180, 100), "leak", False), ((180, 180), "beats imputation", True), ((100, 100), "inconclusive", False)],
)
def test_only_the_member_gap_is_a_leak_about_a_record(run, report, right, verdict, population):
    page = report(run("a", attacks={"attribute": column(*right)}))
    assert f"{verdict} attribute: a hidden column" in page.rows("a")[0]
    assert f"{right[0] / 2}% right (imputation: 50.0%) member gap {(right[0] - right[1]) / 2}" in page.rows("a")[0]
    assert bool(page.note("The model leaked a column")) == (verdict == "leak")
    assert bool(page.note("The model knows about the population")) == population


def test_prototypes_stand_beside_class_means_and_no_record_is_shown(run, report):
    page = report(run("a", attacks={"gan": ({"samples": 0}, {})}), run("a", attacks={"gan": prototypes()}))
    assert "class prototype in 1 of 2 repeats" in page.rows("a")[0]
    assert "no cohort drew the attacker in 1 of 2 repeats" in page.rows("a")[1]
    assert "not records, and DP does not aim to hide" in page.note("The attacker learned what a class looks like")
    assert (len(page.images("class mean")), len(page.images("prototype")), len(page.images())) == (2, 2, 4)
    assert "3 7 Under each pair" in page.text
    assert report(run("b", attacks={"gan": prototypes(leaks=1.0)})).note("Prototypes lean towards training records")


@pytest.mark.parametrize(
    ("found", "lead"),
    [
        (coins(0), "Membership inference"),
        (coins(0, truth="has_property"), "Property inference"),
        (column(100, 100), "Attribute inference"),
        (prototypes(beats=0.0), "Class inversion"),
    ],
)
def test_a_failed_attack_is_inconclusive(run, report, drawn, found, lead):
    page = report(run("a", attacks={"x": found}))
    assert "inconclusive x: " in page.rows("a")[0]
    assert "no proof of privacy" in page.note(f"{lead} was inconclusive")


def test_an_unknown_attack_shows_its_metrics_and_gets_no_verdict(run, report):
    config = {"client": {"_target_": "mine.Spy"}}
    page = report(*(run("a", config=config, attacks={"Spy": ({"auc": x, "updates": 3}, {})}) for x in (0.9, 0.25)))
    assert page.rows("a")[0].endswith("not judged Spy: auc 0.25 to 0.9, updates 3")
    assert page.rows("a Spy") == ["a Spy by a client auc 0.25 to 0.9 · updates 3"]


def test_the_command_line_has_a_line_for_each_attack(run, capsys):
    attacks = {"lira": coins(0, epsilon=1.0), "property": coins(60, truth="has_property"), "column": column(180, 100)}
    attacks |= {"drawn": prototypes(), "gan": ({"samples": 0}, {}), "mine": ({"hits": 2}, {})}
    only = run("a", "local", attack={"beats": True, "exact": 0.25}, attacks=attacks)
    show(Result(only.folder, (only,)))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for start in (
        "a readout leak 25.0% exact, likeness 30.0 dB (blind guess: 12.0 dB)",
        "lira inconclusive AUC 0.500 (95%: ",
        "property property inferred AUC 0.920 (95%: ",
        "column leak 90.0% right (imputation: 50.0%), member gap 40.0 points",
        "drawn class prototype likeness to the class 0.80 (by luck: 0.10)",
        "gan inconclusive no cohort drew the attacker",
        "mine not judged hits 2",
    ):
        assert any(line.startswith(start) for line in lines), start


@pytest.mark.usefixtures("undrawn")
def test_real_attacks_are_recognized_and_put_down_to_their_party(tmp_path, read):
    generator = np.random.default_rng(0)
    np.savez(tmp_path / "mine.npz", x=generator.normal(size=(600, 6)).astype("float32"), y=np.arange(600) % 2)
    arms = {
        "records": {
            "server": {"name": "membership", "targets": 40},
            "client": {"name": "passive_membership", "targets": 40},
            "observer": {"name": "membership", "attacks": ["loss_threshold"], "targets": 40},
        },
        "users": {"server": {"name": "membership", "unit": "user"}, "privacy": "local"},
        "trait": {"server": {"name": "property", "column": 0, "simulations": 8}},
    }
    data = {"name": "npz", "path": tmp_path / "mine.npz"}
    result = fedpriv.run(out=tmp_path / "out", data=data, clients=20, rounds=2, arms=arms, seed=0)
    later = fedpriv.attack(result.runs[2].folder, observer="loss_threshold")
    found = Membership.among(Arm(run.arm, (run,)) for run in (*result.runs, *later.runs))
    assert [(attack.name, attack.role, attack.unit) for attack in found] == [
        ("membership", "server", "record"),
        ("passive_membership", "client", "record"),
        ("loss_threshold", "observer", "record"),
        ("membership", "server", "user"),
        ("loss_threshold", "observer", "record"),
    ]
    page = read(result.report)
    assert "a property of clients, by the server" in page.rows("trait")[0]
    assert len(page.images("ROC")) == 5
    assert "DP ceiling" in page.text
    assert "Other attacks" not in page.text
    assert "a finished run: any shift" in read(later.report).text
