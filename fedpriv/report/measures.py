"""How good a model is: its accuracy, plain or balanced, or for regression its R² and RMSE."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fedpriv.report.words import figure, percent, points
from fedpriv.results import Summary


@dataclass(frozen=True)
class Measure:
    key: Literal["accuracy", "r2", "rmse"]
    name: str
    scale: Literal["share", "linear"]
    defined: Callable[[float], str]
    gap: Callable[[float], str]

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    def text(self, value: float) -> str:
        return "undefined" if math.isnan(value) else self.defined(value)

    def phrase(self, value: float) -> str:
        """For a sentence, in which a bare share reads as plain accuracy."""
        return self.text(value) if self is ACCURACY else f"{self.text(value)} in {self.name}"

    def range(self, low: float, high: float) -> str:
        if self.scale == "share":  # rounded outward
            return f"{math.floor(100 * low + 1e-9)} to {math.ceil(100 * high - 1e-9)}%"
        return f"{self.text(low)} to {self.text(high)}"


def _r2(value: float) -> str:
    return f"{value:z.3f}" if abs(value) < 100 else f"{value:.3g}"


ACCURACY = Measure("accuracy", "accuracy", "share", percent, points)
BALANCED = Measure("accuracy", "balanced accuracy", "share", percent, points)
R2 = Measure("r2", "R²", "linear", _r2, _r2)
RMSE = Measure("rmse", "RMSE", "linear", figure, figure)


def part_measure(summary: Summary) -> Measure:
    """For a group or a client. R² would not do there, as it also depends on how much that part's labels vary."""
    return RMSE if summary.is_regression else ACCURACY
