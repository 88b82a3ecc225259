"""The examples in docs/data.md run as they are written."""

import os
import re
from importlib.util import find_spec

import numpy as np
from manual import blocks_of, run_examples

import fedpriv
from fedpriv.data import Cifar10

os.environ.update(HF_HUB_OFFLINE="1", FLWR_TELEMETRY_ENABLED="0")


def test_each_example_finishes_a_run(tmp_path, monkeypatch):
    (cifar := tmp_path / "cifar-10-batches-bin").mkdir()
    for number, name in enumerate(Cifar10.batches):
        np.random.default_rng(number).integers(10, size=(4, 3073), dtype=np.uint8).tofile(cifar / f"{name}.bin")
    blocks = blocks_of("data.md")
    if find_spec("flwr_datasets"):
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    else:
        blocks = [block for block in blocks if "flwr_datasets" not in block[-1]]

    run_examples(blocks, tmp_path, monkeypatch)

    runs = [fedpriv.load(folder).runs[0] for folder in (tmp_path / "runs").iterdir()]
    assert len(runs) == sum(len(re.findall(r"fedpriv[. ]run", code)) for *_, code in blocks) >= 8
    assert all((run.folder / "report.html").exists() for run in runs)
