"""The page as a file: what it holds, what it leaves out, and its figures."""

import re
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from pages import undrawn  # noqa: F401

import fedpriv
from fedpriv.report import write_report
from fedpriv.results import load

CURVE = (0.2, 0.5, 0.9)


@pytest.fixture
def full(run):
    """Runs that call for every kind of figure."""
    return (
        run("a", attack={"beats": True}, curve=CURVE),
        run("b", "local", epsilon=1.0, attack={"beats": False}, curve=CURVE, accuracy=0.4),
        run("c", "local", epsilon=8.0, curve=CURVE, accuracy=0.6),
    )


def charts(page):
    return [attrs["alt"] for tag, attrs in page.tags if attrs.get("src", "").startswith("data:image/svg")]


def test_the_page_needs_nothing_outside_it(full, report):
    page = report(*full)
    assert charts(page) == ["Accuracy against epsilon", "Attack success against accuracy", "Accuracy by round"]
    assert not {tag for tag, _ in page.tags} & {"script", "link", "iframe", "object", "a"}
    assert all(attrs["src"].startswith("data:image/") for _, attrs in page.tags if "src" in attrs)
    assert not any("id" in attrs for _, attrs in page.tags)
    assert not re.search(r"url\(|@import|https?://", page.source)
    for chart in page.images("A"):
        ElementTree.fromstring(chart)
        assert not re.search(rb'href="[^#]|url\([^#]', chart)


def test_the_page_is_the_same_whatever_the_callers_plot_settings(full, report):
    first = report(*full).source
    with matplotlib.rc_context({"font.size": 30, "axes.facecolor": "black", "text.usetex": True}):
        before = matplotlib.rcParams.copy()
        assert report(*full).source == first
        assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.mark.usefixtures("undrawn")
def test_a_real_scenario_shows_no_seed_and_no_absolute_path(tmp_path, read):
    generator = np.random.default_rng(0)
    np.savez(tmp_path / "mine.npz", x=generator.normal(size=(100, 6)).astype("float32"), y=np.arange(100) % 2)
    result = fedpriv.run(
        out=tmp_path / "out",
        data={"name": "npz", "path": tmp_path / "mine.npz"},
        clients=20,
        rounds=2,
        server="readout",
        arms={"plain": {}, "noisy": {"privacy": "local", "federation_seed": 987654321987}},
        seed=123456789123,
    )
    seeds = {123456789123} | {run.config[key] for run in result.runs for key in ("seed", "federation_seed")}
    for folder in (result.folder, *(run.folder for run in result.runs)):
        page = read(folder / "report.html")
        assert "data.path=…/mine.npz" in page.text
        assert "contains real training records" in page.text
        assert not any(secret in page.source for secret in (str(tmp_path), "seed=", *map(str, seeds)))

    written = result.report.read_bytes()
    result.report.unlink()
    write_report(load(result.folder))
    assert result.report.read_bytes() == written


def test_an_epsilon_that_hardly_varies_is_no_axis(run, report):
    page = report(run("a", "local", epsilon=3.9999, curve=(None, 0.9)), run("b", "central", epsilon=3.98), run("c"))
    assert charts(page) == ["Accuracy against epsilon"]
    (chart,) = page.images("Accuracy")
    for label in ("a: ε = 4<", "b: ε = 3.98, none against the server<", "c: no guarantee<"):
        assert label in chart.decode()


@pytest.mark.usefixtures("undrawn")
def test_a_line_joins_only_arms_that_differ_in_epsilon_and_tuning(run, report):
    arms = [("mlp", 1.0, 0.1), ("mlp", 4.0, 0.2), ("cnn", 2.0, 0.3)]
    configs = [(epsilon, {"model": {"name": model}, "algorithm": {"lr": lr}}) for model, epsilon, lr in arms]
    page = report(*(run(f"a{epsilon}", "local", epsilon=epsilon, config=config) for epsilon, config in configs))
    assert "● local DP, user level, model=mlp ■ local DP, user level, model=cnn Higher" in page.text


def test_matplotlib_is_imported_only_to_draw():
    sources = Path(fedpriv.__file__).parent.rglob("*.py")
    assert not [path for path in sources if re.search(r"^(from|import) matplotlib", path.read_text("utf-8"), re.M)]


@pytest.mark.usefixtures("undrawn")
def test_many_arms_are_split_over_panels_and_none_is_lost(run, report):
    page = report(*(run(f"arm{size}", config={"algorithm": {"batch_size": size}}, curve=CURVE) for size in range(30)))
    assert charts(page) == ["Accuracy by round"] * 4
    for size in range(30):
        assert f"algorithm.batch_size={size} " in page.rows(f"arm{size}")[0]
        assert re.search(rf"[●■▲◆▼] arm{size} ", page.text)


def test_the_notes_on_data_and_model_are_shown_without_their_folders(run, report):
    page = report(run("a", data_notes=["/home/me/my files/visits.csv: 200 rows."], notes=["Batch norm is frozen."]))
    assert "…/visits.csv: 200 rows." in page.source
    assert "Batch norm is frozen." in page.source
    assert "my files" not in page.source
