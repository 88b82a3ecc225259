"""Shadow data for an attacker without real records to train on (Shokri, Stronati, Song and Shmatikov 2017)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedpriv.rng import Key

_MOST_CHANGED, _FEWEST_CHANGED = 128, 4
_PATIENCE = 10
_LEAST_CONFIDENCE = 0.2
_PROPOSALS = 200


def from_marginals(records: Tensor, count: int, key: Key) -> Tensor:
    """Each feature is drawn on its own from its values among `records`."""
    columns = records.flatten(1)
    donors = key.generator().integers(len(records), size=(count, columns.shape[1]))
    return columns.gather(0, torch.as_tensor(donors, device=records.device)).view(count, *records.shape[1:])


def hill_climb(ask: Callable[[Tensor], Tensor], records: Tensor, wanted: Tensor, key: Key) -> Tensor:
    """A record for each class in `wanted`, found by queries alone. `records` give only each feature's values.

    A search redraws k features, keeps the change unless its class loses confidence, and halves k after a run of
    rejections. Once its class leads, it ends with a chance equal to that confidence. All searches step together.
    """
    rng, device, columns = key.child("search").generator(), records.device, records.flatten(1)
    best = from_marginals(records, len(wanted), key.child("start")).flatten(1)
    confidence = torch.zeros(len(wanted), dtype=torch.float64, device=device)
    most = min(_MOST_CHANGED, -(-columns.shape[1] // 4))
    changed, rejections = torch.full_like(wanted, most), torch.zeros_like(wanted)
    active = torch.arange(len(wanted), device=device)

    def draw(below: int) -> Tensor:
        return torch.as_tensor(rng.integers(below, size=(len(active), most)), device=device)

    for _ in range(_PROPOSALS):
        features, donors = draw(columns.shape[1]), draw(len(columns))
        spare = torch.arange(most, device=device) >= changed[active, None]
        features = features[:, :1].where(spare, features)  # beyond its k, a search redraws its first feature again
        proposal = best[active].scatter_(1, features, columns[donors[:, :1].where(spare, donors), features])
        answers = ask(proposal.view(-1, *records.shape[1:]))
        reached = answers.softmax(1).gather(1, wanted[active, None])[:, 0]
        kept = reached >= confidence[active]
        best[active[kept]], confidence[active[kept]] = proposal[kept], reached[kept]

        rejections[active] = (rejections[active] + 1) * ~kept
        stuck = rejections > _PATIENCE
        changed[stuck], rejections[stuck] = (changed[stuck] // 2).clamp(min=min(_FEWEST_CHANGED, most)), 0
        bar = torch.as_tensor(np.maximum(rng.random(len(active)), _LEAST_CONFIDENCE), device=device)
        active = active[~(kept & (answers.argmax(1) == wanted[active]) & (reached > bar))]
        if not len(active):
            break
    return best.view(-1, *records.shape[1:])
