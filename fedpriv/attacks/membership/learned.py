"""Attacks that train a classifier to tell members from non-members. Each scores a case's pool."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.membership import features
from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.membership.case import Case, Shadows
from fedpriv.attacks.membership.synthesis import from_marginals, hill_climb
from fedpriv.rng import Key

ShadowData = Literal["real", "marginal", "hill_climb"]

_FOLDS = 4
_SYNTHETIC_MODELS = 2
_HIDDEN, _STEPS, _BATCH, _LR, _DECAY = 32, 200, 512, 0.02, 3e-3
_MOST_DEVIATIONS = 5


def known_members(case: Case, white_box: bool) -> Tensor:
    """After Nasr, Shokri and Houmansadr (2019): it learns from the known members and the outsiders.

    An outsider is scored by the classifier that did not learn from it, so that it still shows the FPR.
    """

    def read(records: Targets, answers: Tensor) -> Tensor:
        parts = [_read(case, answers, records.y)]
        if white_box:
            parts.append(features.of_gradients(case.model, case.prior.model, records))
            parts.append(features.of_activations(case.model, records.x))
        return torch.cat(parts, 1)

    rows = torch.cat([read(case.pool, case.answers), read(case.known, case.ask(case.known.x))])
    y = torch.cat([case.pool.y, case.known.y])
    position = torch.arange(len(y), device=y.device)
    member, labelled = position >= len(case.pool), position >= len(case.targets)
    scores = rows.new_zeros(len(y))
    for fold in range(_FOLDS):
        held = labelled & (position % _FOLDS == fold)
        used = labelled & ~held
        classifier = _fit(rows[used], y[used], member[used], case.prior.space.classes, case.key.child("fold", fold))
        scores += classifier(rows, y) * (held + ~labelled / _FOLDS)
    return scores[: len(case.pool)]


def shadow_classifier(case: Case, data: ShadowData) -> Tensor:
    """Shokri, Stronati, Song and Shmatikov (2017): it learns from the shadow models' members and non-members."""
    key = case.key.child(f"shadow data: {data}")
    shadows = case.shadows if data == "real" else _synthetic_shadows(case, data, key)
    y = shadows.y.repeat(len(shadows.inside))
    rows = _read(case, shadows.answers.flatten(0, 1), y)
    classifier = _fit(rows, y, shadows.inside.flatten(), case.prior.space.classes, key.child("classifier"))
    return classifier(_read(case, case.answers, case.pool.y), case.pool.y)


def _read(case: Case, answers: Tensor, y: Tensor) -> Tensor:
    return features.of_answers(answers, y, case.fit(answers, y))


def _synthetic_shadows(case: Case, data: ShadowData, key: Key) -> Shadows:
    """The released model labels the records. There are enough that no shadow needs one twice."""
    count, auxiliary = 2 * case.trainer.records, case.prior.x
    if data == "marginal":
        x = from_marginals(auxiliary, count, key)
    else:
        wanted = torch.arange(count, device=auxiliary.device) % case.prior.space.classes
        x = hill_climb(case.ask, auxiliary, wanted, key)
    return case.train_shadows(Targets(x, case.ask(x).argmax(1)), _SYNTHETIC_MODELS, key.child("shadows"))


def _fit(rows: Tensor, y: Tensor, member: Tensor, classes: int, key: Key) -> Callable[[Tensor, Tensor], Tensor]:
    """The log-odds of membership at even odds. Each class has an output of its own, added to one that all share."""
    centre, spread = rows.mean(0), rows.std(0).clamp(min=1e-9)
    with key.child("weights").as_torch_default():
        network = nn.Sequential(nn.Linear(rows.shape[1], _HIDDEN), nn.Softplus(), nn.Linear(_HIDDEN, 1 + classes))
    network.to(rows.device)

    def classify(rows: Tensor, y: Tensor) -> Tensor:
        outputs: Tensor = network(((rows - centre) / spread).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS).float())
        if not classes:
            return outputs[:, 0].double()
        # Scaled down, so that weight decay keeps a class with few records close to what all share.
        return (outputs[:, 0] + outputs.gather(1, 1 + y[:, None])[:, 0] / 4).double()

    optimizer = torch.optim.Adam(network.parameters(), _LR, weight_decay=_DECAY, fused=True)
    rng = key.child("batches").generator()
    sides = [np.flatnonzero(side.cpu()) for side in (member, ~member)]
    draws = [[side[rng.integers(len(side), size=_BATCH // 2)] for side in sides] for _ in range(_STEPS)]
    for step, batch in enumerate(torch.from_numpy(np.reshape(draws, (_STEPS, -1))).to(rows.device)):
        optimizer.param_groups[0]["lr"] = _LR * (1 - step / _STEPS)
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(classify(rows[batch], y[batch]), member[batch].double()).backward()
        optimizer.step()
    network.requires_grad_(False)
    return classify
