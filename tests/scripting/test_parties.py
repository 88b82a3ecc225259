import random
import sys
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from federations import Spy, play, prepared, small, trained

import fedpriv
from fedpriv import Assignment, Dispatch, Party, RunError, UserError
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.resolve import describe, resolve
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.running.training import train

CENTRAL = {"name": "central", "noise_multiplier": 1}


@dataclass
class Constant(fedpriv.ScriptedClient):
    value: float = 1.0

    def act(self, turn):
        turn.memory["turns"] = turn.memory.get("turns", torch.zeros(())) + 1
        return turn.weights.fill_(self.value)

    def metrics(self, ending):
        return {"clients": len(ending.memories), "turns": sum(each["turns"] for each in ending.memories.values())}


class Wishing(fedpriv.ScriptedServer):
    def __init__(self, wish=lambda weights: Dispatch(), passive=False):
        self.wish, self.passive = wish, passive

    def dispatch(self, round, cohort, weights):
        return self.wish(weights)


def findings(**settings):
    setup = prepared(**settings)
    outcome, _ = train(setup, lambda line: None)
    return {name: found for game in setup.games for name, found in game.score(outcome).items()}


def test_each_group_deviates_only_on_its_own_clients_and_in_its_own_rounds():
    parties = {
        "late": Party(client=Constant(7), share=0.25, first_round=2),
        "early": Party(client=Constant(9), ids=(0, 5), last_round=2),
    }
    play(setup := prepared(server=Spy(), parties=parties, client=Constant(3), nodes=2))
    late, early = setup.groups["late"], setup.groups["early"]
    assert len(late) == 3 and early == [0, 5] and not set(late) & {0, 5}
    for seen in setup.server.seen:
        (client,) = seen.clients
        expected = 3 if client not in late + early else 7 if client in late else 9
        is_honest = (expected, seen.round) in ((7, 1), (9, 3))
        assert bool(((seen.update - expected).abs() < 1e-5).all()) != is_honest


def test_a_party_that_has_not_begun_leaves_the_run_as_it_is():
    parties = {
        "c": Party(client=Constant(), count=3, first_round=3),
        "s": Party(server=fedpriv.Imprint(), first_round=3),
    }
    attacked, plain = prepared(parties=parties, server=Spy()), prepared(server=Spy())
    play(attacked), play(plain)
    torch.testing.assert_close(attacked.server.seen[-1].weights, plain.server.seen[-1].weights)
    assert not torch.allclose(attacked.coordinator.weights, plain.coordinator.weights)


def test_two_of_each_kind_are_scored_under_their_own_names():
    parties = {
        "first": {"server": "readout", "server.victims": [2]},
        "second": {"server": "readout", "server.victims": [7], "first_round": 3},
        "few": {"client": Constant(0), "count": 1},
        "more": {"client": Constant(0), "count": 3, "last_round": 2},
        "small": {"observer": {"name": "loss_threshold", "targets": 12}},
        "suite": {"observer": {"name": "membership", "targets": 20, "attacks": ["loss_threshold"]}},
    }
    found = findings(parties=parties)
    assert found.keys() == {"first", "second", "few", "more", "small", "suite-loss_threshold"}
    origins = [(set(found[name].arrays["client"]), set(found[name].arrays["round"])) for name in ("first", "second")]
    assert origins == [({2}, {1}), ({7}, {3})]
    assert [found[name].metrics for name in ("few", "more")] == [{"clients": 1, "turns": 3}, {"clients": 3, "turns": 6}]
    assert not set(found["small"].arrays["row"]) & set(found["suite-loss_threshold"].arrays["row"])


def test_a_shipped_attack_plays_from_any_clients():
    attack = {"name": "passive_membership", "targets": 30}
    found = findings(parties={"a": {"client": attack, "ids": [4, 9]}, "b": {"client": attack, "ids": [1]}}, rounds=4)
    for name, own in (("a", {4, 9}), ("b", {1})):
        assert found[name].metrics["observed"] == 1 and not own & set(found[name].arrays["client"])


def test_a_drawn_group_spares_named_victims_and_a_deviant_victim_is_pointed_out():
    for seed in range(3):
        parties = {"bad": Party(client=Constant(), count=10)}
        setup = prepared(parties=parties, server=fedpriv.Readout(victims=(3, 7)), seed=seed)
        assert set(setup.groups["bad"]) == set(range(12)) - {3, 7}
    assert "may fail for that reason" in prepared(client=Constant(), server="readout").notes[-1]


@pytest.mark.parametrize(
    ("server", "privacy", "holds"),
    [
        (Wishing(), CENTRAL, False),
        (Wishing(lambda weights: Dispatch(watch=(1,), informed=False)), CENTRAL, False),
        (Wishing(lambda weights: Dispatch(watch=(1,)), passive=True), CENTRAL, True),
        (Wishing(lambda weights: Dispatch(watch=(1,), discard=(2,))), {"name": "local", "noise_multiplier": 1}, True),
    ],
)
def test_an_unknown_server_voids_only_a_guarantee_that_trusts_it(server, privacy, holds):
    play(setup := prepared(parties={"mine": Party(server=server, first_round=2)}, privacy=privacy))
    guarantee = setup.node.plan.guarantee(setup.coordinator.ledger)
    assert (guarantee.epsilon is not None, guarantee.nominal_epsilon is None) == (holds, holds)
    assert any("no guarantee" in note for note in setup.notes) != holds


def test_a_server_cannot_reach_the_global_model_through_its_argument():
    vandal = Wishing(lambda weights: (weights.zero_(), Dispatch())[1], passive=True)
    assert torch.equal(trained(server=vandal), trained())


class Scribbler(fedpriv.ScriptedClient):
    def act(self, turn):
        self.briefing.prior.x.zero_()


def test_a_script_cannot_spoil_the_auxiliary_records_of_other_parties_and_arms():
    play(setup := prepared(client=Scribbler()))
    assert setup.world.dataset.auxiliary.x.all()


def global_draws(like):
    return (torch.randn_like(like) + np.random.normal() + random.random()) / 10  # noqa: NPY002


class Jitter(fedpriv.ScriptedClient):
    def act(self, turn):
        return global_draws(turn.weights)


class Shaking(fedpriv.Defense):
    def transform(self, update, key, memory):
        return update + global_draws(update)


class Shaky(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x + global_draws(x) if self.training else x)


@pytest.mark.parametrize(
    "settings",
    [
        {"client": Jitter()},
        {"defense": Shaking()},
        {"server": Wishing(lambda weights: crafting(global_draws(weights)))},
        {"model": lambda: Shaky(8, 3)},
    ],
)
def test_code_that_draws_from_a_global_generator_repeats(settings):
    assert torch.equal(trained(**settings), trained(**settings))


def crafting(weights):
    return Dispatch(crafted=(Assignment(weights * 2, [1]),))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"server": Wishing(crafting, passive=True)}, "is passive, but"),
        ({"server": Wishing(lambda weights: Dispatch(discard=np.array([1])), passive=True)}, "is passive, but"),
        ({"server": Wishing(lambda weights: Dispatch(watch=(12,)))}, "named client 12 .* from 0 to 11"),
        ({"server": Wishing(lambda weights: None)}, "Return a fedpriv.Dispatch"),
        ({"server": Wishing(lambda weights: crafting(weights[:3]))}, r"shape \(3,\)"),
        ({"server": Wishing(lambda weights: 1 / 0)}, r"test_parties.py, line \d+, with ZeroDivisionError"),
        ({"client": Constant(), "parties": {"x": Party(client=Constant(torch.inf), count=1)}}, "not finite"),
        ({"server": Wishing(crafting), "parties": {"x": Party(server=Wishing(crafting))}}, "both craft"),
    ],
)
def test_a_faulty_script_stops_the_run_with_one_message(settings, message):
    with pytest.raises(RunError, match=message):
        trained(**settings)


@pytest.mark.parametrize(
    ("role", "base", "defined", "lacking"),
    [("server", fedpriv.ScriptedServer, "observe", "dispatch"), ("client", fedpriv.ScriptedClient, "action", "act")],
)
def test_a_script_that_would_do_nothing_is_refused(role, base, defined, lacking):
    script = type("Idle", (base,), {defined: lambda self, given: None, "__module__": __name__})
    with pytest.raises(UserError, match=f"no method {lacking} of its own"):
        prepared(**{role: script()})


VIGILANT = {"client": "vigilant"}


@pytest.mark.parametrize(
    ("parties", "message"),
    [
        ({"a": "imprint"}, "Name a party and its role"),
        ({"a": {"count": 2}}, "parties.a.count: this party has no role"),
        ({"a/b": VIGILANT}, "cannot name one"),
        ({"a": VIGILANT | {"server": "readout"}}, "parties.a.client: this party is a server already"),
        ({"a": VIGILANT | {"count": 2, "share": 0.5}}, "parties.a.share: count says already"),
        ({"a": VIGILANT | {"share": 0.01}}, "parties.a.share: that is 0 of the 12"),
        ({"a": VIGILANT | {"share": 5}}, "parties.a.share: 5 will not do"),
        ({"a": VIGILANT | {"ids": [12]}}, "no client 12"),
        ({"a": VIGILANT | {"ids": [1]}, "b": VIGILANT | {"ids": [1]}}, "belongs to parties.a"),
        ({"a": VIGILANT | {"count": 8}, "b": VIGILANT | {"count": 8}}, "where 4 are free"),
        ({"a": VIGILANT, "b": VIGILANT}, "leave it no client"),
        ({"a": VIGILANT | {"first_round": 4}}, "never comes"),
        ({"a": VIGILANT | {"first_round": 3, "last_round": 2}}, "comes before"),
        ({"a": VIGILANT | {"frist_round": 2}}, "parties.a.frist_round: .* no such key"),
        ({"a": {"server": "readout", "server.victmis": 2}}, "Did you mean server.victims"),
        ({"a": {"server": "readout", "server.rounds": 1, "first_round": 2}}, "parties.a.server.victims: no victim"),
        ({"a": {"observer": "loss_threshold", "first_round": 2}}, "no such key"),
        ({"a": {"observer": fedpriv.Observer()}}, "would score nothing"),
        ({"a": {"server": "imprint"}, "b": {"server": "readout"}}, "attack the same client in round 1"),
        ({"a": VIGILANT | {"count": 1}, "A": VIGILANT | {"count": 1}}, "would be scored as"),
    ],
)
def test_a_mistake_is_refused_before_round_one(parties, message):
    with pytest.raises(UserError, match=message):
        prepared(parties=parties)


def test_layers_change_and_remove_parties_and_a_config_repeats_them():
    shared = {"a": VIGILANT | {"count": 2}, "b": {"server": {"name": "imprint", "victims": [7]}, "first_round": 2}}
    arms = {
        "same": {},
        "resized": {"parties.a.ids": [3]},
        "without": {"parties.b": None},
        "swapped": {"parties": {"b": Party(client=Constant(2), count=1)}},
    }
    layers = {name: [Layer.of({"parties": shared}), Layer.of(arm)] for name, arm in arms.items()}
    configs = {name: resolve(each) for name, each in layers.items()}
    assert configs["same"].parties["b"] == Party(server=fedpriv.Imprint(victims=(7,)), first_round=2)
    assert configs["resized"].parties["a"] == Party(client=fedpriv.Vigilant(), ids=(3,))
    assert list(configs["without"].parties) == ["a"]
    assert configs["swapped"].parties["b"] == Party(client=Constant(2), count=1)
    for name in ("same", "resized", "without"):
        assert resolve([Layer.of(describe(configs[name]))]) == configs[name]


@dataclass(frozen=True)
class Oracle(fedpriv.MembershipAttack):
    """It is told the answer, to test the scoring."""

    members: ClassVar[list] = []

    def score(self, model, x, y, prior):
        return (x[:, None] == self.members[0]).all(2).any(1).float()


def test_a_users_membership_attack_is_scored_against_the_truth():
    setup = prepared(observer=Oracle(targets=60))
    Oracle.members[:] = [setup.stage.train.x[setup.stage.holdings.rows]]
    metrics = setup.games[-1].score(train(setup, lambda line: None)[0])["Oracle"].metrics
    assert (metrics["auc"], metrics["accuracy"], metrics["targets"]) == (1, 1, 60)


MODULE = """
import fedpriv

class Scaled(fedpriv.ScriptedClient):
    def __init__(self, factor: float = 1.0):
        self.factor = factor
"""


def test_a_module_beside_the_scenario_is_found_again_with_its_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        (folder / "beside_it.py").write_text(MODULE)
        (folder / "mine.yaml").write_text("client: {_target_: beside_it.Scaled, factor: 3}")
    written = describe(read_scenario({"scenario": tmp_path / "one" / "mine.yaml"}).arms["run"])
    sys.path.remove(str(tmp_path / "one"))
    del sys.modules["beside_it"]
    again = resolve([Layer.of(written)]).client
    assert again.factor == 3
    with pytest.raises(UserError, match="Rename your file"):  # it would silently get the first one's code
        read_scenario({"scenario": tmp_path / "two" / "mine.yaml"})

    in_python = describe(read_scenario(small(client=type(again)(5))).arms["run"])
    with pytest.raises(UserError, match="was a Python object"):
        resolve([Layer.of(in_python)])
    del sys.modules["beside_it"]


@pytest.mark.parametrize(("unit", "told"), [("instance", True), ("user", False)])
def test_a_run_says_that_made_up_updates_escape_a_guarantee_for_records(unit, told):
    class Leaky(fedpriv.ScriptedClient):
        def act(self, turn):
            return turn.weights * turn.x.sum()

    notes = prepared(client=Leaky(), privacy={"name": "local", "unit": unit}).notes
    assert any("does not cover the records" in note for note in notes) == told
