"""Originals beside reconstructions, and a page that leaves out whatever points at a record."""

from io import BytesIO

import numpy as np
import pytest
from pages import amended, having, table, undrawn  # noqa: F401
from PIL import Image

import fedpriv
from fedpriv.report import write_report
from fedpriv.results import Result
from fedpriv.results.folder import Folder

pytestmark = pytest.mark.usefixtures("undrawn")

LEFT_OUT = "This page leaves out training records, but the run folders still hold them."


def shades(page, alt):
    return [np.unique(Image.open(BytesIO(content))).item() for content in page.images(alt)]


@pytest.mark.parametrize(("shape", "mode"), [((8, 8), "L"), ((8, 6, 3), "RGB"), ((8, 8, 2), "L")])
def test_the_first_pictures_are_shown_and_not_the_best(run, report, shape, mode):
    page = report(run("a", attack={"beats": True, "shape": shape}))
    assert shades(page, "originals") == list(range(10))
    assert shades(page, "a ") == list(range(100, 110))
    images = [Image.open(BytesIO(content)) for content in page.images()]
    assert {(image.mode, image.height, image.width) for image in images} == {(mode, *shape[:2])}
    assert "the first 10 attacked records; scores are over all (20)" in page.text
    assert "0% exact, 30.0 dB blind guess: 12.0 dB" in page.text  # an older folder holds no blind pictures
    assert "show_records=false" in page.note("This page contains real training records")


def test_arms_share_their_originals_and_each_stands_above_its_own_blind_guess(run, report):
    def attacked(arm, blind, **arrays):
        return amended(run(arm, attack={"beats": False}), blind=np.full((20, 8, 8), blind / 255), **arrays)

    others = np.full((20, 8, 8), 50 / 255, np.float32)
    page = report(attacked("a", 7), attacked("b", 9), attacked("c", 7), attacked("d", 7, original=others))
    rows = [attrs["alt"] for tag, attrs in page.tags if attrs.get("alt", "").endswith(" 1")]
    first, second = "originals, a, c, blind guess, b, blind guess", "originals, d, blind guess"
    assert ", ".join(alt.removesuffix(" 1") for alt in rows) == f"{first}, {second}"
    assert shades(page, "blind guess")[::10] == [7, 9, 7]
    assert shades(page, "originals")[::10] == [0, 50]


def test_a_table_shows_rows_and_each_columns_accuracy_over_all_records(run, report):
    page = report(run("a", attack={"beats": True, "shape": (6,), "records": 5}))
    assert page.rows("Right,") == ["Right, a 0% 20.0% 40.0% 60.0% 80.0% 100%"]
    assert page.rows("Record")[0] == "Record 1 0 0 0 0 0 0"
    assert len(page.rows("Record")) == len(page.rows("↳ guess,")) == 3
    assert page.note("This page contains real training records")


def test_stolen_rows_read_as_they_do_in_the_users_table(tmp_path, read):
    lines = [f"{20 + n % 50},{-n % 7 * 1.5},{('Oslo', 'Lima', 'Pune')[n % 3]},{n % 2}" for n in range(200)]
    (tmp_path / "visits.csv").write_text("\n".join(["age,dose,city,ill", *lines]))
    data = {"name": "csv", "path": tmp_path / "visits.csv", "label": "ill"}
    result = fedpriv.run(data=data, clients=40, rounds=1, server="readout", seed=0, out=tmp_path / "out")
    page = read(result.report)
    assert page.rows("Column") == ["Column age dose city"]
    real = {tuple(line.replace(".0,", ",").split(",")[:3]) for line in lines}
    assert len(page.rows("Record")) == len(page.rows("↳ blind guess")) == 3
    assert {tuple(row.split()[2:]) for row in page.rows("Record")} <= real

    shared = read(fedpriv.compare(result.folder, out=tmp_path / "shared", show_records=False).report)
    assert shared.note(LEFT_OUT)
    assert not shared.rows("Record")


def test_without_records_no_file_depends_on_what_points_at_one(run, tmp_path, read):
    ends = {"": 0.8, "_low": 0.7, "_high": 0.9, "_baseline": 0.5}

    def scores(*metrics, **more):
        return {name + end: x for name in metrics for end, x in ends.items()} | {"beats_baseline": 1} | more

    def files(secret, show_records):
        """Of a page on runs in which all that points at a record is `secret`."""
        means = dict.fromkeys(("prototype", "class_mean"), np.full((1, 4, 4), secret / 9)) | {"label": np.array([3])}
        coins = {"member": np.arange(40) % 2 == 0, "score": np.arange(40.0)}
        coins |= {"row": np.arange(40) + secret, "client": np.full(40, secret)}
        attacks = {
            "drawn": (scores("likeness", "recognized", classes=1, samples=9, leaks_records=0), means),
            "lira": (scores("auc", "accuracy", "advantage", targets=40, train_test_gap=0, randomized=1), coins),
        }
        images = run("a", attack={"beats": True}, attacks=attacks, data_notes=[f"One row holds {secret}."])
        having(images, "own test records", client=table({secret: (1, 50), 99: (40, 50)}))
        rows = run("b", attack={"beats": True, "shape": (6,)})
        for each, shape in ((images, (20, 8, 8)), (rows, (20, 6))):
            amended(each, **dict.fromkeys(("original", "recovered", "blind"), np.full(shape, secret / 9, np.float32)))
        write_report(Result(out, (images, rows)), show_records)
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    out = Folder.create(tmp_path / "out", {"about": {}}).path
    one, two = files(1, True), files(2, True)
    assert {path.stem for path in one if one[path] != two[path]} == {
        *("report", "what-the-server-recovered", "what-the-server-recovered-of-other-records", "by-client"),
        *("the-most-exposed-records-and-clients", "prototypes-from-a-by-drawn", "as-it-ran"),
    }
    assert files(1, False) == files(2, False)
    assert not any(b"image/png" in content for content in files(1, False).values())  # nor is an earlier one left
    page = read(out / "report.html")
    assert page.note(LEFT_OUT)
    assert "This page contains" not in page.text
    assert "leak" in page.rows("a")[0]


def test_one_arm_that_hides_its_records_hides_those_of_the_page(run, report):
    page = report(run("a", attack={"beats": True}), run("b", config={"show_records": False}))
    assert page.note(LEFT_OUT)
    assert not page.images()
    assert "show_records" not in page.text
