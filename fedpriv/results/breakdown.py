"""`breakdown.npz`: how the released model serves each class, group and client. It is for the experimenter alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from zipfile import BadZipFile

import numpy as np

from fedpriv.errors import UserError
from fedpriv.scoring.breakdown import Columns

if TYPE_CHECKING:
    import pandas as pd

Part = Literal["class", "group", "client", "personal"]
Basis = Literal["held back", "own test records", "unseen users", "label mix"]


@dataclass(frozen=True, eq=False)
class Breakdown:
    """A table has the columns `name`, `records`, `score`, `low` and `high`. A score is accuracy, or in regression RMSE.

    `personal` also has `local` and `fine_tuned`, each with its `_low` and `_high`.
    """

    tables: Mapping[Part, Columns]
    basis: Basis | None = None  # what the clients were scored on

    def table(self, part: Part) -> "pd.DataFrame":
        """Empty if the run has none."""
        import pandas as pd  # slow to import

        return pd.DataFrame(self.tables.get(part, {}), copy=False)

    def save(self, path: Path) -> None:
        arrays = {f"{part}.{name}": each for part, table in self.tables.items() for name, each in table.items()}
        np.savez(path, allow_pickle=False, basis=self.basis or "", **arrays)

    @staticmethod
    def load(path: Path) -> "Breakdown":
        tables: dict[Any, Columns] = {}
        try:
            with np.load(path) as arrays:
                for key in arrays:
                    part, _, name = key.partition(".")
                    if name:
                        tables.setdefault(part, {})[name] = arrays[key]
                return Breakdown(tables, arrays["basis"].item() or None)
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise UserError(f"{path} is damaged. Restore it, or repeat the run.") from error
