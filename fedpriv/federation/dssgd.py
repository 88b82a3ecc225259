"""Distributed selective SGD (Shokri and Shmatikov 2015): clients take turns, and share a part of their changes."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from fedpriv.errors import UserError
from fedpriv.federation.algorithms import FedAvg
from fedpriv.privacy.selection import Selection, Sharing
from fedpriv.privacy.workload import Ints, Workload
from fedpriv.settings import Count, NonNegative, Positive, Share

_IN_FLIGHT = 10
_OWN_MODELS_LIMIT = 8 * 2**30


@dataclass(frozen=True, kw_only=True)
class Dssgd(FedAvg):
    """In its turn a client downloads, trains as in FedAvg, and uploads. The server adds the upload as it is."""

    batch_size: Count | None = 32
    upload: Share = 0.1
    download: Share = 1.0
    selection: Literal["largest", "threshold"] = "largest"
    threshold: NonNegative = 1e-4
    bound: Positive | None = None  # on each uploaded value
    schedule: Literal["round_robin", "random", "asynchronous"] = "round_robin"
    in_flight: Annotated[int, Field(ge=2)] | None = None  # clients that train at once, when asynchronous
    decay: Share = 0.8

    def workload(self, sizes: Ints, cohort: int, rounds: int, dimension: int) -> Workload:
        upload, download = (math.ceil(share * dimension) for share in (self.upload, self.download))
        if download < dimension and (size := 4 * dimension * len(sizes)) > _OWN_MODELS_LIMIT:
            raise UserError(
                f"algorithm.download: below 1 each client keeps a model, which would take {size / 2**30:,.1f} GiB. "
                f"The limit is {_OWN_MODELS_LIMIT // 2**30}. Use 1, fewer clients or a smaller model."
            )
        selection = Selection(upload, self.bound, self.threshold, ranked=self.selection == "largest")
        sharing = Sharing(self._wave(cohort), self.schedule != "round_robin", selection, download, self.decay)
        return replace(super().workload(sizes, cohort, rounds, dimension), sharing=sharing)

    def _wave(self, cohort: int) -> int:
        if self.schedule != "asynchronous":
            if self.in_flight is not None:
                raise UserError(
                    f"algorithm.in_flight: under {self.schedule} one client trains at a time. "
                    "Add algorithm.schedule=asynchronous."
                )
            return 1
        if (self.in_flight or 0) > cohort:
            raise UserError(f"algorithm.in_flight: {self.in_flight} is more than the {cohort} clients. Lower it.")
        return self.in_flight or min(_IN_FLIGHT, cohort)
