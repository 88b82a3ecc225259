"""What the `model` key chooses."""

from typing import Protocol, runtime_checkable

from torch import nn

from fedpriv.space import Space


@runtime_checkable
class ModelChoice(Protocol):
    def build(self, space: Space) -> nn.Module:
        """A new module that maps a batch of records to `space.outputs` numbers for each: logits, or a prediction."""
