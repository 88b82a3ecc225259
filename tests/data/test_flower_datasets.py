"""These need the `datasets` extra, and use folders on disk in place of the hub."""

import os
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tabular import HEADER, assert_same_records, visits

from fedpriv.data import FlowerData, FlowerPartition, Frame, Natural, Records
from fedpriv.errors import UserError
from fedpriv.rng import Key

os.environ.update(HF_HUB_OFFLINE="1", FLWR_TELEMETRY_ENABLED="0")
extra = pytest.mark.skipif(find_spec("flwr_datasets") is None, reason="needs fedpriv[datasets]")

KEY = Key.from_seed(0)
FRAME = pd.DataFrame(visits(), columns=HEADER)
TRAIN = Records(torch.zeros(600, 1), torch.arange(600) // 60, np.arange(600) % 7)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


def test_without_the_extra_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr_datasets.common.telemetry", None)
    with pytest.raises(UserError, match=r"fedpriv\[datasets\]"):
        FlowerPartition().split(TRAIN, 5, KEY)


@extra
def test_a_table_reads_as_a_frame_does(folder):
    import datasets

    for name, rows in {"train": FRAME[:150], "test": FRAME[150:]}.items():
        table = datasets.Dataset.from_pandas(rows.assign(tags=[[1]] * len(rows)), preserve_index=False)
        table.class_encode_column("ill").to_parquet(folder / f"{name}.parquet")
    data = FlowerData(path=str(folder), user="patient", drop="tags").load()
    assert_same_records(data, Frame(rows=FRAME[:150], test=FRAME[150:], label="ill", user="patient").load())
    with pytest.raises(UserError, match="column tags cannot be read"):
        FlowerData(path=str(folder)).load()
    with pytest.raises(UserError, match=r"data\.path.*cannot be loaded"):
        FlowerData(path=str(folder), subset="absent").load()


@extra
def test_images_and_a_federated_data_set_with_its_own_partitions(folder):
    from flwr_datasets import FederatedDataset

    for at in range(60):
        (inside := folder / ("train" if at < 48 else "test") / ("cat", "dog")[at % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.new("L", (4, 5), at).save(inside / f"{at}.png")
    federated = FederatedDataset(dataset=str(folder), partitioners={"train": 4})
    for choice in (FlowerData(path=str(folder)), FlowerData(federated=federated)):
        data = choice.load()
        shades = (data.space.decode(data.train.x)[:, 0, 0, 0] * 255).round().long()
        assert (data.space.shape, data.space.class_names, len(data.test)) == ((1, 5, 4), ("cat", "dog"), 12)
        assert sorted(shades.tolist()) == list(range(48))
        assert torch.equal(shades % 2, data.train.y)
    holdings = Natural().split(data.train, None, KEY)
    for client in range(4):
        theirs = [row["image"].getpixel((0, 0)) for row in federated.load_partition(client)]
        assert sorted(shades[holdings.rows_of(client)].tolist()) == sorted(theirs)


@extra
@pytest.mark.parametrize(
    ("kind", "options", "clients", "most_classes"),
    [
        ("iid", {}, 5, 10),
        ("DirichletPartitioner", {"alpha": 0.5}, 5, 10),
        ("pathological", {"num_classes_per_partition": 2, "class_assignment_mode": "deterministic"}, 10, 2),
        ("natural_id", {}, None, 10),
    ],
)
def test_a_partitioner_deals_any_records(kind, options, clients, most_classes):
    partition = FlowerPartition(kind=kind, options=options)
    holdings = partition.split(TRAIN, clients, KEY)
    assert (holdings.clients, sorted(holdings.rows)) == (clients or 7, list(range(600)))
    assert max(len(TRAIN.y[holdings.rows_of(c)].unique()) for c in range(holdings.clients)) == most_classes
    assert np.array_equal(holdings.rows, partition.split(TRAIN, clients, KEY).rows)


@extra
@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [("zipf", {}, "Choose from.*dirichlet"), ("dirichlet", {}, "alpha"), ("natural_id", {}, "makes 7 partitions")],
)
def test_a_wrong_partitioner_is_named(kind, options, message):
    with pytest.raises(UserError, match=message):
        FlowerPartition(kind=kind, options=options).split(TRAIN, 5, KEY)
