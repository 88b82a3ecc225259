"""Original records above their reconstructions."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedpriv.report.arms import Arm
from fedpriv.report.blocks import Block, Cell, Heading, Note, Pair, Pictures, Section, Table, data_uri
from fedpriv.report.theft import Theft
from fedpriv.report.words import count, decibels, percent

PICTURES, ROWS, COLUMNS = 12, 3, 40
_LONGEST_SIDE = 128  # pixels

Arrays = Mapping[str, NDArray[Any]]

_HOLDS_RECORDS = Note(
    "This page contains real training records.", "Share it only with those who may see the data.", tone="caution"
)
_LOOK_ALIKES = Note(
    "These may be mere look-alikes.",
    "The attack did not clearly beat a blind guess. Matching picks the nearest of many guesses, "
    "which can resemble the original even when nothing leaked.",
    tone="caution",
)
_FEATURES = Note(
    "These numbers are features, not pixels.",
    "The model saw fixed features of each image, and the attack was scored on those. Features protect nothing: "
    "whoever holds them can recognize the image, and may rebuild it.",
    tone="caution",
)


def section(arms: Sequence[Arm]) -> Section | None:
    found = [theft for theft in Theft.among(arms) if theft.runs]
    if not found:
        return None
    intro = (
        "Each real training record stands above the attacker's guess that was matched with it, or above an average "
        "record where no guess was left. They are the first records that were scored, the chosen victims' first, "
        "and were not picked for quality."
    )
    blocks = [block for theft in found for block in _blocks(theft)]
    return Section("Originals and reconstructions", intro, blocks, banners=[_HOLDS_RECORDS])


def _blocks(theft: Theft) -> Iterator[Block]:
    run, scores = theft.runs[0], theft.scores[0]
    arrays = run.attack(theft.name)
    yield Heading(theft.arm.name, f"{theft.arm.protection}; attack: {theft.name}")
    if theft.arm.settings.get("features", "none") != "none":
        yield _FEATURES
    if not scores["beats_baseline"]:
        yield _LOOK_ALIKES
    source = count(len(arrays["original"]), "record") + f" of repeat {run.repeat}" * (len(theft.arm.runs) > 1)
    yield (_rows if "column_right" in arrays else _pictures)(arrays, scores, source)


def _pictures(arrays: Arrays, scores: Mapping[str, float], source: str) -> Pictures:
    first = (arrays[name][:PICTURES] for name in ("original", "recovered", "exact_recall", "psnr"))
    pairs = [
        Pair(png(original), png(recovered), "exact" if exact else decibels(psnr))
        for original, recovered, exact, psnr in zip(*first, strict=True)
    ]
    blind = decibels(scores["psnr_baseline"])
    return Pictures(pairs, f"The first {len(pairs)} of {source}, originals above. A blind guess averages {blind}.")


def png(pixels: NDArray[np.float32]) -> str:
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        pixels = pixels.mean(2)  # channels that are not red, green and blue have no colors to show
    image, file = Image.fromarray((pixels * 255).round().astype(np.uint8)), BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file, "png")
    return data_uri("image/png", file.getvalue())


def _rows(arrays: Arrays, scores: Mapping[str, float], source: str) -> Table:
    original, recovered, right = (arrays[name][:, :COLUMNS] for name in ("original", "recovered", "column_right"))
    shown, columns = min(ROWS, len(original)), arrays["original"].shape[1]
    rows = [[Cell("Right, in all records"), *(Cell(percent(float(share))) for share in right.mean(0))]]
    for row in range(shown):
        guesses = zip(recovered[row], right[row], strict=True)
        rows += [
            [Cell(f"Record {row + 1}"), *(Cell(f"{value:.6g}") for value in original[row])],
            [Cell("its guess"), *(Cell(f"{value:.6g}", tone="alarm" if hit else "plain") for value, hit in guesses)],
        ]
    cut = f"the first {COLUMNS} of {columns:,} columns" if columns > COLUMNS else count(columns, "column")
    caption = (
        f"The first {shown} of {source}, with {cut}; scroll sideways for any that do not fit. "
        "Highlighted guesses count as right. Over all columns a blind guess gets "
        f"{percent(scores['column_accuracy_baseline'])} right, and more in a column where most records agree."
    )
    return Table(["Column", *(str(column + 1) for column in range(right.shape[1]))], rows, caption, scrolls=True)
