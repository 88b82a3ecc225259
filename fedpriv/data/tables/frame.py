"""A pandas data frame as a table."""

from dataclasses import dataclass, field, fields

import pandas as pd

from fedpriv.data.records import Dataset
from fedpriv.data.tables.choices import Tabular
from fedpriv.data.tables.files import of_frame
from fedpriv.data.tables.reading import dataset_of


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame(Tabular):
    """A pandas data frame, read as `data=csv` reads a file."""

    rows: pd.DataFrame = field(repr=False)
    test: pd.DataFrame | None = field(default=None, repr=False)

    def load(self) -> Dataset:
        frames = {"data.rows": self.rows, "data.test": self.test}
        return dataset_of(
            self, [of_frame(key, frame, self.dropped) for key, frame in frames.items() if frame is not None]
        )

    def __eq__(self, other: object) -> bool:
        """Frames compare cell by cell, so the same ones are asked for."""
        if not isinstance(other, Frame):
            return False
        pairs = ((getattr(self, each.name), getattr(other, each.name)) for each in fields(self))
        return all(a is b or (not isinstance(a, pd.DataFrame) and type(a) is type(b) and a == b) for a, b in pairs)

    def __hash__(self) -> int:
        return id(self.rows)
