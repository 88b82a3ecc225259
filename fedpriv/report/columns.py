"""Reading a stolen row in its table's own terms: column names, categories and units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedpriv.report.arms import grouped
from fedpriv.report.theft import Theft


@dataclass(frozen=True)
class Column:
    """Of the user's table. A category takes several features, and a number one."""

    name: str
    features: Sequence[int]
    categories: Sequence[str] = ()
    center: float = 0.0
    spread: float = 1.0

    def text(self, record: NDArray[np.float32]) -> str:
        values = record[self.features]
        if self.categories:
            return self.categories[int(values.argmax())]
        # Scaling in single precision leaves a zero slightly off.
        return f"{round(self.center + self.spread * float(values[0]), 4 - int(np.log10(self.spread))):z.6g}"

    def right(self, theft: Theft) -> NDArray[np.bool_]:
        """For each attacked record."""
        original, recovered, right = (
            theft.arrays[name][:, self.features] for name in ("original", "recovered", "column_right")
        )
        hits: NDArray[np.bool_] = original.argmax(1) == recovered.argmax(1) if self.categories else right[:, 0]
        return hits


def columns_of(theft: Theft) -> list[Column]:
    """Numbered from 0, if the data names none."""
    features = range(theft.arrays["original"].shape[1])
    if "feature_column" not in theft.arrays:
        return [Column(str(feature), [feature]) for feature in features]
    name, category, center, spread = (
        theft.arrays[f"feature_{key}"].tolist() for key in ("column", "category", "center", "spread")
    )
    return [
        Column(title, some, [category[at] for at in some if len(some) > 1], center[some[0]], spread[some[0]])
        for title, some in grouped(features, name.__getitem__).items()
    ]
