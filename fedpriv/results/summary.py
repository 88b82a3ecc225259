"""The contents of `summary.json` and `rounds.jsonl`. Neither holds a seed.

A field that joins a format has a default, so that the folders written before it still open.
"""

import math
from dataclasses import dataclass, field

from fedpriv.privacy.guarantee import Guarantee
from fedpriv.results.audit import Audit

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RoundLine:
    """The figures on the test set, and `epsilon`, are None in a round that is not evaluated."""

    round: int
    clients: int
    seconds: float
    train_loss: float | None
    accuracy: float | None = None
    loss: float | None = None
    epsilon: float | None = None
    r2: float | None = None
    rmse: float | None = None
    bytes_up: int | None = None  # what all of the round's clients would send
    bytes_down: int | None = None  # and receive
    checksum: int | None = None  # of the global weights, by which a round that is played again is checked


@dataclass(frozen=True)
class Federation:
    clients: int
    cohort: int
    records: int
    test_records: int
    parameters: int
    secure_aggregation: bool
    engine: str


@dataclass(frozen=True, kw_only=True)
class Summary:
    format_version: int = FORMAT_VERSION
    accuracy: float | None  # None for regression, where the next two stand in its place
    r2: float | None = None
    rmse: float | None = None
    loss: float | None
    rounds: int
    stopped_by_budget: bool
    round_seconds: float | None  # the median, evaluation left out
    seconds: float  # training, evaluation and attacks
    bytes_up: int | None = None  # over all clients and rounds
    bytes_down: int | None = None
    privacy: Guarantee
    attacks: dict[str, dict[str, float]] = field(default_factory=dict)
    parties: dict[str, list[int]] = field(default_factory=dict)  # the clients of each named group
    audit: Audit | None = None
    federation: Federation
    events: dict[str, int]  # how often, say, a contribution was not finite or a coordinate wrapped
    versions: dict[str, str]
    notes: list[str] = field(default_factory=list)  # how the model was converted, and what its user should know
    data_notes: list[str] = field(default_factory=list)  # what the reader understood; no guarantee covers them

    @property
    def is_regression(self) -> bool:
        return self.accuracy is None

    @property
    def quality(self) -> float:
        """Accuracy, or for regression R². NaN if the test labels are all equal, or a prediction is not finite."""
        return next((figure for figure in (self.accuracy, self.r2) if figure is not None), math.nan)
