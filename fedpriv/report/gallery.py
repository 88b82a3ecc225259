"""Original records, above what each attack made of them and what a blind guess does."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedpriv.report import disclosure
from fedpriv.report.arms import Arm, grouped
from fedpriv.report.attack import arm_names
from fedpriv.report.blocks import Block, Cell, Heading, Note, Pictures, Section, Strip, Table, Tone
from fedpriv.report.columns import columns_of
from fedpriv.report.theft import Theft
from fedpriv.report.words import decibels, percent, span

PICTURES, ROWS, COLUMNS = 10, 3, 40
_LONGEST_SIDE = 128  # pixels

_INTRO = (
    "Real training records stand above the attacker's guesses. Each record is matched with the nearest guess, or with "
    "an average record where none was left. They are the first that were scored, the chosen victims' first, and were "
    "not picked for quality."
)
_LOOK_ALIKES = (
    "The attack did not clearly beat a blind guess. Matching picks the nearest of many guesses, "
    "which can resemble the original even when nothing leaked."
)
_FEATURES = (
    "The model saw fixed features of each image, and the attack was scored on those. Features protect nothing: "
    "whoever holds them can recognize the image, and may rebuild it."
)
_BLIND = (
    "Each record is shown with the nearest guess, and a large update allows many guesses. So even a blind guess, "
    "which sees no update, can look like the original: only what beats it is a leak. "
)


def section(arms: Sequence[Arm]) -> Section | None:
    found = [theft for theft in Theft.among(arms) if theft.runs and theft.arm.shows_records]
    if not found:
        return None
    blocks: list[Block] = []
    if some := [theft for theft in found if theft.arm.settings.get("features", "none") != "none"]:
        blocks.append(Note("These numbers are features, not pixels.", _FEATURES, arm_names(some), "caution"))
    if some := [theft for theft in found if not _leaked(theft)]:
        blocks.append(Note("These may be mere look-alikes.", _LOOK_ALIKES, arm_names(some), "caution"))
    for index, alike in enumerate(_by_victims(found)):
        title = "What the server recovered" + " of other records" * (index > 0)
        blocks += [Heading(title), _rows(alike)] if "column_right" in alike[0].arrays else [_pictures(title, alike)]
    banner = disclosure.warning("This page contains real training records.")
    return Section("Originals and reconstructions", _INTRO, blocks, banners=[banner])


def png(pixels: NDArray[np.float32]) -> bytes:
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        pixels = pixels.mean(2)  # channels that are not red, green and blue have no colors to show
    image, file = Image.fromarray((pixels * 255).round().astype(np.uint8)), BytesIO()
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file, "png")
    return file.getvalue()


def _leaked(theft: Theft) -> bool:
    """In the repeat that is shown."""
    return bool(theft.scores[0]["beats_baseline"])


def _first(theft: Theft, name: str) -> NDArray[Any]:
    return theft.arrays[name][: ROWS if "column_right" in theft.arrays else PICTURES]


def _by_victims(found: Sequence[Theft]) -> list[list[Theft]]:
    """Attacks on the very same records share their originals."""
    return list(grouped(found, lambda theft: _first(theft, "original").tobytes()).values())


def _by_blind_guess(alike: Sequence[Theft]) -> Iterator[tuple[list[Theft], NDArray[Any] | None]]:
    """The more records an update holds, the nearer a blind guess comes. Older run folders hold none."""
    for some in grouped(alike, lambda theft: "blind" in theft.arrays and _first(theft, "blind").tobytes()).values():
        yield some, _first(some[0], "blind") if "blind" in some[0].arrays else None


def _name(theft: Theft) -> str:
    if theft.arm.name == "run":  # the only one
        return theft.title
    return theft.arm.name + f": {theft.title}" * (len(Theft.among([theft.arm])) > 1)


def _source(alike: Sequence[Theft]) -> str:
    held = span((len(theft.arrays["original"]) for theft in alike), "{:,}".format)
    repeat = " of the first scored repeat" * any(len(theft.arm.runs) > 1 for theft in alike)
    shown = len(_first(alike[0], "original"))
    return f"These are the first {shown} attacked records{repeat}; scores are over all ({held})."


def _pictures(title: str, alike: Sequence[Theft]) -> Pictures:
    originals = _pngs(_first(alike[0], "original"))
    strips = [Strip(Cell("originals", ["real training records"]), originals, ends_group=True)]
    for some, blind in _by_blind_guess(alike):
        strips += map(_strip, some)
        if blind is not None:
            likeness = span((theft.scores[0]["psnr_baseline"] for theft in some), decibels)
            above = "the row above" if len(some) == 1 else f"the {len(some)} rows above"
            verdict = Cell("mere look-alikes", [f"no update seen, {likeness}"])
            strips.append(Strip(Cell("blind guess", [f"for {above}"]), _pngs(blind), verdict, ends_group=True))
    caption = f"{_source(alike)} Likeness is in decibels, and 60 dB is a copy. "
    caption += _BLIND + "An attack that fails is no proof of privacy."
    return Pictures(title, caption, strips)


def _pngs(images: NDArray[np.float32]) -> list[bytes]:
    return [png(image) for image in images]


def _strip(theft: Theft) -> Strip:
    scores, measure = theft.scores[0], theft.arm.measure
    name = Cell(_name(theft), [f"{measure.name} {measure.text(theft.runs[0].summary.quality)}"])
    got = [f"{percent(scores['exact_recall'])} exact, {decibels(scores['psnr'])}"]
    got += [f"blind guess: {decibels(scores['psnr_baseline'])}"] * ("blind" not in theft.arrays)
    verdict = Cell("leak", got, "alarm") if _leaked(theft) else Cell("may be look-alikes", got, "caution")
    return Strip(name, _pngs(_first(theft, "recovered")), verdict)


def _rows(alike: Sequence[Theft]) -> Table:
    every = columns_of(alike[0])
    columns = every[:COLUMNS]
    right = {theft: np.stack([column.right(theft) for column in columns], 1) for theft in alike}

    def row(name: str, record: NDArray[np.float32], hits: Sequence[bool] = ()) -> list[Cell]:
        tones: list[Tone] = ["alarm" if hit else "plain" for hit in hits] or ["plain"] * len(columns)
        return [Cell(name), *(Cell(each.text(record), tone=tone) for each, tone in zip(columns, tones, strict=True))]

    rows = []
    for at, original in enumerate(_first(alike[0], "original")):
        rows.append(row(f"Record {at + 1}", original))
        for some, blind in _by_blind_guess(alike):
            for theft in some:
                hits = right[theft][at].tolist() if _leaked(theft) else ()
                rows.append(row(f"↳ guess, {_name(theft)}", theft.arrays["recovered"][at], hits))
            rows += [] if blind is None else [row("↳ blind guess", blind[at])]
    rows += [[Cell(f"Right, {_name(each)}"), *(Cell(percent(x)) for x in right[each].mean(0))] for each in alike]
    cut = f"the first {COLUMNS} of {len(every):,} columns" if len(every) > COLUMNS else f"all {len(every)} columns"
    caption = (
        f"{_source(alike)} Scroll sideways to see {cut}. {_BLIND}Where the attack leaked, its right guesses are "
        "highlighted. A share at the end is high by luck alone in a column where most records agree."
    )
    return Table(["Column", *(column.name for column in columns)], rows, caption, "scrolls")
