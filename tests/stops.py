"""Stopping a run, and comparing it with an unbroken one."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedpriv
from fedpriv.experiment.progress import Progress

ROUNDS = 6
EVERY_ROUND = {"rounds": ROUNDS, "checkpoint_seconds": 0}
NOISY = {"noise_multiplier": 1.0}
CENTRAL = {"name": "central", **NOISY}


class Stop(Progress):
    """Presses Ctrl-C once so many new rounds are written, or when an activity begins."""

    def __init__(self, after=None, activity=None):
        self.left, self.activity, self.notes = after, activity, []

    def round(self, line):
        if self.left is not None:
            self.left -= 1
            if not self.left:
                raise KeyboardInterrupt

    def stage(self, activity):
        if self.activity and self.activity in activity:
            raise KeyboardInterrupt

    def note(self, text):
        self.notes.append(text)


def stopped(out, after, **settings):
    with pytest.raises(KeyboardInterrupt):
        fedpriv.run(**settings, progress=Stop(after), out=out)
    return out


def whole_and_killed(parent, after, **settings):
    """An unbroken run, and a copy of its folder as a kill after so many rounds would have left it."""
    progress, lines = Progress(), []

    def copy(line):
        lines.append(line)
        if len(lines) == after:
            shutil.copytree(parent / "whole", parent / "broken")

    progress.round = copy
    return fedpriv.run(**settings, progress=progress, out=parent / "whole"), parent / "broken"


def broken_and_whole(parent, settings, after, again=None):
    whole, folder = whole_and_killed(parent, after, **settings)
    assert_same(fedpriv.resume(folder, **again or {}), whole)
    return whole


def files_of(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("[!.]*") if path.is_file()}


def assert_same(result, other):
    """In every file and to the last bit, but for times."""
    names = [sorted(path.relative_to(each.folder) for path in each.folder.rglob("*")) for each in (result, other)]
    assert names[0] == names[1]
    for name in names[0]:
        one, two = result.folder / name, other.folder / name
        if name.suffix == ".npz":
            with np.load(one) as first, np.load(two) as second:
                np.testing.assert_equal(dict(first), dict(second))
        elif name.suffix in (".safetensors", ".sha256"):
            assert one.read_bytes() == two.read_bytes(), name
    for run, twin in zip(result.runs, other.runs, strict=True):
        assert _timeless(run.summary) == _timeless(twin.summary)
        pd.testing.assert_frame_equal(*(each.rounds.drop(columns="seconds") for each in (run, twin)), check_exact=True)


def _timeless(summary):
    audit = summary.audit and replace(summary.audit, seconds=0)
    return replace(summary, seconds=0, round_seconds=0, audit=audit, versions={})
