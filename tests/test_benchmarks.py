import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("script", sorted(path.name for path in FOLDER.glob("*.py")))
def test_a_benchmark_still_loads(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    assert "python benchmarks/" in runpy.run_path(str(FOLDER / script))["__doc__"]  # it says how to run it
