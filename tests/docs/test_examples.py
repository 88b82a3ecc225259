"""The manual's examples run as they are written, and show what their pages say."""

import numpy as np
import pytest
from manual import PAGES, blocks_of, run_examples, summaries_in
from PIL import Image

from fedpriv.data import Cifar10

TESTED_APART = {"data.md", "flower.md", "scripting.md"}
WITH_EXAMPLES = [page for page in PAGES if any(each.is_run or each.language == "python" for each in blocks_of(page))]


@pytest.mark.parametrize("page", sorted(set(WITH_EXAMPLES) - TESTED_APART))
def test_the_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)


def test_each_kind_of_data_is_read(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(60):
        (folder := tmp_path / "pets" / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    speeches = (f"Guest {number % 20}:\nI come for the {number}th time,\nand I am glad.\n\n" for number in range(60))
    (tmp_path / "play.txt").write_text("".join(speeches))
    (cifar := tmp_path / "cifar-10-batches-bin").mkdir()
    for name in Cifar10.batches:
        rng.integers(10, size=(4, 3073), dtype=np.uint8).tofile(cifar / f"{name}.bin")

    run_examples("data.md", tmp_path, monkeypatch)

    summaries = summaries_in(tmp_path)
    assert len(summaries) == 8 and sum(summary.accuracy is None for summary in summaries) == 1  # the regression


def test_the_scripts_do_what_is_said_of_them(tmp_path, monkeypatch):
    run_examples("scripting.md", tmp_path, monkeypatch)
    summaries = summaries_in(tmp_path)

    def having(attack):
        return next(summary for summary in summaries if attack in summary.attacks)

    assert having("Ratio").attacks["Ratio"]["exact_recall"] == 1
    assert having("Ratio").attacks["Confidence"]["targets"] > 100
    assert having("Norms").attacks["Norms"]["turns"] == 3 and having("Norms").privacy.epsilon <= 2
    mixed = having("malicious")
    assert mixed.attacks.keys() == {"planted", "curious", "malicious", "by_loss"}
    assert mixed.attacks["malicious"]["exact_recall"] == 1 and len(mixed.parties["planted"]) == 5
    assert {summary.privacy.vouched_by for summary in summaries} == {None, "Blur", "Laplace"}
