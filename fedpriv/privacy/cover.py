"""The epsilon that really holds under distributed DP, from the noise shares that really hid each client.

Who drops out, withholds or colludes never depends on anyone's data. So each release can be charged as it happened.
"""

import math
from dataclasses import astuple, replace

import numpy as np

from fedpriv.privacy.accounting import Claim
from fedpriv.privacy.discrete import DiscreteChannel
from fedpriv.privacy.events import ORDERS
from fedpriv.privacy.guarantee import Against, Guarantee
from fedpriv.privacy.workload import Cover, Ledger

_RATE_LEVELS = 0.25, 0.5, 0.75, 1.0  # each client's rate is rounded up to one of these quantiles: curves are costly


def is_thinned(channel: DiscreteChannel, ledger: Ledger) -> bool:
    """Whether some release had fewer shares than were counted on."""
    return any(shares < channel.shares for shares in ledger.server_cover)


def what_holds(nominal: Guarantee, claim: Claim, channel: DiscreteChannel, ledger: Ledger) -> Guarantee:
    """For the worst-off honest client."""
    if not is_thinned(channel, ledger) or nominal.epsilon is None:
        return nominal
    # A server that acts on what it saw may pass all of it on.
    public = ledger.server_cover if ledger.acted_on_updates else ledger.public_cover
    adversaries = (ledger.server_cover, 0), (public, 1), (public, 0)  # another client knows one share, its own
    spent = [_worst(claim, channel, cover, known, False) for cover, known in adversaries]
    swapped = [_worst(claim, channel, cover, known, True) for cover, known in adversaries[:2]]
    # Never below the nominal figures, which also charge the releases that were given up.
    server, clients, seen = map(_at_least, astuple(nominal.against), spent)
    epsilon = _at_least(nominal.epsilon, max(server, clients))
    return replace(
        nominal,
        epsilon=epsilon,
        against=Against(server, clients, seen),
        replace_one_epsilon=max(*swapped, nominal.replace_one_epsilon or 0),
        nominal_epsilon=nominal.epsilon if epsilon > nominal.epsilon else None,
        nominal_shares=channel.shares,
        fewest_shares=min(ledger.server_cover),
    )


def _at_least(nominal: float, spent: float) -> float:
    """The same releases, added up in another order, must not pass for a broken claim."""
    return spent if spent > nominal * (1 + 1e-12) else nominal


def _worst(claim: Claim, channel: DiscreteChannel, cover: Cover, known: int, swap: bool) -> float:
    from dp_accounting.rdp import compute_epsilon  # slow to import

    if not cover:
        return 0.0
    events = [channel.event(max(shares - known, 1)) for shares in cover]  # nobody knows the client's own
    releases = np.stack(list(cover.values()), axis=1) * claim.releases[:, None]
    levels = np.quantile(claim.rates, _RATE_LEVELS, method="higher")
    rates = levels[np.searchsorted(levels, claim.rates)]
    # The library converts one client at a time. Its formula finds the one that is worth converting.
    slack = np.log1p(-1 / ORDERS) - (math.log(claim.delta) + np.log(ORDERS)) / (ORDERS - 1)
    worst = 0.0
    for rate in np.unique(rates):
        curves = np.stack([event.curve(float(rate), swap) for event in events])
        spent = np.unique(releases[rates == rate], axis=0) @ curves
        worst = max(worst, float(compute_epsilon(ORDERS, spent[(spent + slack).min(1).argmax()], claim.delta)[0]))
    return worst
