"""The examples in docs/data.md run as they are written."""

import os
import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fedpriv
from fedpriv.cli import main
from fedpriv.data import Cifar10

os.environ.update(HF_HUB_OFFLINE="1", FLWR_TELEMETRY_ENABLED="0")

PAGE = (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8")


def test_each_example_finishes_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (cifar := tmp_path / "cifar-10-batches-bin").mkdir()
    for number, name in enumerate(Cifar10.batches):
        np.random.default_rng(number).integers(10, size=(4, 3073), dtype=np.uint8).tofile(cifar / f"{name}.bin")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL)
    if find_spec("flwr_datasets"):
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    else:
        blocks = [(kind, code) for kind, code in blocks if "flwr_datasets" not in code]

    names = {}
    for kind, code in blocks:
        if kind == "python":
            exec(code, names)
        else:
            assert main(shlex.split(code.replace("\\\n", ""))[1:]) == 0, code

    runs = [fedpriv.load(folder).runs[0] for folder in (tmp_path / "runs").iterdir()]
    assert len(runs) == sum(len(re.findall(r"fedpriv[. ]run", code)) for _, code in blocks) >= 8
    assert all((run.folder / "report.html").exists() for run in runs)
