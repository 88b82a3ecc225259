"""One page with every kind of block and a hostile user's text: in a browser, and in the files beside it."""

import csv
import os
import shutil
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from pages import amended, having, table
from playwright.sync_api import sync_playwright

from fedpriv.results.audit import Audit, Point

TEXT = '=1+1 $\\x$ <img src="x" onerror="document.title=1"> {{ 7 * 7 }} 病院'
LONG = "a_setting_with_many_parts.and_more_of_them"
FLAGS = "gpu", "quic", "background-networking", "component-update", "sync"

# The lines that each word of the first column takes up, where it has no place to break.
MOST_LINES = """() => Math.max(...[...document.querySelectorAll('tbody th :is(span, small)')]
    .flatMap(part => [...part.childNodes]).filter(node => node.data)
    .flatMap(node => [...node.data.matchAll(/[a-z]+/g)].map(word => {
        const range = new Range();
        range.setStart(node, word.index);
        range.setEnd(node, word.index + word[0].length);
        return range.getClientRects().length;
    })))"""


@pytest.fixture
def folder(run, report):
    audit = Audit(
        **{"epsilon_claimed": 1.0, "epsilon_lower": 0.5, "epsilon_gaussian": 0.8, "gaussian_is_bound": True},
        **{"rejected": False, "delta": 1e-5, "claimed_by": "accountant", "adversary": "server", "unit": "user"},
        **{"relation": "replace-one", "probe": "spikes", "reach": 1.0, "runs": 9, "trials": 99, "guesses": 9},
        **{"right": 8, "points": (Point(0.1, 0.2, 0.3),), "seconds": 1.0},
    )
    config = {"about": dict.fromkeys(("title", "question", "note", "remark"), TEXT), LONG: 1}
    shared = {"curve": (0.2, 0.9), "accuracy": None, "rmse": 1.0}
    first = run(TEXT, attack={"beats": True}, config=config, events={TEXT: 1}, notes=[TEXT], r2=0.5, **shared)
    second = run("../b\x00", "local", attack={"beats": False}, config={LONG: 2}, audit=audit, r2=-0.25, **shared)
    third = run("c", "central", attack={"beats": True, "shape": (1,)}, curve=(0.2, 0.9))
    meanings = {"column": TEXT, "category": "", "center": -5.0, "spread": 1.0}
    amended(third, **{f"feature_{key}": np.array([value]) for key, value in meanings.items()})
    having(third, group=table({TEXT: (5, 10), "b": (9, 10)}))
    with warnings.catch_warnings(action="error", category=UserWarning):  # such as a glyph that a font lacks
        report(first, second, third)
    return first.folder


@pytest.fixture
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome", "chrome")))
    if not (path := next(found, None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("It takes Chromium or Chrome on the PATH.")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=[f"--disable-{flag}" for flag in FLAGS])


def test_in_a_browser_it_fits_draws_everything_fetches_nothing_and_runs_nothing(folder, browser):
    # Without the page's own policy, which would cover up a lapse.
    page, requests = browser.new_page(bypass_csp=True), []
    page.set_default_timeout(120_000)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (folder / "report.html").as_uri())
    for width in (1280, 900, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(MOST_LINES) == 1
        assert page.evaluate("[...document.images].every(each => each.naturalWidth > 0 && each.width > 20)")
    assert page.locator(".chart img").count() == 6
    assert page.locator(".pictures img").count() == 30
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.title() == f"{TEXT} · fedpriv"
    assert page.inner_text("h1") == page.inner_text("tbody th span") == TEXT


def test_each_figure_and_table_is_saved_and_text_stays_text(folder):
    figures = {path.stem: ElementTree.parse(path).getroot() for path in (folder / "figures").iterdir()}
    assert set(figures) == {
        *("r2-against-epsilon", "attack-success-against-r2", "claimed-beside-audited-epsilon"),
        *("b-guesses-at-the-coins", "what-the-server-recovered", "accuracy-by-group", "accuracy-by-round"),
    }
    for name in ("r2-against-epsilon", "attack-success-against-r2", "what-the-server-recovered", "accuracy-by-group"):
        assert "=1+1 $\\x$ <img src=" in " ".join(figures[name].itertext())
        assert not [each for each in figures[name].iter() if each.tag.endswith(("img", "script"))]

    tables = {}
    for path in (folder / "tables").iterdir():
        with path.open(encoding="utf-8-sig", newline="") as file:
            tables[path.stem] = list(csv.DictReader(file))
    assert len(tables) == (folder / "report.html").read_text("utf-8").count("<table")
    cells = [cell for rows in tables.values() for row in rows for pair in row.items() for cell in pair]
    assert not [cell for cell in cells if cell.startswith("=")]
    first, second, *_ = tables["the-answer"]
    assert (first["Arm"], second["R² or Accuracy"], second["ε against the server"]) == (f"'{TEXT}", "-0.250", "2")
    assert tables["what-the-server-recovered-of-other-records"][0] == {"Column": "Record 1", f"'{TEXT}": "-5"}
