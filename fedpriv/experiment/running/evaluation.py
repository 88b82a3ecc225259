"""Scoring a model on records that it did not train on."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fedpriv.attacks.devices import device_of
from fedpriv.data import Records
from fedpriv.models.loss import Loss
from fedpriv.privacy.accounting import finite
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


def evaluate(model: nn.Module, records: Records, space: Space, loss_of: Loss) -> Evaluation:
    outputs = predict(model, records.x)
    marks = mark(outputs, records.y, space)
    mean, loss = float(marks.mean()), finite(float(loss_of(outputs, records.y).mean()))
    if not space.is_regression:
        return Evaluation(marks, loss, accuracy=mean)
    variance = float(records.y.double().var(correction=0)) * space.label_spread**2
    return Evaluation(marks, loss, r2=finite(1 - mean / variance) if variance else None, rmse=finite(mean**0.5))


@torch.no_grad()
def predict(model: nn.Module, x: Tensor) -> Tensor:
    """On the model's device. The outputs come back to the host."""
    device = device_of(model)
    return torch.cat([model(batch.to(device)) for batch in x.split(_BATCH)]).cpu()


def mark(outputs: Tensor, y: Tensor, space: Space) -> Floats:
    if space.is_regression:  # in the label's own units
        return ((outputs[:, 0].double() - y) * space.label_spread).square().numpy(force=True)
    return (outputs.argmax(1) == y).double().numpy(force=True)
