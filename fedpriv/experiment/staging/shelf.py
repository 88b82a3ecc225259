"""Data sets, loaded and hashed once for all the arms, repeats and jobs that choose them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from fedpriv.data import Dataset
from fedpriv.errors import UserError
from fedpriv.experiment.keys import choices
from fedpriv.experiment.keys.config import Config
from fedpriv.results.folder import digest


class Digests(NamedTuple):
    train: str
    test: str


@dataclass(frozen=True, eq=False)
class Shelf:
    _loaded: list[tuple[object, Dataset]] = field(default_factory=list)  # a choice need not be hashable
    _digests: dict[Dataset, Digests] = field(default_factory=dict)

    @staticmethod
    def shared_by(configs: Sequence[Config]) -> "Shelf":
        """With the data that more than one of them chooses."""
        shelf, labels = Shelf(), [_label(config) for config in configs]
        for number, config in enumerate(configs):
            if labels[number] in labels[number + 1 :]:
                with suppress(UserError):  # the runs that need it will say so
                    shelf.digests(shelf.load(config))
        return shelf

    def copy(self) -> "Shelf":
        """What is loaded onto the copy is freed with it."""
        return Shelf([*self._loaded], {**self._digests})

    def load(self, config: Config) -> Dataset:
        wanted = _label(config)
        dataset = next((dataset for label, dataset in self._loaded if label == wanted), None)
        if dataset is None:
            self._loaded.append((wanted, dataset := config.load()))
        return dataset

    def digests(self, dataset: Dataset) -> Digests:
        if dataset not in self._digests:
            self._digests[dataset] = Digests(digest(dataset.train), digest(dataset.test))
        return self._digests[dataset]


def _label(config: Config) -> object:
    return choices.likeness(config.data), choices.likeness(config.features)
