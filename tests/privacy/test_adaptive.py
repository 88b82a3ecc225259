import numpy as np
import pytest
import torch
from federations import Blobs, Spy, play, prepared, trained

from fedpriv import UserError
from fedpriv.privacy.adaptive import AdaptiveClip, votes_of
from fedpriv.rng import Key

# So slow that the model, and with it each client's norm, stays as it is.
STILL = {"data": Blobs(records=600), "clients": 200, "algorithm.lr": 1e-9}


@pytest.mark.parametrize("quantile", [0.3, 0.8])
@pytest.mark.parametrize("first", [0.05, 50.0])
def test_the_clip_converges_to_the_quantile_from_either_side(first, quantile):
    play(plain := prepared(server=Spy(), rounds=1, **STILL))
    norms = np.array([float(seen.update.norm()) for seen in plain.server.seen])
    privacy = {"name": "central", "noise_multiplier": 1, "clip": first, "clip_quantile": quantile, "clip_rate": 0.4}
    play(setup := prepared(privacy=privacy, rounds=60, nodes=2, **STILL))
    assert (norms <= setup.coordinator.model.clip).mean() == pytest.approx(quantile, abs=0.1)


@pytest.mark.parametrize(("cohort", "multiplier"), [(1000, 1.0), (10, 1.0), (3, 40.0)])
def test_the_count_and_the_sum_together_are_the_gaussian_that_is_accounted(cohort, multiplier):
    adaptive = AdaptiveClip(0.5, 0.2, cohort, multiplier)
    absent, zeroed, *real = (votes_of(torch.tensor(norms), 1.0) for norms in ([], [0.0], [1.0], [2.0], [np.nan]))
    most = max(abs(vote - neighbor) for vote in real for neighbor in (absent, zeroed))
    assert (most / adaptive.count_std) ** 2 + adaptive.update_multiplier**-2 == pytest.approx(multiplier**-2)
    assert adaptive.update_multiplier < 1.06 * multiplier


def test_the_count_gets_its_noise():
    adaptive = AdaptiveClip(0.5, 0.2, 100, 1.0)
    steps = np.log([adaptive.next(1.0, 0, Key.from_seed(seed)) for seed in range(4000)])
    assert steps.std() == pytest.approx(0.2 * adaptive.count_std / 100, rel=0.04)


def test_each_wave_of_each_round_has_its_own_noise_on_the_count():
    privacy = {"name": "central", "noise_multiplier": 1, "clip": 1e-6, "clip_quantile": 0.5, "clip_rate": 0.01}
    setup, clips = prepared(privacy=privacy, algorithm="dssgd"), []
    play(setup, lambda exchange: lambda order: clips.append(order.clip) or exchange(order))
    assert len(set(np.diff(np.log(clips)).round(8))) == 35  # though every vote is the same


def test_a_round_clips_and_noises_at_its_own_clip():
    def step(multiplier):
        dataset = Blobs(features=100).load()
        privacy = {"name": "central", "noise_multiplier": multiplier, "clip": 1, "clip_quantile": 0.5}
        setup = prepared(dataset, privacy=privacy, model="mlp", rounds=1, server=Spy(), **{"algorithm.lr": 1.0})
        setup.coordinator.model.clip = 0.02
        play(setup)
        return setup

    clean, noisy = step(0), step(3)
    assert [float(seen.update.norm()) for seen in clean.server.seen] == pytest.approx([0.02] * 12, rel=1e-4)
    assert clean.server.seen[0].recipe.update_clip == 0.02
    std = noisy.node.plan.adaptive.update_multiplier * 0.02 / 12
    assert float((noisy.coordinator.weights - clean.coordinator.weights).std()) == pytest.approx(std, rel=0.02)


def test_a_clip_that_stands_still_trains_like_a_fixed_one():
    privacy = {"name": "central", "noise_multiplier": 0, "clip": 0.3}
    adaptive = trained(privacy=privacy | {"clip_quantile": 0.5, "clip_rate": 1e-9})
    assert torch.allclose(adaptive, trained(privacy=privacy), atol=1e-6)


def test_it_is_refused_at_instance_level():
    with pytest.raises(UserError, match=r"privacy\.clip_quantile"):
        prepared(privacy={"name": "central", "unit": "instance", "clip_quantile": 0.5})
