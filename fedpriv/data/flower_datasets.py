"""Flower Datasets, which is an extra: `pip install fedpriv[datasets]`."""

import io
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fedpriv.data.arrays import names
from fedpriv.data.holdout import hash_texts
from fedpriv.data.pictures import Pictures
from fedpriv.data.prepare import Stored, check_size, listed
from fedpriv.data.records import Dataset
from fedpriv.data.tables.choices import Tabular
from fedpriv.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

PARTITION = "partition"  # the user column that a FederatedDataset's own partitions become


@dataclass(frozen=True, kw_only=True)
class FlowerData(Tabular, Pictures):
    """A data set on the Hugging Face hub or in a folder, as Flower Datasets takes them; or a `FederatedDataset`.

    One with a column of images takes the keys of `image_folder`, and any other those of a table.
    """

    path: str | None = None  # such as uoft-cs/cifar10
    subset: str | None = None
    federated: Any = field(default=None, repr=False)  # each of its partitions becomes a user

    def load(self) -> Dataset:
        from fedpriv.data.tables.files import of_arrow
        from fedpriv.data.tables.reading import dataset_of

        if (self.path is None) == (self.federated is None):
            raise UserError("data.path: give a name on the hub or a folder, or else from Python `federated`; not both.")
        datasets, where = import_extra("datasets"), self.path or "data.federated"
        try:
            splits = self._splits(datasets)
        except Exception as error:  # the hub, the cache and each format's reader have their own kinds
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"data.path: {where} cannot be loaded ({cause}). Check its name and data.subset."
            ) from error
        features = splits[0].features
        classes = [name for name, kind in features.items() if isinstance(kind, datasets.ClassLabel)]
        label = self.label if self.label is not None else classes[0] if len(classes) == 1 else None
        user = PARTITION if self.federated is not None else self.user
        declared = self.listed_classes or (tuple(features[label].names) if label in classes else self.classes)
        choice = replace(self, label=label, user=user, classes=declared)

        images = [
            name for name, kind in features.items() if isinstance(kind, datasets.Image) and name not in self.dropped
        ]
        tables = [_named(split, classes) for split in splits]
        if images:
            return choice._from_images(where, tables, images)
        columns = {name: tuple(features[name].names) for name in classes if name != label} | self.columns
        choice = replace(choice, columns=columns)
        return dataset_of(choice, [of_arrow(where, "a Flower data set", table, self.dropped) for table in tables])

    def _splits(self, datasets: ModuleType) -> list[Any]:
        """The training split, and the test split if there is one."""
        if self.federated is None:
            # As `FederatedDataset` does it, less its shuffle.
            loaded = datasets.load_dataset(self.path, self.subset)
            if "train" not in loaded:
                raise ValueError(f"it has no split named train, only {listed(list(loaded))}")
            tests = [loaded[name] for name in ("test", "validation", "valid") if name in loaded]
            return [loaded["train"], *tests[:1]]
        ((split, partitioner), *_) = self.federated.partitioners.items()
        parts = [self.federated.load_partition(at, split) for at in range(partitioner.num_partitions)]
        train = datasets.concatenate_datasets(parts)
        splits = [train.add_column(PARTITION, np.arange(len(parts)).repeat([len(part) for part in parts]))]
        if split != "test" and "test" in self.federated._dataset:  # it has no public list of its splits
            test = self.federated.load_split("test")
            splits.append(test.add_column(PARTITION, np.full(len(test), -1)))
        return splits

    def _from_images(self, where: str, tables: list["pa.Table"], images: list[str]) -> Dataset:
        import pyarrow as pa

        from fedpriv.data.pixels import decoded

        present = tables[0].column_names
        if len(images) > 1:
            raise UserError(f"data.drop: {where} has several columns of images ({listed(images)}). Drop all but one.")
        for key, name in {"label": self.label, "user": self.user, "group": self.group, "site": self.site}.items():
            if (name is not None or key == "label") and name not in present:
                raise UserError(f"data.{key}: name a column of {where}. Its columns are: {listed(present)}.")
        table = pa.concat_tables(tables)
        files, count = table[images[0]], tables[0].num_rows

        def column(name: object) -> NDArray[Any] | None:
            if name is None:
                return None
            values = np.array(["" if each is None else each for each in table[name].to_pylist()])
            return names(f"{where}: {name}", values, len(values))

        def file(at: int) -> tuple[str, str | IO[bytes]]:
            cell = files[at].as_py() or {}
            return f"{where}: image {at}", io.BytesIO(cell["bytes"]) if cell.get("bytes") else cell.get("path") or ""

        def contents() -> NDArray[np.uint64]:
            return hash_texts(repr(files[at].as_py()) for at in range(count))

        labels = column(self.label)
        assert labels is not None
        group = self.site if self.group is None else self.group
        rows = Stored(np.arange(table.num_rows), labels, column(self.user), column(group), column(self.site))
        given = rows.take(np.arange(count, table.num_rows)) if len(tables) > 1 else None
        parts, notes = self.sides(where, rows.take(np.arange(count)), given, contents), list[str]()
        space, (train, test) = decoded(self, where, file, parts, notes)
        return self.classified(where, space, train, test, notes)


def import_extra(name: str) -> ModuleType:
    """With the usage reports of both libraries turned off."""
    try:
        telemetry, settings = import_module("flwr_datasets.common.telemetry"), import_module("datasets.config")
    except ImportError as error:
        raise UserError(f"flwr_datasets: {error}. Install the extra: pip install 'fedpriv[datasets]'.") from error
    vars(telemetry)["FLWR_TELEMETRY_ENABLED"] = "0"
    vars(settings)["HF_UPDATE_DOWNLOAD_COUNTS"] = False
    return import_module(name)


def _named(split: Any, classes: list[str]) -> "pa.Table":
    """A split's rows, with each class by its name. The class -1 is a missing one."""
    check_size("data", split.data.nbytes)
    table = split.with_format("arrow")[:]
    for name in classes:
        numbers = table[name].fill_null(-1).to_numpy()
        spelled = np.array([*split.features[name].names, ""])[numbers]
        table = table.set_column(table.column_names.index(name), name, [spelled])
    return table
