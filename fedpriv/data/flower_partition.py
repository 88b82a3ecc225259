"""Flower Datasets' partitioners, on any data."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedpriv.data.flower_datasets import import_extra
from fedpriv.data.partitions import Holdings, classes_of, holdings_of, how_many
from fedpriv.data.records import Records
from fedpriv.errors import UserError
from fedpriv.rng import Key


@dataclass(frozen=True, kw_only=True)
class FlowerPartition:
    """One of Flower Datasets' partitioners, on any data. It sees the columns `label`, and `user` and `group` if any.

    `num_partitions`, `partition_by` and `seed` are filled in where it takes them and `options` does not give them.
    """

    kind: str = "iid"  # its class, with or without "Partitioner"
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    def split(self, train: Records, clients: int | None, key: Key) -> Holdings:
        module = import_extra("flwr_datasets.partitioner")
        kinds = {name.removesuffix("Partitioner").lower(): name for name in module.__all__ if name != "Partitioner"}
        if (name := kinds.get(self.kind.lower().replace("_", "").removesuffix("partitioner"))) is None:
            raise UserError(f"partition.kind: there is no {self.kind} partitioner. Choose from: {', '.join(kinds)}.")
        kind, rng = getattr(module, name), key.generator()
        takes = inspect.signature(kind).parameters
        usual = {"num_partitions": how_many(clients, len(train)), "seed": key.seed() % 2**32}
        usual |= {"partition_by": "user" if "Natural" in name else "label"}  # type: ignore[dict-item]
        order = rng.permutation(len(train))  # several partitioners cut the rows as they come
        columns = {"row": np.arange(len(train)), "label": classes_of(train), "user": train.user, "group": train.group}
        table = import_extra("datasets").Dataset.from_dict(
            {name: each[order] for name, each in columns.items() if each is not None}
        )
        try:
            partitioner = kind(**{name: value for name, value in usual.items() if name in takes} | self.options)
            partitioner.dataset = table
            parts = [
                partitioner.load_partition(at).with_format("arrow")["row"] for at in range(partitioner.num_partitions)
            ]
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            raise UserError(f"partition.options: {name} refuses ({error}). It takes: {', '.join(takes)}.") from error
        rows, sizes = np.concatenate([np.asarray(part, np.int64) for part in parts]), [len(part) for part in parts]
        if len(np.unique(rows)) < len(rows) or min(sizes) == 0:
            fault = "leaves a client with no record" if min(sizes) == 0 else "gives a record to several clients"
            raise UserError(f"partition.kind: {name} {fault}. Change partition.options or clients, or choose another.")
        if clients not in (None, len(parts)):
            raise UserError(f"clients={clients}, but {name} makes {len(parts):,} partitions. Leave clients out.")
        owner = np.full(len(train), -1)
        owner[rows] = np.arange(len(parts)).repeat(sizes)
        return holdings_of(owner, len(parts), rng)
