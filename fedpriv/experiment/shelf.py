"""Data sets, loaded once for all the arms and repeats that choose them."""

from dataclasses import dataclass, field

from fedpriv.data import DataChoice, Dataset


@dataclass(frozen=True, eq=False)
class Shelf:
    _loaded: list[tuple[DataChoice, Dataset]] = field(default_factory=list)  # a choice need not be hashable

    def load(self, choice: DataChoice) -> Dataset:
        dataset = next((dataset for known, dataset in self._loaded if known == choice), None)
        if dataset is None:
            self._loaded.append((choice, dataset := choice.load()))
        return dataset
