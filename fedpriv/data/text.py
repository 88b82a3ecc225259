"""Text by speaker, for next-character prediction: the task of McMahan et al. (2017) on Shakespeare."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field

from fedpriv.data.holdout import hash_names
from fedpriv.data.prepare import TEST_SHARE, HeldOut, Stored, check_size, listed, prepare, split
from fedpriv.data.records import Dataset
from fedpriv.data.textfile import decode, read_bytes
from fedpriv.errors import UserError
from fedpriv.settings import Count
from fedpriv.space import Space

Speech = tuple[str, str]  # who, and what
OTHER = "\N{REPLACEMENT CHARACTER}"

_NAME = re.compile(r"([^:]{1,60}?) ?:(?: (.*))?")


@dataclass(frozen=True, kw_only=True)
class Text:
    """A record is `window` characters of one speaker, and its label is the next one. A speaker is a user.

    `path` is a script, a chat with "NAME: words" on each line, or a folder with a .txt file for each speaker.
    """

    path: str
    test: str | None = None  # a second such file or folder; else a fifth of the speakers is held out
    window: Annotated[int, Field(ge=1, le=10_000)] = 32
    stride: Count | None = None  # window + 1, so that no character is in two records
    alphabet: str | None = None  # declared public; else the test speakers' characters
    layout: Literal["auto", "script", "chat"] = "auto"
    encoding: str | None = None
    validation: HeldOut = 0.0

    def load(self) -> Dataset:
        notes: list[str] = []
        train = self._windows("data.path", self.path, notes)
        if self.test is None:
            train, test = split(train, TEST_SHARE, "test")
        else:
            test = self._windows("data.test", self.test, notes)
        if not len(train.y):
            raise UserError(f"{self.path}: no speaker is left to train on after the split. Add some, or set data.test.")

        known = np.union1d(test.x, test.y) if self.alphabet is None else np.unique(_points(f"{self.alphabet}\n "))
        token = np.full(0x110000, len(known))
        token[known] = np.arange(len(known))
        rare = np.union1d(train.x[token[train.x] == len(known)], train.y[token[train.y] == len(known)])
        if len(rare):
            shown = listed([repr(chr(point)) for point in rare])
            notes.append(f"{len(rare):,} character(s) outside the public alphabet share one token: {shown}.")
        names = (*map(chr, known), OTHER)
        space = Space((self.window,), len(names), vocabulary=len(names), class_names=names)
        train, test = (replace(part, x=token[part.x], y=token[part.y]) for part in (train, test))
        return prepare(space, train, test, self.validation, notes)

    def _windows(self, key: str, source: str, notes: list[str]) -> Stored:
        """As code points."""
        said: dict[str, list[str]] = {}
        for speaker, words in self._speeches(key, Path(source).expanduser(), notes):
            said.setdefault(speaker, []).append(f"{words}\n" if words else "")
        texts = {speaker: "".join(speeches) for speaker, speeches in sorted(said.items())}
        long = {speaker: _points(text) for speaker, text in texts.items() if len(text) > self.window}
        if not long:
            raise UserError(f"{source}: no speaker says more than {self.window} characters. Lower data.window.")
        stride = self.stride or self.window + 1
        views = [sliding_window_view(points, self.window + 1)[::stride] for points in long.values()]
        check_size(source, 8 * sum(view.size for view in views))
        short = f" {len(texts) - len(long):,} say too little for one record." if len(long) < len(texts) else ""
        notes.append(f"{source}: {sum(map(len, said.values())):,} speeches by {len(said):,} speakers.{short}")
        rows, speakers, sizes = np.concatenate(views), np.array(list(long)), [len(view) for view in views]
        return Stored(rows[:, :-1], rows[:, -1], speakers.repeat(sizes), identity=hash_names(speakers).repeat(sizes))

    def _speeches(self, key: str, path: Path, notes: list[str]) -> Iterator[Speech]:
        if path.is_dir():
            files = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() == ".txt"]
            if not files:
                raise UserError(f"{key}: {path} holds no .txt file. Give one for each speaker, or name a script.")
            check_size(path, 4 * sum(file.lstat().st_size for file in files))
            yield from ((file.stem, "\n".join(filter(None, self._lines(key, file)))) for file in files)
            return
        lines = self._lines(key, path)
        named = [match for line in lines if (match := _NAME.fullmatch(line))]
        if not named:
            raise UserError(
                f'{key}: {path} names no speaker. Start each speech with a line "NAME:", or each line with "NAME: ", '
                "or give a folder with a .txt file for each speaker."
            )
        alone = sum(match[2] is None for match in named)
        is_script = self.layout == "script" or (self.layout == "auto" and 2 * alone > len(named))
        orphans: list[int] = []
        yield from _by_speaker(lines, is_script, orphans)
        if 2 * len(orphans) > sum(map(bool, lines)):
            raise UserError(f"{key}: most lines of {path} have no speaker, from line {orphans[0]}. Set data.layout.")
        if orphans:
            notes.append(f"{path}: {len(orphans):,} line(s) with no speaker are left out: line {listed(orphans, 5)}.")

    def _lines(self, key: str, path: Path) -> list[str]:
        text, _ = decode(path, read_bytes(key, path), self.encoding)
        return [" ".join(unicodedata.normalize("NFC", line).split()) for line in text]


def _by_speaker(lines: list[str], is_script: bool, orphans: list[int]) -> Iterator[Speech]:
    """A speech ends at an empty line, and in a chat at the next name too. In a script, a colon in it means nothing."""
    speaker: str | None = None
    words: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        match = _NAME.fullmatch(line)
        starts = match is not None and (not is_script or (speaker is None and match[2] is None))
        if speaker is not None and (starts or not line):
            yield speaker, "\n".join(words)
            speaker = None
        if match and starts:
            speaker, words = match[1], [match[2]] if match[2] else []
        elif speaker is not None:
            words.append(line)
        elif line:
            orphans.append(number)


def _points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")
