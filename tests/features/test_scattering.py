from dataclasses import replace

import numpy as np
import pytest
import torch
from pictures import pictures
from scipy import ndimage

from fedpriv import UserError
from fedpriv.features import Scattering
from fedpriv.features.scattering import scatter
from fedpriv.space import Space


def modulus(image, scale, angle):
    """One Morlet wavelet, from its covariance matrix, in float64."""
    sigma, radius, theta = 0.8 * 2**scale, 3 * 2**scale, angle * np.pi / 8
    turn = np.array([[np.cos(theta), -np.sin(theta)], [np.sin(theta), np.cos(theta)]])
    covariance = turn @ np.diag([sigma**2, (2 * sigma) ** 2]) @ turn.T
    places = np.stack(np.mgrid[-radius : radius + 1, -radius : radius + 1], -1)
    gauss = np.exp(-(places @ np.linalg.inv(covariance) * places).sum(-1) / 2)
    gauss /= 2 * np.pi * np.sqrt(np.linalg.det(covariance))
    wave = np.exp(0.75j * np.pi / 2**scale * (places @ turn[:, 0]))
    wavelet = gauss * (wave - np.average(wave, weights=gauss))
    return np.abs(ndimage.convolve(image, wavelet, mode="mirror"))


def literal(image):
    fine = [modulus(image, 0, angle) for angle in range(8)]
    coarse = [modulus(each, 1, angle) for each in (image, *fine) for angle in range(8)]
    rows, columns = np.indices(image.shape)
    grids = [np.arange(0, side, 4) + (side - 1) % 4 / 2 for side in image.shape]
    found = np.empty((81, *map(len, grids)))
    for path, i, j in np.ndindex(found.shape):
        weights = np.exp(-((rows - grids[0][i]) ** 2 + (columns - grids[1][j]) ** 2) / (2 * 1.6**2))
        kept = np.s_[:, :] if path < 9 else np.s_[::2, ::2]
        found[path, i, j] = np.average([image, *fine, *coarse][path][kept], weights=weights[kept])
    return found


@pytest.mark.parametrize("shape", [(1, 12, 12), (3, 7, 14)])
def test_the_transform_equals_a_literal_one(shape):
    pixels = np.random.default_rng(0).random((2, *shape))
    expected = np.array([[literal(color) for color in image] for image in pixels]).swapaxes(1, 2)
    np.testing.assert_allclose(scatter(torch.from_numpy(pixels).float()), expected, rtol=1e-4)


def test_the_wavelets_ignore_a_flat_image_and_find_the_angle_of_stripes():
    flat = scatter(torch.full((1, 1, 16, 16), 0.7))
    assert flat[:, 0].numpy() == pytest.approx(0.7)
    assert flat[:, 1:].max() < 1e-6
    stripes = torch.cos(0.75 * torch.pi * torch.arange(16)).expand(1, 1, 16, 16)
    assert [int(scatter(each)[0, 1:9].sum((1, 2, 3)).argmax()) for each in (stripes.mT, stripes)] == [0, 4]


def test_a_records_features_do_not_depend_on_the_others(tmp_path, monkeypatch):
    """Otherwise one record would move every gradient, and the clip would not bound it."""
    dataset, rows = pictures(70, (3, 12, 12)), np.array([69, 3, 40])
    among_all = Scattering().apply(dataset).train.x
    monkeypatch.setenv("FEDPRIV_CACHE", str(tmp_path / "empty"))
    few = replace(pictures(1, (3, 12, 12), seed=1), train=dataset.train.take(rows))
    assert torch.equal(Scattering().apply(few).train.x, among_all[rows])


def test_each_row_is_standardized_and_a_blank_image_stays_finite():
    dataset = pictures()
    dataset.train.x[0], dataset.train.x[1] = dataset.space.encode(torch.tensor([0.0, 1.0]))[0, 0]
    x = Scattering().apply(dataset).train.x
    assert x.shape == (40, 81 * 2 * 2)
    assert x.isfinite().all()
    assert x[2:].mean(1).abs().max() < 1e-3
    assert x[2:].std(1, correction=0).numpy() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (Space((64,), 2), "needs images, and"),
        (Space((1, 6, 30), 2, is_image=True), "at least 7 pixels"),
        (Space((3, 2048, 2048), 2, is_image=True), "GiB"),
    ],
)
def test_records_that_it_cannot_take_are_refused(space, words):
    with pytest.raises(UserError, match=words):
        Scattering().apply(replace(pictures(), space=space))
