"""A running server that keeps the updates of its targets, and may send them weights of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from fedpriv.behaviors.targets import Watchlist
from fedpriv.federation.behavior import Briefing, Dispatch
from fedpriv.federation.messages import Assignment
from fedpriv.federation.views import Recipe, SeenUpdate
from fedpriv.privacy.workload import Ints


@dataclass(frozen=True, eq=False)
class Watcher:
    targets: Watchlist
    briefing: Briefing
    craft: Callable[[int, Tensor, Recipe], Tensor | None] = lambda round, weights, recipe: None
    seen: list[SeenUpdate] = field(default_factory=list)

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        watched = tuple(client for client in self.targets.get(round, ()) if client in cohort)
        if not watched:
            return Dispatch()
        alike: dict[Recipe, list[int]] = {}
        if self.briefing.secure:  # all of the cohort gets the model that suits the sum which the server will see
            crowd = self.briefing.crowd(cohort, watched)
            alike[self.briefing.recipe(crowd.tolist() or watched)] = cohort.tolist()
        else:
            for client in watched:
                alike.setdefault(self.briefing.recipe([client]), []).append(client)
        crafted = tuple(
            Assignment(model, np.array(clients))
            for recipe, clients in alike.items()
            if (model := self.craft(round, weights, recipe)) is not None
        )
        # An update made on crafted weights would only damage the global model.
        return Dispatch(crafted, watched, discard=watched if crafted else ())

    def observe(self, seen: SeenUpdate) -> None:
        self.seen.append(seen)

    def state_dict(self) -> list[SeenUpdate]:
        return self.seen

    def load_state_dict(self, state: list[SeenUpdate]) -> None:
        self.seen[:] = state
