"""The page as a file: what it holds, what it leaves out, and its figures."""

import re
import warnings
from io import BytesIO
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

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


def test_users_text_stays_text(run, report):
    text = '<b class="x">R&D</b> $\\frac$ {{ 7 * 7 }} 病院'
    config = {"about": {"title": f"T{text}", "question": f"Q{text}", "note": f"N{text}"}, "model": {"name": text}}
    with warnings.catch_warnings(action="error", category=UserWarning):  # such as a glyph that a font lacks
        page = report(
            run(text, attack={"beats": True}, config=config, curve=CURVE, events={text: 1}),
            run("b", "local", attack={"beats": False}, curve=CURVE, accuracy=0.5),
        )
    assert "b" not in {tag for tag, _ in page.tags}
    for start in ("T", "Q", "N", "model=", "● "):
        assert start + text in page.text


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


@pytest.mark.parametrize(("shape", "mode"), [((8, 8), "L"), ((8, 6, 3), "RGB"), ((8, 8, 2), "L")])
def test_the_first_dozen_pictures_are_shown_and_not_the_best(run, report, shape, mode):
    page = report(run("a", attack={"beats": True, "shape": shape}))
    for alt, first in (("original", 0), ("reconstruction", 100)):
        images = [Image.open(BytesIO(content)) for content in page.images(alt)]
        assert [np.unique(image).item() for image in images] == list(range(first, first + 12))
        assert {(image.mode, image.height, image.width) for image in images} == {(mode, *shape[:2])}
    assert "The first 12 of 20 records" in page.text
    assert page.note("This page contains real training records")


def test_a_table_shows_rows_and_each_columns_accuracy_over_all_records(run, report):
    page = report(run("a", attack={"beats": True, "shape": (6,), "records": 5}))
    assert page.rows("Right,") == ["Right, in all records 0% 20.0% 40.0% 60.0% 80.0% 100%"]
    assert page.rows("Record")[0] == "Record 1 0 0 0 0 0 0"
    assert len(page.rows("Record")) == len(page.rows("its guess")) == 3
    assert page.note("This page contains real training records")


def test_charts_that_would_show_nothing_are_left_out(run, report):
    page = report(
        run("a", "local", epsilon=3.9999, attack={"beats": True}, curve=(None, 0.9)),
        run("b", "central", epsilon=3.98, attack={"beats": True}),
    )
    assert charts(page) == []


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
