"""How good a model is: its accuracy, or for regression its R²."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from fedpriv.report.words import percent, points


@dataclass(frozen=True)
class Measure:
    """More is better."""

    key: Literal["accuracy", "r2"]
    name: str
    scale: Literal["share", "linear"]
    text: Callable[[float], str]
    gap: Callable[[float], str]

    @property
    def title(self) -> str:
        return self.name.capitalize()


def _r2(value: float) -> str:
    return "undefined" if math.isnan(value) else f"{value:z.3f}" if value > -100 else f"{value:.3g}"


ACCURACY = Measure("accuracy", "accuracy", "share", percent, points)
R2 = Measure("r2", "R²", "linear", _r2, lambda gap: f"{gap:z.3f}" if gap < 100 else f"{gap:.3g}")
