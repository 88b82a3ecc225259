"""Data sets, loaded once for all the arms and repeats that choose them."""

from dataclasses import dataclass, field

from fedpriv.data import Dataset
from fedpriv.experiment.config import Config


@dataclass(frozen=True, eq=False)
class Shelf:
    _loaded: list[tuple[object, Dataset]] = field(default_factory=list)  # a choice need not be hashable

    def load(self, config: Config) -> Dataset:
        wanted = (config.data, config.features)
        dataset = next((dataset for known, dataset in self._loaded if known == wanted), None)
        if dataset is None:
            self._loaded.append((wanted, dataset := config.load()))
        return dataset
