import math

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from scipy.stats import chisquare, skellam

from fedpriv import UserError
from fedpriv.engine.loop import Rows
from fedpriv.privacy.discrete import DiscreteChannel
from fedpriv.privacy.rotation import padded, rotate, unrotate
from fedpriv.rng import Key

KEY = Key.from_seed(0)


def encode(channel, rows, first=0):
    updates = Rows(np.arange(len(rows)), torch.zeros(len(rows)), torch.zeros(len(rows)), rows)
    return channel.encode(updates, torch.ones(len(rows)), [KEY.child("client", first + i) for i in range(len(rows))])


@pytest.mark.parametrize("dimension", [1, 2, 5, 64, 100, 200])
def test_the_rotation_is_a_hadamard_matrix_with_flipped_rows(dimension):
    matrix = rotate(torch.eye(dimension))
    expected = hadamard(padded(dimension))[:dimension] / math.sqrt(padded(dimension))
    assert (matrix * matrix[:, :1].sign()).numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("dimension", [3, 5000, 300_000])
def test_the_rotation_keeps_norms_and_is_undone(dimension):
    rows = KEY.normal(2, dimension)
    turned = rotate(rows)
    assert turned.double().norm(dim=1).numpy() == pytest.approx(rows.double().norm(dim=1).numpy(), rel=1e-6)
    torch.testing.assert_close(unrotate(turned, dimension), rows, atol=1e-5, rtol=0)


def test_one_draw_has_the_law_of_the_sum_of_the_shares():
    channel = DiscreteChannel(2**14, "user", clip=1, std=2, shares=8, bits=16, step=1)
    pooled = channel.client_noise(np.arange(8), KEY)
    literal = sum(channel.client_noise(np.array([client]), KEY.child("client", client)) for client in range(8))
    expected = np.diff(skellam.cdf(np.arange(-5, 5), 2, 2), prepend=0, append=1) * 2**14
    for noise in (pooled, literal):
        assert chisquare(np.bincount(noise.clamp(-5, 5) + 5), expected).pvalue > 1e-3


def test_the_finest_step_still_gives_noise_of_the_right_size():
    channel = DiscreteChannel(2**17, "user", clip=1, std=5, shares=10, bits=32).fit(10, terms=10)
    noise = channel.client_noise(np.arange(10), KEY).double() * channel.step
    assert float(noise.std()) == pytest.approx(5, rel=0.01)
    assert float((noise / 5).pow(4).mean()) == pytest.approx(3, rel=0.03)


@pytest.mark.parametrize("bits", [8, 32])
def test_no_rounded_update_exceeds_the_sensitivity(bits):
    channel = DiscreteChannel(200, "user", clip=1, std=0.01, shares=4, bits=bits).fit(4, terms=4)
    rows = torch.nn.functional.normalize(KEY.normal(300, 200)) * 1.000001
    norms = [float(encode(channel, row[None], index).double().norm()) for index, row in enumerate(rows)]
    assert 0.98 * channel.sensitivity < max(norms) <= channel.sensitivity


def test_rounding_is_unbiased():
    channel = DiscreteChannel(16, "instance", clip=1, std=0, shares=4000, bits=20, step=1)
    row = KEY.normal(1, 16) / 4
    mean = channel.decode(encode(channel, row.expand(4000, 16)))[0] / 4000
    torch.testing.assert_close(mean, row[0], atol=0.03, rtol=0)


@pytest.mark.parametrize("bits", [16, 22])
def test_a_thousand_clients_at_the_clip_sum_correctly(bits):
    channel = DiscreteChannel(300, "user", clip=2, std=0, shares=1000, bits=bits).fit(1000, terms=1000)
    rows = 2 * torch.eye(300)[:1].expand(1000, 300)
    total, wrapped = channel.decode(encode(channel, rows))
    assert wrapped == 0
    assert float((total - rows.sum(0)).norm()) < 0.01 * 2000


def test_the_server_learns_only_the_residue_and_wraps_are_counted():
    channel = DiscreteChannel(4, "user", clip=1, std=0, shares=2, bits=4, step=1)
    inside, outside = channel.decode(torch.tensor([7, -8, 0, 1])), channel.decode(torch.tensor([-9, 8, 0, 1]))
    assert torch.equal(inside[0], outside[0])
    assert (inside[1], outside[1]) == (0, 2)


def test_a_ring_too_small_for_the_cohort_is_refused():
    with pytest.raises(UserError, match=r"privacy\.bits"):
        DiscreteChannel(100, "user", clip=1, std=1, shares=1000, bits=8).fit(1000, terms=1000)


def test_two_rounded_sums_stay_within_the_instance_sensitivity_and_can_exceed_the_clip():
    channel = DiscreteChannel(256, "instance", clip=1, std=0, shares=2, bits=20, step=1)
    base, record = KEY.normal(1, 256), torch.nn.functional.normalize(KEY.child("record").normal(1, 256))
    assert 2 < float((encode(channel, base + record) - encode(channel, base)).double().norm()) <= channel.sensitivity
