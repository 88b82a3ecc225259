"""Data sets, loaded and hashed once for all the arms and repeats that choose them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fedpriv.data import Dataset
from fedpriv.experiment.config import Config
from fedpriv.results.folder import digest


class Digests(NamedTuple):
    train: str
    test: str


@dataclass(frozen=True, eq=False)
class Shelf:
    _loaded: list[tuple[object, Dataset]] = field(default_factory=list)  # a choice need not be hashable
    _digests: dict[Dataset, Digests] = field(default_factory=dict)

    def load(self, config: Config) -> Dataset:
        wanted = (config.data, config.features)
        dataset = next((dataset for known, dataset in self._loaded if known == wanted), None)
        if dataset is None:
            self._loaded.append((wanted, dataset := config.load()))
        return dataset

    def digests(self, dataset: Dataset) -> Digests:
        if dataset not in self._digests:
            self._digests[dataset] = Digests(digest(dataset.train), digest(dataset.test))
        return self._digests[dataset]
