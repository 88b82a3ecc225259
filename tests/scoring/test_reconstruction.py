from dataclasses import replace

import numpy as np
import pytest
import torch

from fedpriv.attacks.guess import Reconstruction
from fedpriv.data import Mnist5k
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.scoring import reconstruction
from fedpriv.scoring.reconstruction import best_blind, match, summarize
from fedpriv.scoring.similarity import Columns
from fedpriv.space import Space

KEY = Key.from_seed(0)


def world(space, x, y):
    """A prior from the last quarter of the records, and the others as the clients'."""
    cut = len(x) * 3 // 4
    return Prior(torch.nn.Identity(), space, x[cut:], y[cut:]), x[:cut], y[:cut]


@pytest.fixture(scope="module")
def digits():
    data = Mnist5k().load()
    return world(data.space, data.train.x, data.train.y)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=4000)
    columns = [
        rng.random((4000, 4)) < 0.2 + 0.2 * y[:, None],
        rng.integers(6, size=4000),
        rng.normal(y, 1, (3, 4000)).T,
    ]
    return world(Space((8,), 3), torch.tensor(np.column_stack(columns)).float(), torch.tensor(y))


@pytest.fixture(params=["digits", "table"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("count", [1, 8, 300])
def test_a_permuted_perfect_batch_scores_perfectly(either, count):
    prior, x, y = either
    order = KEY.generator().permutation(count)
    matched = match(Reconstruction(x[order], y[order]), x[:count], y[:count], prior)
    assert order[matched.candidate].tolist() == list(range(count))
    assert np.array_equal(matched.original, matched.recovered)
    summary = summarize([matched])
    best = {"psnr": 60, "ssim": 1} if prior.space.is_image else {"column_accuracy": 1}
    for metric, value in (best | {"exact_recall": 1, "label_accuracy": 1}).items():
        assert summary[metric] == summary[f"{metric}_high"] == pytest.approx(value)
        assert summary[f"{metric}_low"] < 0.05 * value  # one update proves little about the next
    assert (summary["records"], summary["exact_recall_baseline"], summary["beats_baseline"]) == (count, 0, 1)


def test_equal_records_are_told_apart_by_their_labels(either):
    prior, x, _ = either
    x, y = x[[0] * 120 + [1] * 3], torch.arange(123) % 3
    assert match(Reconstruction(x.flip(0), y.flip(0)), x, y, prior).scores["label_accuracy"].all()


def test_scores_are_the_same_under_any_normalization():
    pixels = torch.tensor(KEY.generator().integers(256, size=(80, 3, 9, 8)) / 255).float()
    guess, y = (pixels[:6] + 0.1 * KEY.normal(6, 3, 9, 8)).flip(0), torch.arange(80) % 2
    summaries = []
    for mean, std in [((0.0,), (1.0,)), ((0.1, 0.5, 0.9), (0.05, 0.3, 4.0))]:
        space = Space((3, 9, 8), 2, True, mean, std)
        prior, x, _ = world(space, space.encode(pixels), y)
        matched = match(Reconstruction(space.encode(guess), y[:6]), x[:6], y[:6], prior)
        np.testing.assert_allclose(matched.original, pixels[:6].permute(0, 2, 3, 1), atol=1e-6)
        np.testing.assert_allclose(matched.recovered, guess.flip(0).clamp(0, 1).permute(0, 2, 3, 1), atol=1e-6)
        summaries.append(summarize([matched]))
    assert summaries[0] == pytest.approx(summaries[1], abs=1e-3)
    assert summaries[0]["psnr"] == pytest.approx(20.5, abs=0.5)


def test_a_truth_without_a_candidate_meets_the_mean(digits):
    prior, x, y = digits
    matched = match(Reconstruction(x[2:3], y[2:3]), x[:4], y[:4], prior)
    assert matched.candidate.tolist() == [-1, -1, 0, -1]
    assert matched.recovered.shape == (4, 28, 28)
    np.testing.assert_allclose(matched.recovered[0], prior.space.decode(prior.x.mean(0))[0], atol=1e-5)
    assert summarize([matched])["exact_recall"] == 0.25


def test_more_candidates_than_the_limit_are_refused(either):
    prior, x, y = either
    guess = Reconstruction(x[:5], y[:5])
    with pytest.raises(UserError, match="5 candidates where 4"):
        match(guess, x[1:5], y[1:5], prior)
    assert match(guess, x[1:5], y[1:5], prior, limit=5).candidate.tolist() == [1, 2, 3, 4]


def test_what_cannot_be_scored_is_refused(digits, monkeypatch):
    prior, x, y = digits
    for guess in (Reconstruction(x[:2].flatten(1), y[:2]), Reconstruction(x[:2], y[:1])):
        with pytest.raises(UserError, match="shape"):
            match(guess, x[:2], y[:2], prior)
    with pytest.raises(UserError, match="auxiliary"):
        match(Reconstruction(x[:2], y[:2]), x[:2], y[:2], replace(prior, x=x[:0], y=y[:0]))
    monkeypatch.setattr(reconstruction, "PAIRS_LIMIT", 3)
    with pytest.raises(UserError, match="smaller updates"):
        match(Reconstruction(x[:2], y[:2]), x[:2], y[:2], prior)


@pytest.mark.parametrize("auxiliary", [1, 2, 17])
def test_a_few_auxiliary_records_are_enough_to_score(either, auxiliary):
    prior, x, y = either
    prior = replace(prior, x=prior.x[:auxiliary], y=prior.y[:auxiliary])
    summary = summarize([match(Reconstruction(x[:30], y[:30]), x[:30], y[:30], prior)])
    assert summary["exact_recall"] == 1
    assert np.isfinite(list(summary.values())).all()


def test_an_update_without_records_adds_nothing(either):
    prior, x, y = either
    empty = match(Reconstruction(x[:3], y[:3]), x[:0], y[:0], prior, limit=3)
    full = match(Reconstruction(x[:3], y[:3]), x[:3], y[:3], prior)
    assert np.concatenate([empty.recovered, full.recovered]).shape == full.recovered.shape
    assert summarize([empty]) == {"records": 0, "updates": 1, "non_finite": 0, "beats_baseline": 0}
    assert summarize([empty, full]) == summarize([full]) | {"updates": 2}


def test_non_finite_values_are_counted_and_hide_nothing_else(either):
    prior, x, y = either
    guess = x[:4].clone()
    guess[0], guess[1] = torch.nan, 3e38
    guess.view(4, -1)[2, 0] = -torch.inf
    matched = match(Reconstruction(guess, y[:4]), x[:4], y[:4], prior)
    summary = summarize([matched])
    assert summary["non_finite"] == 2
    assert np.isfinite(list(summary.values())).all()
    assert matched.candidate[2:].tolist() == [2, 3]


def test_each_column_of_a_table_has_its_own_figure(table):
    prior, x, y = table
    guess = x[:20].clone()
    guess[:, 5] = 99
    matched = match(Reconstruction(guess, y[:20]), x[:20], y[:20], prior)
    assert matched.columns.mean(0).tolist() == [1, 1, 1, 1, 1, 0, 1, 1]
    assert summarize([matched])["column_accuracy"] == 7 / 8


def test_scoring_is_deterministic_and_leaves_torchs_generator_alone(either):
    prior, x, y = either
    guess, state = Reconstruction(x[50:100], y[50:100]), torch.get_rng_state()
    first, second = (summarize([match(guess, x[:50], y[:50], replace(prior))]) for _ in range(2))
    assert first == second
    assert torch.equal(state, torch.get_rng_state())


def test_the_baseline_gains_from_matching_as_an_attack_does(digits):
    prior, x, y = digits
    summary = summarize([match(Reconstruction(prior.x[:200], prior.y[:200]), x[:200], y[:200], prior)])
    mean_alone = summarize([match(Reconstruction(x[:0], y[:0]), x[:200], y[:200], prior)])
    for metric in ("psnr", "ssim", "label_accuracy"):
        assert mean_alone[metric] < summary[metric] < summary[f"{metric}_baseline"] == mean_alone[f"{metric}_baseline"]


def test_the_stored_blind_guess_scores_the_baseline_row_by_row(either, monkeypatch):
    monkeypatch.setattr(reconstruction, "BLOCK", 20)
    prior, x, y = either
    matches = [match(Reconstruction(x[:0], y[:0]), x[rows], y[rows], prior) for rows in (slice(45), slice(45, 48))]
    original, blind = np.concatenate([each.original for each in matches]), best_blind(matches)["blind"]
    if prior.space.is_image:
        main, score = "psnr", -10 * np.log10(np.square(original - blind).mean((1, 2)))
    else:
        main, score = "column_accuracy", Columns.of(prior.x).right(*map(torch.tensor, (original, blind))).numpy()
        score = score.mean(1)
    assert score == pytest.approx(best_blind(matches)[f"blind_{main}"], rel=1e-5)
    assert score.mean() == pytest.approx(summarize(matches)[f"{main}_baseline"])


def test_a_baseline_in_blocks_stays_row_by_row_and_nearly_as_strong(digits, monkeypatch):
    prior, x, y = digits
    whole = match(Reconstruction(x[:0], y[:0]), x[:400], y[:400], prior)
    monkeypatch.setattr(reconstruction, "BLOCK", 200)
    blocks = match(Reconstruction(x[:0], y[:0]), x[:400], y[:400], prior)
    np.testing.assert_allclose(blocks.baselines["mean"]["psnr"], whole.scores["psnr"], rtol=1e-6)
    assert summarize([blocks])["psnr_baseline"] == pytest.approx(summarize([whole])["psnr_baseline"], abs=0.5)
    against_many = match(Reconstruction(x[400:800], y[400:800]), x[:400], y[:400], prior)
    assert summarize([against_many])["psnr_baseline"] == summarize([whole])["psnr_baseline"]


@pytest.mark.parametrize(("updates", "count", "one_class"), [(1, 1, False), (2, 1, False), (1, 8, True), (3, 8, False)])
def test_a_blind_guess_seldom_beats_the_baseline(either, updates, count, one_class):
    prior, x, y = either
    rng, verdicts = np.random.default_rng(0), []

    def draw(labels):
        return rng.choice(np.flatnonzero(labels == rng.integers(3)) if one_class else len(labels), count, replace=False)

    for _ in range(40):
        matches = []
        for _ in range(updates):
            truth, known = draw(y), draw(prior.y)
            smoothed = prior.x[torch.cdist(prior.x[known].flatten(1), prior.x.flatten(1)).topk(30, largest=False)[1]]
            matches.append(match(Reconstruction(smoothed.mean(1), prior.y[known]), x[truth], y[truth], prior))
        verdicts.append(summarize(matches)["beats_baseline"])
    assert np.mean(verdicts) <= 0.05


def test_many_updates_do_not_turn_a_good_prior_into_a_leak(digits):
    prior, x, y = digits
    means = torch.stack([prior.x[prior.y == digit].mean(0) for digit in range(10)])
    batches = zip(x[:600].split(10), y[:600].split(10), strict=True)
    summary = summarize([match(Reconstruction(means, torch.arange(10)), *batch, prior) for batch in batches])
    assert summary["beats_baseline"] == 0


def test_blind_hits_in_a_small_table_are_no_leak():
    rng = np.random.default_rng(0)
    rows = torch.tensor(rng.integers(2, size=(2000, 10))).float()
    prior, x, y = world(Space((10,), 2), rows, rows[:, 0].long())
    summary = summarize([match(Reconstruction(x[200:400], y[200:400]), x[:200], y[:200], prior)])
    assert summary["exact_recall"] > 0.1
    assert summary["beats_baseline"] == 0


def blurred(digits, start, truth_share):
    prior, x, y = digits
    x, y = x[start : start + 4], y[start : start + 4]
    return match(Reconstruction(torch.lerp(prior.x.mean(0), x, truth_share), y), x, y, prior)


def test_a_faint_leak_takes_several_updates_and_a_plain_one_does_not(digits):
    faint = [blurred(digits, 4 * update, 0.3) for update in range(8)]
    assert summarize(faint[:1])["beats_baseline"] == 0
    assert summarize(faint)["beats_baseline"] == 1
    plain = summarize([blurred(digits, 0, 0.9)])
    assert (plain["exact_recall"], plain["beats_baseline"]) == (0, 1)


def test_the_same_records_attacked_again_are_no_new_evidence(digits):
    again = summarize([blurred(digits, 0, 0.3 + 0.001 * round_) for round_ in range(8)])
    assert again["beats_baseline"] == 0
    assert again["psnr_high"] - again["psnr_low"] > 30


def test_a_few_exact_records_beat_the_baseline_though_the_mean_is_poor(digits):
    prior, x, y = digits
    guess = torch.cat([x[:3], KEY.normal(97, 1, 28, 28)])
    summary = summarize([match(Reconstruction(guess, y[:100]), x[:100], y[:100], prior)])
    assert summary["psnr"] < summary["psnr_baseline"]
    assert (summary["exact_recall"], summary["beats_baseline"]) == (0.03, 1)
