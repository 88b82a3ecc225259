"""The parts of the attacks on the released model, each against a plain version."""

from types import SimpleNamespace

import pytest
import torch
from scipy import stats
from torch import nn
from torch.testing import assert_close

from fedpriv.attacks.margins import margins
from fedpriv.attacks.membership import features, references
from fedpriv.attacks.membership.access import Confidences, Labels, TopConfidences
from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.membership.case import Case, Shadows
from fedpriv.attacks.membership.synthesis import from_marginals, hill_climb
from fedpriv.federation.views import Prior
from fedpriv.rng import Key
from fedpriv.scoring.membership import auc
from fedpriv.space import Space

KEY = Key.from_seed(0)
X, Y = KEY.child("x").normal(200, 12), torch.arange(200) % 4


def network(seed=0):
    with Key.from_seed(seed).as_torch_default():
        return nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 4))


def test_log_odds_keep_their_digits_where_the_loss_is_zero():
    answers = Confidences().ask(nn.Identity(), torch.tensor([[200.0, 0], [100, 0], [0, 1]]))
    assert margins(answers, torch.zeros(3).long()).tolist() == pytest.approx([200, 100, -1])


def test_top_k_hides_how_the_rest_is_shared():
    answers = TopConfidences(2).ask(nn.Identity(), torch.tensor([[0.05, 0.5, 0.15, 0.3]]).log())
    assert answers.exp()[0].tolist() == pytest.approx([0.1, 0.5, 0.1, 0.3])


def test_labels_show_nothing_but_the_leading_class():
    labels, model = Labels.draw(X, 8, KEY), network()
    assert torch.equal(labels.ask(model, X), labels.ask(lambda x: (3 * model(x)).softmax(1), X))
    assert torch.equal(Labels.draw(X, 1, KEY).ask(model, X).argmax(1), model(X).argmax(1))


def test_marginals_keep_each_column_and_lose_their_ties():
    records = torch.arange(100.0)[:, None] + torch.tensor([0, 1000])
    drawn = from_marginals(records, 2000, KEY)
    assert all(torch.isin(drawn[:, column], records[:, column]).all() for column in range(2))
    assert abs(torch.corrcoef(drawn.T)[0, 1]) < 0.1


def test_hill_climbing_reaches_the_wanted_classes():
    def ask(x):
        return (3 * x[:, :4]).double().log_softmax(1)

    found = hill_climb(ask, X, Y, KEY)
    assert (ask(found).argmax(1) == Y).all()
    assert all(torch.isin(found[:, column], X[:, column]).all() for column in range(12))


def test_gradient_features_are_those_of_the_loss_without_its_factor():
    model, initial = network(0), network(1)
    found = features.of_gradients(model, initial, Targets(X[:3], Y[:3]))[2]
    loss = nn.functional.cross_entropy(model(X[2]), Y[2])
    gradient = -torch.autograd.grad(loss, model[0].weight)[0] / (1 - (-loss).exp())
    along = (gradient * (model[0].weight - initial[0].weight)).sum() / gradient.norm()
    assert_close(found[[0, 4]].float(), torch.stack([gradient.norm().log(), along]))


def gaussian_case(count=3000, models=64):
    """Records of unequal difficulty, whose log-odds rise by 1.5 when they are trained on. A third are outsiders."""
    asked, y = 2 * count // 3, torch.zeros(count).long()
    member = (torch.arange(count) % 2 == 0) & (torch.arange(count) < asked)
    inside = torch.from_numpy(KEY.child("inside").generator().random((models, count)) < 0.5)
    odds = 3 * KEY.child("easy").normal(count) + KEY.normal(1 + models, count) + 1.5 * torch.vstack([member, inside])
    answers = torch.stack([odds, 0 * odds], 2).double().log_softmax(2)
    prior, trainer = Prior(None, Space((1,), 2), y[asked:], y[asked:]), SimpleNamespace(records=count)
    case = Case(None, None, Targets(y[:asked], y[:asked]), prior, None, trainer, models, KEY)
    vars(case).update(answers=answers[0], shadows=Shadows(y, inside, answers[1:]))
    return case, member[:asked]


@pytest.mark.parametrize("online", [False, True])
def test_lira_comes_close_to_the_best_possible_test(online):
    case, member = gaussian_case()
    verdict = case.verdict(references.lira(case, online))
    assert auc(member.numpy(), verdict.score.numpy()).value == pytest.approx(stats.norm.cdf(1.5 / 2**0.5), abs=0.025)
    assert float((verdict.guess == member).float().mean()) == pytest.approx(stats.norm.cdf(0.75), abs=0.03)
    assert auc(member.numpy(), case.verdict(references.loss_threshold(case)).score.numpy()).value < 0.68


@pytest.mark.parametrize("online", [False, True])
def test_rmia_counts_the_outsiders_that_a_record_beats(online):
    case, _ = gaussian_case(60, 16)
    seen, shadows, inside = case.answers[:, 0].exp(), case.shadows.answers[..., 0].exp(), case.shadows.inside
    slope, ratios = references._slope(shadows, inside), []
    for record in range(60):
        out, within = shadows[~inside[:, record], record].mean(), shadows[inside[:, record], record].mean()
        ratios.append(seen[record] / ((out + within) / 2 if online else (1 + slope) / 2 * out + (1 - slope) / 2))
    beaten = [sum(int(ratio / other > 1) for other in ratios[40:]) for ratio in ratios[:40]]
    scores = references.rmia(case, online)[:40]
    assert (20 * scores + 1e-9).floor().tolist() == beaten
    assert len(scores.unique()) == 40, "20 outsiders alone allow 21 scores"
    assert scores.argsort().tolist() == sorted(range(40), key=ratios.__getitem__)
