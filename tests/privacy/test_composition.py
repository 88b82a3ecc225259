"""Each method against a computation that shares no code with it."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from opacus.accountants import PRVAccountant
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent
from scipy.optimize import brentq
from scipy.stats import norm

from fedpriv.privacy.accounting import Claim
from fedpriv.privacy.composition import compositions
from fedpriv.privacy.events import DiscreteGaussianEvent, GaussianEvent, SkellamEvent, Spend


def composed(event, rates=(1.0,), steps=(100,), delta=1e-5, relation="add-remove"):
    once = np.ones(len(rates), np.int64)
    claim = Claim("local", "instance", relation, delta, 1.0, 1.0, np.array(rates), once, event, event, event)
    return compositions(claim, np.array(steps))


def one_release(multiplier, rate, delta):
    """Balle and Wang's exact Gaussian curve, amplified by sampling."""

    def excess(epsilon):
        near, far = (norm.cdf(sign / 2 / multiplier - epsilon * multiplier) for sign in (1, -1))
        return near - math.exp(epsilon) * far - delta / rate

    return math.log1p(rate * math.expm1(brentq(excess, 0, 100)))


@dataclass(frozen=True)
class Pure:
    each: float
    composes: bool = True

    def epsilon(self, spend, delta, replace):
        return self.each * spend.steps


@pytest.mark.parametrize(("multiplier", "rate", "steps"), [(20, 1.0, 100), (1.5, 0.02, 1000), (4, 0.3, 20)])
@pytest.mark.filterwarnings("ignore:Optimal order", "ignore::RuntimeWarning")
def test_the_gaussian_by_each_method(multiplier, rate, steps):
    found = composed(GaussianEvent(multiplier), [rate], [steps])
    each = one_release(multiplier, rate, 1e-5 / 2 / steps)
    exact = {
        "naive": steps * one_release(multiplier, rate, 1e-5 / steps),
        "advanced": each * math.sqrt(2 * steps * math.log(2e5)) + steps * each * (math.exp(each) - 1),
    }
    for method, epsilon in exact.items():
        assert epsilon * (1 - 1e-9) <= found[method] <= epsilon * 1.005

    orders = [*np.arange(1.1, 11, 0.1), *range(11, 64)]
    divergences = compute_rdp(q=rate, noise_multiplier=multiplier, steps=steps, orders=orders)
    assert found["renyi"] == pytest.approx(get_privacy_spent(orders=orders, rdp=divergences, delta=1e-5)[0], rel=0.01)
    peer = PRVAccountant()
    peer.history = [(multiplier, rate, steps)]
    assert found["pld"] == pytest.approx(peer.get_epsilon(1e-5), abs=0.02)
    assert found["pld"] == min(found.values())


def test_a_swap_is_a_gaussian_of_half_the_noise():
    assert composed(GaussianEvent(10), relation="replace-one") == pytest.approx(composed(GaussianEvent(5)))


def test_each_method_takes_the_client_that_it_leaves_worst_off():
    clients = [(1.0, 4), (0.02, 1500)]
    alone = [composed(GaussianEvent(3), [rate], [steps]) for rate, steps in clients]
    assert alone[0]["pld"] > alone[1]["pld"] and alone[0]["naive"] < alone[1]["naive"]
    together = composed(GaussianEvent(3), *zip(*clients, strict=True))
    assert together == {method: max(each[method] for each in alone) for method in together}


@pytest.mark.parametrize("event", [SkellamEvent(4e10, 1e4, 64), DiscreteGaussianEvent(4e10, 1e4, 64, 10)])
def test_fine_discrete_noise_has_the_gaussians_renyi_bound_and_no_pld(event):
    found, gaussian = composed(event), composed(GaussianEvent(20))
    assert list(found) == ["naive", "advanced", "renyi"]
    assert found["renyi"] == event.epsilon(Spend(1.0, 100), 1e-5, False) == pytest.approx(gaussian["renyi"], rel=0.01)
    assert gaussian["naive"] < found["naive"] < 1.15 * gaussian["naive"]


def test_only_the_methods_that_apply_are_given():
    assert composed(Pure(0.25), delta=0.0) == {"naive": 25}
    assert composed(Pure(0.25, composes=False)) == {}
    assert composed(GaussianEvent(0.01))["advanced"] == math.inf
    assert set(composed(GaussianEvent(1), steps=[0]).values()) == {0}
