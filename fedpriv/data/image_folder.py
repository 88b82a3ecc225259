"""A folder of images for each class."""

import os
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedpriv.data.holdout import hash_texts
from fedpriv.data.own import natural_order
from fedpriv.data.pictures import FORMATS, Pictures
from fedpriv.data.prepare import Stored, listed
from fedpriv.data.records import Dataset
from fedpriv.errors import UserError

FILE_LIMIT = 2_000_000

_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
_LITTER = ("__macosx", "thumbs.db", "desktop.ini")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")


@dataclass(frozen=True, kw_only=True)
class ImageFolder(Pictures):
    """`path/CLASS/*.png`, or `path/train/CLASS/*.png` beside `path/test/CLASS/*.png`.

    The folders' names are the public list of classes.
    """

    path: str
    test: str | None = None  # a second such folder, with the test images

    def load(self) -> Dataset:
        from fedpriv.data.pixels import decoded

        notes: list[str] = []
        try:
            roots = self._roots(notes)
            found = [_listing(root, notes) for root in roots]
        except OSError as error:
            raise UserError(
                f"data: {error.filename} cannot be read as a folder ({error.strerror}). Name a folder that holds a "
                "folder of images for each class."
            ) from error
        classes = self.listed_classes or tuple(sorted(found[0], key=natural_order))
        if strangers := [name for listing in found for name in listing if name not in classes]:
            source = "data.classes" if self.listed_classes else roots[0]
            raise UserError(f"data: there is a folder for {listed(strangers)}, which {source} lacks. Make them agree.")

        paths = [path for listing in found for files in listing.values() for path in files]
        labels = np.array([name for listing in found for name, files in listing.items() for _ in files])
        count, everything = sum(map(len, found[0].values())), Stored(np.arange(len(paths)), labels)
        records, given = everything.take(np.arange(count)), everything.take(np.arange(count, len(paths)))
        names = (_composed(path[len(str(roots[0])) + 1 :]).replace(os.sep, "/") for path in paths[:count])
        parts = self.sides(roots[0], records, given if len(roots) > 1 else None, lambda: hash_texts(names))
        space, (train, test) = decoded(self, self.path, lambda at: (paths[at], paths[at]), parts, notes)
        return replace(self, classes=classes).classified(self.path, space, train, test, notes)

    def _roots(self, notes: list[str]) -> list[Path]:
        """The training folder, and the test folder if there is one."""
        root = Path(self.path).expanduser().absolute()
        given = [] if self.test is None else [Path(self.test).expanduser().absolute()]
        inside = {entry.name.lower(): Path(entry.path) for entry in _visible(root) if entry.is_dir()}
        train = inside.get("train") or inside.get("training")
        # A class may be called "train" too, but then it holds images and no folders.
        if train is None or not any(entry.is_dir() for entry in _visible(train)):
            return [root, *given]
        roots = [train, *(given or [inside[name] for name in _TEST_NAMES if name in inside][:1])]
        if unread := [path.name for path in inside.values() if path not in roots]:
            notes.append(f"{root}: the folder(s) {listed(unread)} are not read.")
        return roots


def _listing(root: Path, notes: list[str]) -> dict[str, list[str]]:
    """Each class's image files, at any depth."""
    classes: dict[str, list[str]] = {}
    others, count = [], 0
    for top in _visible(root):
        if not top.is_dir():
            others.append(top.name)
            continue
        files, waiting = classes.setdefault(_composed(top.name), []), [top]
        while waiting:
            entry = waiting.pop()
            if (count := count + 1) > FILE_LIMIT:
                raise UserError(f"{root} holds more than {FILE_LIMIT:,} files, which is the limit. Use fewer.")
            if entry.is_dir():
                waiting += reversed(_visible(entry.path))
            elif entry.name.lower().endswith(_SUFFIXES):
                files.append(entry.path)
            else:
                others.append(f"{top.name}/{entry.name}")
    if not any(classes.values()):
        raise UserError(
            f"{root} holds no folder with images{f', only {listed(others, 3)}' if others else ''}. Put each class's "
            f"images ({', '.join(FORMATS)}) in a folder named after it."
        )
    if others:
        notes.append(f"{root}: {len(others):,} file(s) left out, as no image or in no class: {listed(others, 3)}.")
    return classes


def _visible(folder: Path | str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _LITTER]
    return sorted(kept, key=lambda entry: entry.name)


def _composed(name: str) -> str:
    """macOS stores an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)
