import pytest

import fedpriv


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    arms = {
        "honest": {},
        "colluders": {"threat.colluders": 0.75},
        "planned": {"threat.colluders": 0.5, "tolerance.colluders": 0.5},
        "dead": {"threat.server": "dead_models"},
        "gone": {"threat.dropouts": 1.0},
    }
    settings = {"clients": 20, "rounds": 1, "model.hidden": [4], "server": "readout", "seed": 0}
    privacy = fedpriv.Distributed(epsilon=3)
    return fedpriv.run(arms=arms, privacy=privacy, **settings, out=tmp_path_factory.mktemp("trust") / "run")


def test_the_table_holds_the_real_epsilon_and_the_nominal_one_only_where_it_broke(broken):
    table = broken.table.set_index("arm")
    assert list(table.index[table.nominal_epsilon.notna()]) == list(table.index[table.epsilon > 3]) == ["colluders"]
    assert table.nominal_epsilon["colluders"] == table.epsilon["honest"]


def test_the_page_says_which_epsilon_holds(broken, read):
    page = read(broken.report)
    assert "It would have been 3." in page.note("The nominal ε does not hold.")
    (row,) = [row for row in page.rows("colluders") if "does not hold" in row]
    assert "75% collude with the server" in row
    assert "as few as 5 shares of noise, where 20 were counted on" in row
    assert not [row for arm in ("honest", "planned", "dead") for row in page.rows(arm) if "does not hold" in row]
    assert page.note("Dead models leave")
    assert page.note("The server's attack saw no update.")
    assert "secure sums were given up" in page.text


def test_a_run_in_good_faith_has_no_such_section(broken, read):
    assert "When trust is broken" not in read(broken.runs[0].folder / "report.html").text
