import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from fedpriv.scoring.assignment import assign
from fedpriv.scoring.similarity import Columns, Images


def table(rng, count):
    """Binary, codes in steps of ten, continuous, and constant."""
    columns = [rng.random(count) < 0.3, 10 * rng.integers(5, size=count), rng.normal(500, 20, count), np.ones(count)]
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)


@pytest.mark.parametrize(("shape", "window"), [((1, 28, 28), 7), ((3, 32, 20), 7), ((3, 4, 9), 3)])
def test_psnr_and_ssim_match_scikit_image(shape, window):
    rng = np.random.default_rng(0)
    truth = rng.random((100, *shape)) * rng.random((100, 1, 1, 1))
    guess = (truth + rng.normal(size=truth.shape) * np.geomspace(0.003, 1, 100)[:, None, None, None]).clip(0, 1)
    scores = Images().scores(torch.tensor(truth).float(), torch.tensor(guess).float())
    pairs = list(zip(truth, guess, strict=True))
    ssim = [structural_similarity(a, b, win_size=window, data_range=1, channel_axis=0) for a, b in pairs]
    np.testing.assert_allclose(scores["ssim"], ssim, atol=1e-4)
    np.testing.assert_allclose(scores["psnr"], [peak_signal_noise_ratio(a, b, data_range=1) for a, b in pairs], 1e-4)


def test_an_image_is_exact_when_every_pixel_rounds_to_the_truth():
    truth = torch.full((3, 1, 8, 8), 100 / 255)
    guess = truth + 0.49 / 255
    guess[1, 0, 3, 3] = 100.51 / 255
    guess[2, 0, 3, 3] = 99.51 / 255
    assert Images().scores(truth, guess)["exact_recall"].tolist() == [True, False, True]


def test_columns_are_judged_by_their_kind():
    columns = Columns.of(table(np.random.default_rng(0), 2000))
    assert columns.discrete.tolist() == [True, True, False, True]
    assert columns.tolerance.tolist() == pytest.approx([0.5, 5, 0.319 * 20, 0.5], rel=0.05)
    truth = torch.tensor([1.0, 20, 500, 0]).expand(4, 4)  # the last is a level that no auxiliary record has
    guess = torch.tensor([[7, 24, 500.01, 0], [0.6, 16, 505, 0], [0.5, 26, 508, 1], [1, 20, 500, 1]])
    scores = columns.scores(truth, guess)
    assert scores["column_accuracy"].tolist() == [1, 1, 0, 0.75]
    assert scores["exact_recall"].tolist() == [True, False, False, False]


@pytest.mark.parametrize("is_image", [True, False])
def test_the_matrix_of_all_pairs_agrees_with_scoring_each(is_image):
    rng = np.random.default_rng(0)
    records = torch.tensor(rng.random((200, 3, 8, 8))).float() if is_image else table(rng, 200)
    similarity = Images() if is_image else Columns.of(records)
    truth, guesses = records[:40], records[40:70] * 0.99
    each = torch.stack([similarity.scores(truth, guess.expand_as(truth))[similarity.main] for guess in guesses], 1)
    np.testing.assert_allclose(similarity.pairwise(truth, guesses), each, atol=1e-3)


def test_a_tables_centers_are_the_best_single_guesses():
    records, group = table(np.random.default_rng(0), 300), torch.arange(300) % 3
    columns = Columns.of(records)
    for index, center in enumerate(columns.centers(records, group)):
        members = records[group == index]
        rivals = torch.stack([columns.right(members, rival).sum(0) for rival in members])
        assert (columns.right(members, center).sum(0) >= rivals.amax(0)).all()


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (300, 300), (300, 280), (280, 300), (500, 110)])
@pytest.mark.parametrize("kind", ["random", "all want the same", "ties", "constant", "one outlier"])
def test_assignment_is_as_good_as_the_plain_solver(shape, kind):
    rng = np.random.default_rng(0)
    worth = {
        "random": rng.normal(size=shape),
        "all want the same": np.outer(rng.random(shape[0]), rng.random(shape[1])) - 5,
        "ties": rng.integers(3, size=(shape[0], 4))[:, rng.integers(4, size=shape[1])].astype(float),
        "constant": np.full(shape, 0.1),
        "one outlier": np.pad([[50.0]], [(1, shape[0] - 2), (1, shape[1] - 2)]) + 1e-10 * rng.random(shape),
    }[kind]
    chosen = assign(worth.copy())
    rows = np.flatnonzero(chosen >= 0)
    assert len(rows) == len(set(chosen[rows])) == min(shape)
    assert worth[rows, chosen[rows]].sum() == pytest.approx(worth[linear_sum_assignment(worth, maximize=True)].sum())


@pytest.mark.parametrize(("shape", "solved"), [((200, 600), (200, 600)), ((290, 300), (300, 300))])
def test_only_a_nearly_square_matching_is_padded(shape, solved, monkeypatch):
    shapes = []

    def solver(worth, maximize):
        shapes.append(worth.shape)
        return linear_sum_assignment(worth, maximize)

    monkeypatch.setattr("scipy.optimize.linear_sum_assignment", solver)
    assign(np.random.default_rng(0).random(shape))
    assert shapes == [solved]
