"""The epsilon that is reported when trust is broken, against the noise that is really left."""

from dataclasses import replace

import numpy as np
import pytest
from federations import Blobs, Spy, play, prepared, small
from stops import whole_and_killed

import fedpriv
from fedpriv.federation.behavior import Dispatch
from fedpriv.privacy.events import Spend
from fedpriv.privacy.workload import Ledger

PRIVACY = {"name": "distributed", "noise_multiplier": 4.0}
UNROUNDED = {"name": "local", "noise_multiplier": 0}
WIDE = {"data": Blobs(features=100), "model": "mlp", "rounds": 1, "algorithm": {"lr": 1.0}}


class Stalker(Spy):
    """It watches client 0 in the first round."""

    def dispatch(self, round, cohort, weights):
        return Dispatch(watch=(0,) if round == 1 else ())


def guarantee(**settings):
    play(setup := prepared(**{"privacy": PRIVACY} | settings))
    held = setup.node.plan.guarantee(setup.coordinator.ledger)
    assert setup.node.plan.epsilon(setup.coordinator.ledger) == held.epsilon
    return held, setup


def epsilon_with(setup, shares, steps, rate=1.0, swap=False):
    return pytest.approx(setup.node.plan.channel.event(shares).epsilon(Spend(rate, steps), 1e-5, swap))


@pytest.mark.parametrize("way", ["ideal", "protocol"])
@pytest.mark.parametrize(
    ("threat", "tolerance", "hidden", "added"),
    [
        ({}, {"dropouts": 0.25, "colluders": 0.25}, 12 / 6, 12 / 6),
        ({"withholders": 0.25, "colluders": 0.25}, {"colluders": 0.5}, 6 / 6, 9 / 6),
        ({"withholders": 0.5}, {}, 6 / 12, 6 / 12),
        ({"colluders": 0.75}, {"colluders": 0.5}, 3 / 6, 12 / 6),
        ({"server": "sybils"}, {}, 1 / 12, None),
        ({"server": "dead_models"}, {}, 12 / 12, None),
    ],
)
def test_the_ledger_counts_the_very_noise_that_the_server_and_the_public_face(way, threat, tolerance, hidden, added):
    settings = {"threat": threat, "tolerance": tolerance, "secure_aggregation": way, **WIDE}
    noisy, clean = (prepared(privacy=PRIVACY | {"noise_multiplier": z}, server=Stalker(), **settings) for z in (4, 0))
    play(noisy), play(clean)
    (seen,), (bare,) = noisy.server.seen, clean.server.seen
    ledger, shares = noisy.coordinator.ledger, noisy.node.plan.channel.shares
    noise = float((seen.update - bare.update).std())
    assert noise * len(seen.clients) == pytest.approx(4 * hidden**0.5, rel=0.02)
    assert noise == pytest.approx(seen.recipe.noise, rel=0.02)
    assert [count / shares for count, turns in ledger.server_cover.items() if turns[0]] == [hidden]
    in_model = float((noisy.coordinator.weights - clean.coordinator.weights).std()) * 12
    assert in_model == pytest.approx(4 * (added or 0) ** 0.5, rel=0.02)
    assert [count / shares for count in ledger.public_cover] == [added] * bool(added)


def test_within_the_tolerance_the_claim_stands():
    threat = {"dropouts": 0.2, "colluders": 0.17, "withholders": 0.09}
    held, setup = guarantee(tolerance={"dropouts": 0.25, "colluders": 0.25}, threat=threat, rounds=10)
    assert held.nominal_epsilon is None
    assert (held.against.server, held.epsilon) == (epsilon_with(setup, 6, 10), epsilon_with(setup, 5, 10))


@pytest.mark.parametrize("noise", ["skellam", "discrete_gaussian"])
def test_colluders_raise_the_epsilon_against_the_server_alone(noise):
    privacy = PRIVACY | {"noise": noise}
    nominal, _ = guarantee(privacy=privacy)
    held, setup = guarantee(privacy=privacy, threat={"colluders": 0.75})
    assert held.epsilon == held.against.server == epsilon_with(setup, 3, 3)
    assert held.replace_one_epsilon == epsilon_with(setup, 3, 3, swap=True)
    assert (held.against.clients, held.against.public) == pytest.approx((nominal.epsilon, nominal.against.public))
    assert (held.nominal_epsilon, held.nominal_shares, held.fewest_shares) == (nominal.epsilon, 12, 3)


def test_withholders_raise_it_against_everyone_and_records_keep_their_sampling():
    settings = {"privacy": PRIVACY | {"unit": "instance"}, "algorithm.batch_size": 2}
    held, setup = guarantee(threat={"withholders": 0.5}, **settings)
    assert held.against.server == held.against.public == epsilon_with(setup, 6, 3, rate=0.2)
    assert held.epsilon == held.against.clients == epsilon_with(setup, 5, 3, rate=0.2)


def test_one_round_among_sybils_is_charged_as_one_share_beside_the_whole_rounds():
    held, setup = guarantee(server=Stalker(), threat={"server": "sybils"})
    alone, whole = (setup.node.plan.channel.event(shares) for shares in (1, 12))
    # Divergences add, and each is inversely proportional to its variance.
    together = replace(alone, variance=1 / (1 / alone.variance + 2 / whole.variance))
    assert held.epsilon == pytest.approx(together.epsilon(Spend(1.0, 1), 1e-5, False), rel=1e-3)
    assert held.against.public == epsilon_with(setup, 12, 3)  # the public never saw that round


def test_a_server_that_acts_on_what_it_saw_passes_it_on():
    _, setup = guarantee(threat={"colluders": 0.75})
    held = setup.node.plan.guarantee(replace(setup.coordinator.ledger, acted_on_updates=True))
    assert held.against.public == held.against.server


def test_dead_models_leave_the_guarantee_whole():
    held, _ = guarantee(server=Stalker(), threat={"server": "dead_models"})
    assert held == guarantee()[0]


def test_colluders_who_hold_enough_key_shares_leave_a_client_its_own_noise_alone():
    settings = {"threat": {"colluders": 0.5}, "tolerance": {"dropouts": 0.5}, "rounds": 1, "server": Spy()}
    ideal, _ = guarantee(**settings)
    held, setup = guarantee(secure_aggregation="protocol", **settings | {"server": Spy()})
    assert ideal.nominal_epsilon is None
    assert held.epsilon == epsilon_with(setup, 1, 1)
    assert [seen.clients for seen in setup.server.seen] == [(client,) for client in range(6)]


def test_the_worst_off_honest_client_is_found_when_cohorts_vary():
    held, setup = guarantee(threat={"colluders": 0.5}, cohort=4, rounds=9)
    channel, cohorts = setup.node.plan.channel, setup.briefing.cohorts()
    precision = np.zeros(12)
    for _ in range(9):
        honest = (cohort := next(cohorts))[cohort < 6]
        precision[honest] += 1 / max(len(honest), 1)
    worst = replace(channel.event(1), variance=channel.event(1).variance / precision.max())
    assert np.ptp(precision[:6]) > 0.1
    assert held.against.server == pytest.approx(worst.epsilon(Spend(1.0, 1), 1e-5, False), rel=1e-3)


@pytest.mark.parametrize("way", ["ideal", "protocol"])
def test_a_dropouts_share_is_not_counted(way):
    threat = {"dropouts": 0.3, "withholders": 0.25}
    settings = {"threat": threat, "tolerance": {"dropouts": 0.5}, "secure_aggregation": way, "rounds": 1}
    _, setup = guarantee(server=Spy(), **settings)
    honest = [client for client in setup.server.seen[0].clients if client < 9]
    ((shares, turns),) = setup.coordinator.ledger.server_cover.items()
    assert 0 < shares == len(honest) < 9
    assert np.flatnonzero(turns).tolist() == honest


def test_one_colluder_costs_no_more_than_was_claimed_against_one_curious_client():
    held, _ = guarantee(threat={"colluders": 0.1})
    assert (held.nominal_epsilon, held.fewest_shares, held.epsilon) == (None, 11, guarantee()[0].epsilon)
    assert held.against.server == pytest.approx(held.epsilon)


@pytest.mark.parametrize("colluders", [10, 11])
def test_a_sum_that_is_given_up_still_exposes_whom_the_colluders_can_unmask(colluders):
    threat = {"colluders": (colluders + 0.1) / 12, "dropouts": 0.4}
    held, setup = guarantee(secure_aggregation="protocol", tolerance={"dropouts": 0.2}, threat=threat, rounds=1)
    assert setup.coordinator.ledger.gave_up_a_round
    assert held.epsilon == epsilon_with(setup, 1, 1)
    assert held.epsilon == pytest.approx(3.63, abs=0.01)


@pytest.mark.parametrize("worst", ["smallest", "largest"])
def test_a_thinly_covered_client_is_charged_at_its_own_sampling_rate(worst):
    setup = prepared(privacy=PRIVACY | {"unit": "instance"}, **{"algorithm.batch_size": 2})
    plan = setup.node.plan
    plan = replace(plan, claim=replace(plan.claim, rates=np.repeat([0.1, 0.4], 6)))
    client, ledger = 11 if worst == "smallest" else 0, Ledger.empty(12)
    ledger.charge(np.array([client]))
    ledger.note_cover(ledger.server_cover, np.array([client]), 1)
    assert plan.guarantee(ledger).against.server == epsilon_with(setup, 1, 1, rate=plan.claim.rates[client])


def test_shares_are_sized_for_the_smallest_of_uneven_waves():
    algorithm = {"name": "dssgd", "schedule": "asynchronous", "in_flight": 5}
    held, setup = guarantee(algorithm=algorithm, clients=11, rounds=1)
    assert sorted(setup.coordinator.ledger.server_cover) == [5, 6]
    assert (setup.node.plan.channel.shares, held.fewest_shares) == (5, None)


def test_the_recipe_counts_the_rounding_of_those_who_withhold():
    settings = WIDE | {"privacy": {"name": "distributed", "noise_multiplier": 0, "bits": 10}}
    play(setup := prepared(threat={"withholders": 0.75}, server=Spy(), **settings))
    play(exact := prepared(server=Spy(), secure_aggregation="ideal", **settings | {"privacy": UNROUNDED}))
    (seen,), (bare,) = setup.server.seen, exact.server.seen
    assert seen.recipe.noise == pytest.approx(setup.node.plan.channel.step / (6 * 12) ** 0.5)
    assert float((seen.update - bare.update).std()) == pytest.approx(seen.recipe.noise, rel=0.05)


def test_a_resumed_run_remembers_the_shares_that_were_withheld(tmp_path):
    settings = small(privacy=PRIVACY, threat={"withholders": 0.5}, cohort=6, rounds=4, checkpoint_seconds=0)
    whole, broken = whole_and_killed(tmp_path, 3, **settings)
    assert whole.summary.privacy.epsilon > whole.summary.privacy.nominal_epsilon
    assert fedpriv.resume(broken).summary.privacy == whole.summary.privacy


def test_a_withholder_that_colluders_expose_is_not_shown_as_a_victim():
    threat = {"colluders": 0.5, "withholders": 0.25}
    _, setup = guarantee(secure_aggregation="protocol", tolerance={"dropouts": 0.5}, threat=threat, server=Spy())
    assert {seen.clients for seen in setup.server.seen} == {(0,), (1,), (2,)}
