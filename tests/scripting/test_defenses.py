import math
from dataclasses import dataclass, replace
from typing import ClassVar

import pytest
import torch
from dp_accounting import get_epsilon_gaussian
from federations import Blobs, Spy, play, prepared, small, trained
from theft import KEY, Theft, digits

import fedpriv
from fedpriv import Key, Quantize, Recipe, RunError, UserError
from fedpriv.attacks.adaptation import adapt
from fedpriv.attacks.inversion.network import Gradient, Network
from fedpriv.cli import main
from fedpriv.report import guarantees


@dataclass(frozen=True)
class Blur(fedpriv.Defense):
    std: float = 4.0
    claimed: float | None = None

    def transform(self, update, key, memory):
        return update / update.norm().clamp(min=1) + self.std * key.normal(len(update))

    def event(self):
        return self.claimed and fedpriv.GaussianEvent(self.claimed)


class Counting(fedpriv.Defense):
    def transform(self, update, key, memory):
        memory["turns"] = memory.get("turns", torch.zeros(())) + 1
        return memory["turns"].expand_as(update)


class Scramble(fedpriv.Defense):
    def transform(self, update, key, memory):
        return self.surrogate(update)

    def surrogate(self, update):
        return 3 * update.flip(0) * Key.from_seed(0).normal(len(update)).sign()


@dataclass(frozen=True)
class Giving(fedpriv.Defense):
    give: object

    def transform(self, update, key, memory):
        return self.give(update, memory)


def guarantee(**settings):
    play(setup := prepared(**settings))
    return setup.node.plan.guarantee(setup.coordinator.ledger)


def test_each_turn_has_fresh_randomness_whatever_the_sharding():
    play(setup := prepared(defense=Blur(100), server=Spy(), rounds=2))
    noises = torch.stack([seen.update for seen in setup.server.seen])
    assert (torch.corrcoef(noises) - torch.eye(24)).abs().max() < 0.5
    torch.testing.assert_close(trained(defense=Blur(1), nodes=3), trained(defense=Blur(1)))


@dataclass
class Forgetful(fedpriv.ScriptedClient):
    def act(self, turn):
        assert set(turn.memory) <= {"turns"}
        turn.memory.clear()
        turn.memory["turns"] = torch.tensor(100.0)


def test_each_client_has_a_memory_of_its_own_apart_from_its_behaviors():
    parties = {"some": fedpriv.Party(client=Forgetful(), count=6)}
    play(setup := prepared(defense=Counting(), server=Spy(), parties=parties, cohort=3, rounds=12, nodes=2))
    for client in range(12):
        assert [round(float(seen.update[0])) for seen in setup.server.seen if seen.clients == (client,)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("give", "message"),
    [
        (lambda update, memory: update[:2], r"shape \(2,\)"),
        (lambda update, memory: update.numpy(), "a ndarray"),
        (lambda update, memory: memory.update(turns=1) or update, "only tensors"),
        (lambda update, memory: memory["nothing"], r"test_defenses.py, line \d+, with KeyError"),
    ],
)
def test_a_faulty_defense_stops_the_run_with_one_message(give, message):
    with pytest.raises(RunError, match=message):
        trained(defense=Giving(give))


@pytest.mark.parametrize(
    ("size", "message"),
    [(lambda self, d: None, "size gave None"), (lambda self, d: d / 8, "whole"), (lambda self: 1, "cannot be used")],
)
def test_a_faulty_size_is_refused_before_round_one(size, message):
    with pytest.raises(UserError, match=message):
        prepared(defense=type("Sized", (Scramble,), {"size": size, "__module__": __name__})())


class Unchanged:
    def apply(self, dataset):
        return dataset


def test_features_that_may_be_fitted_to_all_records_rest_on_their_authors_word():
    assert guarantee(features=Unchanged(), privacy=fedpriv.Central(noise_multiplier=1)).vouched_by == "Unchanged"


class Owing(fedpriv.Defense):
    owed = 0

    def transform(self, update, key, memory):
        self.owed = (update + self.owed) / 2
        return self.owed


class Listing(fedpriv.Defense):
    past: ClassVar[list] = []

    def transform(self, update, key, memory):
        self.past.append(update)
        return sum(self.past)

    def event(self):
        return fedpriv.PureEvent(1.0)


def test_under_a_guarantee_a_defense_may_keep_nothing_in_itself():
    central = fedpriv.Central(noise_multiplier=1)
    with pytest.raises(RunError, match="changed 'owed' of Owing"):
        trained(defense=Owing(), privacy=central)
    with pytest.raises(RunError, match=r"changed 'past\.0' of Listing"):
        trained(defense=Listing())
    assert trained(defense=Owing()).isfinite().all() and trained(defense=Counting(), privacy=central).isfinite().all()


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantization_is_unbiased_and_fits_its_bits(bits):
    update = torch.cat([KEY.normal(100), torch.zeros(30)])
    sent = torch.stack([Quantize(bits, 50).transform(update, Key.from_seed(n), {}) for n in range(1000)])
    step = update.abs().max() / (2 ** (bits - 1) - 1)
    assert (sent.mean(0) - update).abs().max() < 5 * step / 2 / 1000**0.5
    assert all(len(block.unique()) < 2**bits for block in sent.split(50, dim=1)) and not sent[:, 100:].any()


def test_one_bit_is_the_sign_times_the_blocks_mean_size():
    sent = Quantize(1, 3).transform(torch.tensor([1.0, -5.0, 0.0, -4.0]), KEY, {})
    assert sent.tolist() in ([2, -2, 2, -4], [2, -2, -2, -4])


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"defense": Quantize(3, 32)}, 29 + 4 * 3),
        ({"defense": Quantize(3, 32), "privacy": {"name": "central", "noise_multiplier": 1}}, 29 + 4 * 3),
        ({"defense": Quantize(3, 32), "privacy": {"name": "local", "noise_multiplier": 1}}, 4 * 75),
        ({"defense": {"name": "top_k", "keep": 0.2}}, 8 * 15),
        ({"defense": Blur()}, 4 * 75),
    ],
)
def test_bytes_of_75_coordinates(settings, size):
    assert play(prepared(rounds=1, **settings))[0].bytes_up == 12 * size


def test_only_an_event_gives_a_guarantee_and_it_is_labelled():
    assert guarantee(defense=Blur()).epsilon is None
    claimed = guarantee(defense=Blur(claimed=4), cohort=6, rounds=4)  # two turns each
    assert claimed.against.server == claimed.epsilon == pytest.approx(get_epsilon_gaussian(4 / 2 / 2**0.5, 1e-5))
    assert (claimed.vouched_by, claimed.relation, claimed.noise_multiplier) == ("Blur", "replace-one", None)
    central = {"name": "central", "noise_multiplier": 1}
    assert guarantee(defense=Blur(claimed=1e6), privacy=central) == guarantee(privacy=central)


def test_a_broken_update_still_gets_the_defenses_noise():
    data = Blobs().load()
    data.train.x[:] = math.nan
    (diagnostics,) = play(setup := prepared(data, defense=Blur(claimed=4), server=Spy(), rounds=1))
    assert diagnostics.events["non_finite"] == 12
    assert all(2 < seen.update.std() < 6 for seen in setup.server.seen)


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ("defense.std=4 audit.claim=2", 0),  # its epsilon is 1.99
        ("defense.std=0.4 audit.claim=2", 3),
        ("defense.std=4 defense.claimed=4", 0),
        ("defense.std=1 defense.claimed=4", 3),
    ],
)
def test_the_audit_passes_a_true_claim_and_catches_a_false_one(tmp_path, monkeypatch, capsys, settings, status):
    monkeypatch.setattr("fedpriv.report.page.SECTIONS", (guarantees.section,))
    common = f"data._target_=federations.Blobs clients=20 rounds=1 model=linear defense._target_={__name__}.Blur"
    assert (
        main(["audit", *common.split(), *settings.split(), "audit.trials=600", "seed=0", f"out={tmp_path}"]) == status
    )
    shown = [
        "word of the author" in capsys.readouterr().out,
        "author&#39;s word" in (tmp_path / "report.html").read_text(),
    ]
    assert shown == ["claimed" in settings] * 2


class Laplace(fedpriv.NoisePlan):
    def noise(self, multiplier, dimension, key):
        return torch.from_numpy(key.generator().laplace(0, multiplier, dimension))

    def event(self, multiplier, dimension):
        return fedpriv.PureEvent(2 * dimension**0.5 / multiplier)


class CentralLaplace(Laplace):
    placement = "central"


class Unproven(Laplace):
    event = fedpriv.NoisePlan.event


@pytest.mark.parametrize(("plan", "draws"), [(Laplace, 12), (CentralLaplace, 1)])
def test_a_users_noise_is_calibrated_added_and_labelled(plan, draws):
    settings = {"model": {"name": "mlp", "hidden": [400]}, "rounds": 1, "algorithm.lr": 1}
    setup = prepared(privacy=plan(epsilon=1, clip=0.5), **settings)
    before, scale = setup.coordinator.weights.clone(), 2 * setup.world.layout.size**0.5
    play(setup)
    claimed = setup.node.plan.guarantee(setup.coordinator.ledger)
    assert claimed.noise_multiplier == pytest.approx(scale, rel=1e-3) and claimed.vouched_by == plan.__name__
    assert (claimed.against.server is None) == (draws == 1)
    std = 0.5 * scale * (2 * draws) ** 0.5 / 12
    assert float((setup.coordinator.weights - before).std()) == pytest.approx(std, rel=0.06)


def test_a_plan_without_an_event_has_no_guarantee_and_any_other_plan_is_labelled():
    assert guarantee(privacy=Unproven(noise_multiplier=1)).epsilon is None
    with pytest.raises(UserError, match="has no event"):
        prepared(privacy=Unproven(epsilon=1))
    assert guarantee(privacy=type("Mine", (fedpriv.Local,), {"__module__": "mine"})()).vouched_by == "Mine"
    assert fedpriv.budget(**small(defense=Blur(claimed=4)))["run"].privacy.vouched_by == "Blur"


def defended(defense, records=1):
    """The theft, with a prior that knows the defense; the plain update; and the defended one."""
    theft = Theft.on(digits(), fedpriv.Mlp((32,)).build)
    seen = theft.seen(fedpriv.Readout(), Recipe(records, records))
    sent = replace(seen, update=defense.transform(seen.update, KEY, {}), recipe=replace(seen.recipe, defended=True))
    return replace(theft, prior=replace(theft.prior, defense=defense)), seen, sent


@pytest.mark.parametrize("attack", [fedpriv.Readout(), fedpriv.Inversion(steps=20)])
def test_a_differentiable_form_lets_an_attack_undo_the_defense(attack):
    theft, _, sent = defended(Scramble())
    priors = theft.prior, replace(theft.prior, defense=None)
    assert [theft.score(*attack.reconstruct([sent], prior, KEY), 1)["exact_recall"] for prior in priors] == [1, 0]


def test_an_attacker_measures_the_noise_of_a_defense():
    theft, seen, sent = defended(Quantize(3), records=4)
    assert adapt(sent, theft.prior, KEY).undone.recipe.noise == pytest.approx(
        float((sent.update - seen.update).std()), rel=0.3
    )


@pytest.mark.parametrize("ranked", [False, True])
def test_a_defense_that_only_withholds_values_is_not_taken_for_noise(ranked):
    def sparsify(update, memory):
        kept = update.abs() > update.abs().quantile(0.9) if ranked else KEY.normal(len(update)) > 0
        return 2 * update * kept

    theft, seen, sent = defended(Giving(sparsify), records=2)
    undone = adapt(sent, theft.prior, KEY).undone
    assert (undone.recipe.noise, undone.recipe.ranked) == (0, ranked)
    torch.testing.assert_close(undone.update, seen.update * (sent.update != 0))
    priors = theft.prior, replace(theft.prior, defense=None)
    adapted, naive = (theft.score(*fedpriv.Readout().reconstruct([sent], prior, KEY), 2)["psnr"] for prior in priors)
    assert adapted > naive + 1


def test_the_search_passes_each_coordinate_through_the_form_in_its_own_place():
    theft, seen, _ = defended(Scramble())
    network, scale = Network(theft.prior.model, theft.x[:2]), torch.tensor([2.0])
    blocks = [Gradient(matrix) for matrix in network.split(2 * seen.update[None])]
    through = network.through([lambda flat: flat.flip(0) ** 2], blocks, scale)
    torch.testing.assert_close([each.rows for each in through], network.split(2 * seen.update.flip(0)[None] ** 2))


def test_a_form_that_cannot_be_undone_leaves_the_update_as_it_is_and_goes_to_the_search():
    theft, _, sent = defended(Quantize(1), records=4)
    adapted = adapt(sent, theft.prior, KEY)
    assert adapted.undone.update is sent.update and adapted.form is not None


def test_a_whole_report_names_the_author_and_each_party(tmp_path):
    parties = {"thief": {"server": "readout"}, "reader": {"observer": "loss_threshold"}}
    result = fedpriv.run(**small(defense=Blur(claimed=4), parties=parties, rounds=1), out=tmp_path)
    page = result.report.read_text("utf-8")
    assert "rests on its author" in page.partition("</header>")[0]
    assert "by an observer of the released model" in page or "by the server" in page  # the leading attack shows none
    assert result.table["vouched_by"][0] == "Blur"


@pytest.mark.parametrize("each", [math.nan, -1.0])
def test_an_event_that_makes_no_sense_gives_no_guarantee(each):
    defense = type("Senseless", (Scramble,), {"event": lambda self: fedpriv.PureEvent(each), "__module__": __name__})
    assert guarantee(defense=defense()).epsilon is None


def test_a_defense_with_state_is_refused_for_rays_workers():
    pytest.importorskip("ray")
    defense = type("Saving", (Owing,), {"state_dict": lambda self: {}, "__module__": __name__})
    with pytest.raises(UserError, match="defense: it has state of its own"):
        prepared(defense=defense(), runtime="flower")
