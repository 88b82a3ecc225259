"""Scoring a model on records that it did not train on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.data import Records
from fedpriv.privacy.workload import Floats
from fedpriv.space import Space

_BATCH = 500


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A figure is None where it does not apply, or is not finite."""

    marks: Floats  # for each record: 1 if its class is right and else 0; in regression, its squared error
    loss: float | None
    accuracy: float | None = None
    r2: float | None = None
    rmse: float | None = None

    @property
    def figures(self) -> dict[str, Any]:
        return {"accuracy": self.accuracy, "loss": self.loss, "r2": self.r2, "rmse": self.rmse}


def evaluate(model: nn.Module, records: Records, space: Space) -> Evaluation:
    outputs = predict(model, records.x)
    marks = mark(outputs, records.y, space)
    mean = float(marks.mean())
    if not space.is_regression:
        return Evaluation(marks, finite(float(functional.cross_entropy(outputs, records.y))), accuracy=mean)
    variance = float(records.y.double().var(correction=0))
    return Evaluation(marks, finite(mean), r2=finite(1 - mean / variance) if variance else None, rmse=finite(mean**0.5))


@torch.no_grad()
def predict(model: nn.Module, x: Tensor) -> Tensor:
    return torch.cat([model(batch) for batch in x.split(_BATCH)])


def mark(outputs: Tensor, y: Tensor, space: Space) -> Floats:
    marks = (outputs.reshape(y.shape).double() - y) ** 2 if space.is_regression else outputs.argmax(1) == y
    return marks.numpy(force=True).astype(np.float64)


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
