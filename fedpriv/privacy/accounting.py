"""From a ledger to epsilon, and from epsilon to noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from fedpriv.privacy.events import Event, Spend
from fedpriv.privacy.guarantee import Against, Guarantee, Placement, Relation, Unit
from fedpriv.privacy.workload import Floats, Ints


@dataclass(frozen=True, eq=False)
class Claim:
    """The release that each adversary sees, and how often each client's data stands behind it."""

    placement: Placement
    unit: Unit
    relation: Relation
    delta: float
    noise_multiplier: float | None  # both are None for a defense's own claim
    clip: float | None
    rates: Floats  # for each client, the chance that one of its units is in a release
    releases: Ints  # for each client, in a round that it is exposed to
    server: Event | None
    clients: Event  # the weakest of those claimed: a client sees the models, and may know a part of the noise
    public: Event
    per_parameter_epsilon: float | None = None
    vouched_by: str | None = None

    def epsilon(self, exposures: Ints) -> float:
        """The largest among the adversaries. Infinite without noise."""
        return self._worst(self.clients, exposures)[0]

    def guarantee(self, exposures: Ints) -> Guarantee:
        epsilon, spend = self._worst(self.clients, exposures)
        server = math.inf if self.server is None else self._worst(self.server, exposures)[0]
        return Guarantee(
            placement=self.placement,
            unit=self.unit,
            relation=self.relation,
            epsilon=finite(epsilon),
            delta=self.delta,
            against=Against(finite(server), finite(epsilon), finite(self._worst(self.public, exposures)[0])),
            replace_one_epsilon=finite(self._worst(self.clients, exposures, replace=True)[0]),
            noise_multiplier=self.noise_multiplier,
            clip=self.clip,
            sampling_rate=spend.rate,
            steps=spend.steps,
            per_parameter_epsilon=self.per_parameter_epsilon,
            vouched_by=self.vouched_by,
        )

    def _worst(self, event: Event, exposures: Ints, replace: bool = False) -> tuple[float, Spend]:
        """Branch and bound over the clients: epsilon grows with both the rate and the steps."""
        replace |= self.relation == "replace-one"
        worst = 0.0, Spend(float(self.rates.max()), 0)
        frontier = _frontier(self.rates, self.releases * exposures)
        pending = [frontier] if frontier else []
        while pending:
            part = pending.pop()
            corner = Spend(part[0].rate, part[-1].steps)
            bound = event.epsilon(corner, self.delta, replace)
            bound = bound if bound >= 0 else math.inf  # a user's event that gives NaN or less than 0 proves nothing
            if bound >= worst[0] and len(part) == 1:
                worst = bound, corner
            elif bound > worst[0]:
                pending += [part[len(part) // 2 :], part[: len(part) // 2]]
        return worst


def _frontier(rates: Floats, steps: Ints) -> list[Spend]:
    """The spends that no other exceeds in both rate and steps, by falling rate."""
    # Of the clients at the highest rate, one dominates all with no more steps. Often that leaves nobody to sort.
    first = int(np.argmax(np.where(rates == rates.max(), steps, -1)))
    rest = np.flatnonzero(steps > steps[first])
    order = np.append(first, rest[np.lexsort((-steps[rest], -rates[rest]))])
    leads = np.diff(np.maximum.accumulate(steps[order]), prepend=0) > 0
    return [Spend(float(rates[client]), int(steps[client])) for client in order[leads]]


def finite(value: float) -> float | None:
    """As JSON can hold it."""
    return value if math.isfinite(value) else None


def calibrate(epsilon_at: Callable[[float], float], target: float) -> float | None:
    """The least noise multiplier, to 0.02%, whose epsilon does not exceed `target`. None if no noise is enough."""

    @cache
    def excess(log_multiplier: float) -> float:
        return math.log(min(max(epsilon_at(math.exp(log_multiplier)) / target, 1e-9), 1e9))

    high = math.log(4)
    while excess(high) > 0:
        high += 1
        if high > math.log(1e7):
            return None
    while excess(high - 1) <= 0:
        high -= 1
    found = float(scipy.optimize.brentq(excess, high - 1, high, xtol=1e-4))
    while excess(found) > 0:
        found += 1e-4
    return math.exp(found)
