"""For the tests of the report: a run's scores by class and group, a stolen batch, and pages without their plots."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from fedpriv.results.breakdown import Breakdown
from fedpriv.results.folder import Folder
from fedpriv.scoring.breakdown import by_name


@pytest.fixture
def undrawn(monkeypatch):
    """Rendering a plot is most of a page's time."""
    monkeypatch.setattr(Figure, "savefig", lambda self, file, **_: file.write("<svg/>"))


def table(parts):
    """From each name's hits and records."""
    marks = np.concatenate([np.arange(records) < hits for hits, records in parts.values()]).astype(float)
    return by_name(marks, np.repeat(list(parts), [records for _, records in parts.values()]), regression=False)


def having(run, basis=None, **tables):
    Folder(run.folder).write_breakdown(Breakdown(tables, basis))
    return run


def amended(run, **arrays):
    """With other arrays in its theft."""
    Folder(run.folder).write_attack("readout", run.attack("readout") | arrays)
    return run
