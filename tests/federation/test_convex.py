from dataclasses import replace

import pytest
import torch
from federations import Blobs, Spy, play, prepared, small
from safetensors.torch import load_file
from scipy import stats

import fedpriv
from fedpriv import UserError
from fedpriv.data import Dataset, Records
from fedpriv.engine.solver import COVER
from fedpriv.federation.convex import OutputPerturbation
from fedpriv.models import Linear
from fedpriv.models.loss import standard_loss
from fedpriv.space import Space

OUTPUT = {"model": "linear", "rounds": 1, "clients": 4, "algorithm": "output_perturbation", "algorithm.lr": 20}
OBJECTIVE = OUTPUT | {"algorithm": "objective_perturbation"}


def private(placement="local", **settings):
    return {"privacy": {"name": placement, "unit": "instance", **settings}}


def released(dataset=None, **settings):
    setup = prepared(dataset, **settings)
    play(setup)
    return setup.coordinator.model.weights


@pytest.mark.parametrize(("placement", "draws"), [("local", 4), ("central", 1), ("distributed", 1)])
def test_output_noise_is_a_records_reach_times_the_multiplier(placement, draws):
    wide = OUTPUT | {"data": Blobs(features=1000)}
    clean = released(**wide, **private("central", noise_multiplier=0, clip=2))
    noise = released(**wide, **private(placement, noise_multiplier=3, clip=2)) - clean
    assert stats.kstest(noise / (3 * 2 * 20 / 120 * draws**0.5), "norm").pvalue > 0.01


@pytest.mark.parametrize("placement", ["local", "central", "distributed"])
def test_output_perturbation_is_charged_like_one_full_batch_step(placement):
    settings = OUTPUT | private(placement, epsilon=1)
    solved, stepped = (fedpriv.budget(**small(**settings | each))["run"] for each in ({}, {"algorithm": "fedsgd"}))
    assert solved.privacy == stepped.privacy


def test_swapping_a_record_moves_the_released_model_by_at_most_twice_its_reach():
    data, settings = Blobs().load(), OUTPUT | private("central", noise_multiplier=0)
    x = data.train.x.clone()
    x[0] *= -1e30
    move = released(replace(data, train=Records(x, data.train.y)), **settings) - released(data, **settings)
    assert 0.2 < move.norm() / (20 / 120) <= 2


def test_each_turn_of_objective_perturbation_has_fresh_noise_of_the_planned_size():
    wide = OBJECTIVE | {"data": Blobs(features=1000), "rounds": 2, "server": Spy()}
    setup = prepared(**wide, **private(noise_multiplier=50))
    play(setup)
    std = 50 * 20 / 30 * (1 + COVER**2) ** 0.5  # in all but the few directions that the records span
    updates = torch.stack([seen.update for seen in setup.server.seen]) / std
    assert len(updates) == 8
    assert (updates.cov() - torch.eye(8)).abs().max() < 0.1


def test_objective_perturbation_pays_for_the_classes_and_the_smallest_client():
    def multiplier(settings):
        found = fedpriv.budget(**small(**settings, **private(epsilon=2)))["run"].privacy
        assert 1.99 < found.against.server <= 2
        return found.noise_multiplier

    assert multiplier(OUTPUT) < multiplier(OBJECTIVE) < multiplier(OBJECTIVE | {"partition": "dirichlet"})


@pytest.mark.parametrize("settings", [OUTPUT, OBJECTIVE])
def test_the_saved_model_is_an_ordinary_linear_one_that_scores_as_reported(settings, tmp_path):
    result = fedpriv.run(**small(**settings, **private(epsilon=8)), out=tmp_path)
    data = Blobs().load()
    model = Linear().build(data.space)
    model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert result.summary.accuracy == pytest.approx(
        float((model(data.test.x).argmax(1) == data.test.y).double().mean())
    )
    assert result.summary.accuracy > 0.8


@pytest.mark.parametrize("command", [prepared, lambda **settings: fedpriv.budget(**small(**settings))])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (OUTPUT | private() | {"model": "mlp"}, "model: .* Use model=linear"),
        (OUTPUT | private(clip=1000), "algorithm.lr: .* too weak"),
        (OUTPUT | private() | {"defense": "top_k"}, "defense: "),
        (OBJECTIVE | private("central"), "privacy: objective"),
        (OBJECTIVE | {"privacy": "local"}, "privacy: objective"),
        (OBJECTIVE | private() | {"rounds": 50}, "algorithm.lr: whatever the noise"),
    ],
)
def test_what_is_not_proven_is_refused(command, settings, message):
    with pytest.raises(UserError, match=message):
        command(**settings)


def test_regression_other_losses_and_a_frozen_bias_are_refused():
    numbers = Records(torch.zeros(8, 2), torch.zeros(8))
    with pytest.raises(UserError, match="For regression"):
        prepared(Dataset(Space((2,), 0), numbers, numbers), **OBJECTIVE, **private())
    model = Linear().build(Space((2,), 3))
    with pytest.raises(UserError, match="loss: "):
        OutputPerturbation().engine(model, numbers.x, torch.nn.functional.multi_margin_loss)
    model[1].bias.requires_grad_(False)
    with pytest.raises(UserError, match="model: "):
        OutputPerturbation().engine(model, numbers.x, standard_loss)


def test_the_objectives_noise_grows_with_the_clip():
    privacy = {"name": "local", "unit": "instance", "noise_multiplier": 3, "clip": 0.25}
    assert prepared(algorithm="objective_perturbation", model="linear", privacy=privacy).node.plan.rule.noise == 0.75
