"""What each composition theorem makes of one mechanism. A run is charged by its event alone; these are to compare."""

import math
from dataclasses import dataclass, replace

import numpy as np
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.rdp import RdpAccountant

from fedpriv.privacy.accounting import Claim
from fedpriv.privacy.events import DiscreteEvent, Event, GaussianEvent, Spend
from fedpriv.privacy.workload import Ints

_ORDERS = 1 + np.geomspace(0.01, 2048, 200)
_WHOLE_ORDERS = np.unique(np.ceil(_ORDERS))  # under sampling, the library's series for the others may not converge


def compositions(claim: Claim, exposures: Ints) -> dict[str, float]:
    """Epsilon at the claim's delta by each method that applies, for the unit that the method leaves worst off."""
    methods = _methods(claim.clients, claim.delta)
    return {name: replace(claim, clients=method).epsilon(exposures) for name, method in methods.items()}


def _methods(event: Event, delta: float) -> dict[str, Event]:
    if not getattr(event, "composes", True):
        return {}
    methods: dict[str, Event] = {"naive": Naive(event)}
    if delta > 0:
        methods["advanced"] = Advanced(event)
    if isinstance(event, GaussianEvent):
        methods |= {"renyi": GaussianRenyi(event.multiplier), "pld": event}
    elif isinstance(event, DiscreteEvent):  # this is how it composes itself
        methods["renyi"] = event
    return methods


@dataclass(frozen=True)
class Naive:
    """Epsilons add up, and so do deltas. Each release keeps its credit for sampling."""

    event: Event

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        return spend.steps * self.event.epsilon(Spend(spend.rate, 1), delta / spend.steps, replace)


@dataclass(frozen=True)
class Advanced:
    """Dwork, Rothblum and Vadhan (2010). The releases share half of delta, and the theorem takes the other half."""

    event: Event

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        each = self.event.epsilon(Spend(spend.rate, 1), delta / 2 / spend.steps, replace)
        if each > 600:
            return math.inf
        return each * (math.sqrt(2 * spend.steps * math.log(2 / delta)) + spend.steps * math.expm1(each))


@dataclass(frozen=True)
class GaussianRenyi:
    """Renyi divergences add up (Mironov 2017). A swap gets no credit for sampling."""

    multiplier: float

    def epsilon(self, spend: Spend, delta: float, replace: bool) -> float:
        if self.multiplier < 1e-6:
            return math.inf
        orders, release = _ORDERS, GaussianDpEvent(self.multiplier / (2 if replace else 1))
        if spend.rate < 1 and not replace:
            orders, release = _WHOLE_ORDERS, PoissonSampledDpEvent(spend.rate, release)
        return float(RdpAccountant(orders).compose(release, spend.steps).get_epsilon(delta))
