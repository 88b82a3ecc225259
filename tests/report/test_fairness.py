import numpy as np
import pytest
from pages import having, table, undrawn  # noqa: F401

from fedpriv import UserError
from fedpriv.cli.display import show
from fedpriv.results import Result
from fedpriv.scoring.breakdown import by_name

pytestmark = pytest.mark.usefixtures("undrawn")

UNEVEN = "Protection cost one group more than the rest."


def test_a_group_that_clearly_pays_more_is_named_and_a_tiny_one_is_not(run, report, capsys):
    plain = having(run("plain"), group=table({"<old>": (90, 100), "tiny": (2, 2), "young": (900, 1000)}))
    noisy = run("noisy", "central", accuracy=0.84)
    having(noisy, group=table({"<old>": (40, 100), "tiny": (0, 2), "young": (885, 1000)}))
    page = report(plain, noisy)
    assert "group <old>, on 100 test records, went from 90.0% in “plain” to 40.0% in “noisy”" in page.note(UNEVEN)
    assert "worsened by 6.0 points" in page.note(UNEVEN)
    assert page.rows("test records") == ["test records 100 2 1,000"]
    assert "noisy 40.0% 30 to 51% 0% 0 to 81% 88.5% 86 to 91%" in page.rows("noisy")
    assert '<span class="caution">40.0%' in page.source
    assert '<span class="plain">0%' in page.source
    show(Result(plain.folder, (plain, noisy)))
    assert UNEVEN in capsys.readouterr().out


def test_an_even_loss_is_no_finding(run, report):
    plain = having(run("plain"), group=table({"a": (900, 1000), "b": (900, 1000)}))
    noisy = having(run("noisy", "central", accuracy=0.5), group=table({"a": (490, 1000), "b": (510, 1000)}))
    assert report(plain, noisy).note(UNEVEN) is None


def test_what_another_partition_costs_is_not_put_down_to_protection(run, report):
    plain = run("plain", config={"partition": {"name": "iid"}})
    noisy = run("noisy", "central", config={"partition": {"name": "rare_class"}})
    having(plain, group=table({"a": (90, 100), "b": (90, 100)}))
    having(noisy, group=table({"a": (10, 100), "b": (90, 100)}))
    assert report(plain, noisy).note(UNEVEN) is None


def test_in_regression_the_group_whose_error_grew_is_named(run, report):
    def errors(a, b):
        return by_name(np.repeat([a, b], 200) ** 2, np.repeat(["a", "b"], 200), regression=True)

    plain = having(run("plain", accuracy=None, r2=0.9, rmse=1.0), group=errors(1.0, 1.0))
    noisy = having(run("noisy", "central", accuracy=None, r2=0.1, rmse=2.9), group=errors(1.0, 4.0))
    assert "RMSE of group b, on 200 test records, went from 1.00 in “plain” to 4.00" in report(plain, noisy).note(
        UNEVEN
    )


def test_of_many_classes_the_worst_are_shown(run, report):
    classes = table({label: (label, 100) for label in range(30)} | {30: (0, 1)})
    page = report(having(run("a"), **{"class": classes}))
    assert page.rows("Class") == ["Class 0 1 2 3 4 5 6 7 8 9"]
    assert "The 10 of 31 that fare worst" in page.text


def test_the_page_says_what_clients_were_scored_on_and_names_none_for_bad_luck(run, report):
    clients = table({0: (0, 1), 1: (20, 100), 2: (80, 100), 3: (90, 100), 4: (100, 100)})
    page = report(having(run("a"), "unseen users", client=clients))
    assert "a unseen users 5 users records each: 1 to 100 0% 80.0% 100% 20.0% 12 to 30% user 1, on 100" in page.text
    assert "other people than the clients" in page.text


def test_personal_models_are_counted_client_by_client(run, report):
    personal = table({0: (50, 100), 1: (50, 100)})
    for name, hits in {"local": (90, 20), "fine_tuned": (55, 60)}.items():
        own = table({client: (each, 100) for client, each in enumerate(hits)})
        personal |= {name: own["score"], f"{name}_low": own["low"], f"{name}_high": own["high"]}
    page = report(having(run("a"), "held back", personal=personal))
    assert "a 2 clients 50.0% 55.0% 57.5% 50.0% of clients clearly: 50.0% 100% of clients clearly: 0%" in page.rows("a")


def test_a_damaged_breakdown_is_refused(run):
    damaged = run("a")
    (damaged.folder / "breakdown.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(UserError, match=r"breakdown\.npz is damaged"):
        _ = damaged.breakdown
