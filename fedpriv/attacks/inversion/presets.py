"""Two published attacks, as points of comparison. Both see the exact network, and start from noise."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.inversion.network import Network
from fedpriv.attacks.inversion.records import RecordModel
from fedpriv.attacks.inversion.search import Attempt, Outcome, forms_of

_STEP_SIZE = 0.1
_TOTAL_VARIATION = 0.01


class Matching:
    """The seen gradients and the candidates' own, as flat vectors over the coordinates that were sent."""

    def __init__(self, network: Network, attempts: Sequence[Attempt]) -> None:
        self._network, self._forms = network, forms_of(attempts)
        self._weights = torch.stack([attempt.target.weights for attempt in attempts])
        self.seen = _flat(network.split(torch.stack([attempt.target.gradient for attempt in attempts])))
        self._sent = self.seen != 0 if attempts[0].target.limits else None

    def predict(self, x: Tensor, labels: Tensor) -> Tensor:
        run = self._network.run(self._weights, x, self._network.errors(labels))
        sent = self._network.through(self._forms, run.gradients, x.new_ones(len(x))) if self._forms else run.gradients
        flat = _flat([gradient.matrix() for gradient in sent])
        return flat if self._sent is None else flat * self._sent

    def cosine_distance(self, x: Tensor, labels: Tensor) -> Tensor:
        return 1 - (_unit(self.predict(x, labels)) * _unit(self.seen)).sum(1)

    def squared_distance(self, x: Tensor, labels: Tensor, rescale: bool = False) -> Tensor:
        predicted = self.predict(x, labels)
        if rescale:
            return (_unit(predicted) - _unit(self.seen)).square().sum(1)
        return (predicted - self.seen).square().sum(1)


def inverting_gradients(network: Network, records: RecordModel, attempts: Sequence[Attempt], steps: int) -> Outcome:
    """Geiping et al. 2020: cosine distance and total variation, by Adam on the gradient's sign, within the box."""
    matching = Matching(network, attempts)
    labels = torch.stack([attempt.labels for attempt in attempts])
    x = _noise(records, attempts).requires_grad_()
    optimizer = torch.optim.Adam([x], _STEP_SIZE)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _STEP_SIZE * 0.1 ** sum(step >= steps * eighths / 8 for eighths in (3, 5, 7))
        loss = matching.cosine_distance(x, labels)
        if records.is_image:
            loss = loss + _TOTAL_VARIATION * sum(x.diff(dim=dim).abs().flatten(1).mean(1) for dim in (-1, -2))
        x.grad = torch.autograd.grad(loss.sum(), x)[0].sign()
        optimizer.step()
        with torch.no_grad():
            x.clamp_(records.low, records.high)
    x = x.detach()
    return Outcome(records.finish(x), labels, matching.cosine_distance(x, labels))


def deep_leakage(network: Network, records: RecordModel, attempts: Sequence[Attempt], steps: int) -> Outcome:
    """Zhu et al. 2019: squared distance by L-BFGS. Labels are recovered first, as in iDLG, and not searched for.

    L-BFGS would couple attempts through its curvature estimate, so these run one by one.
    """
    outcomes = [_leak(network, records, attempt, steps) for attempt in attempts]
    return Outcome(*map(torch.cat, zip(*((one.x, one.y, one.loss) for one in outcomes), strict=True)))


def _leak(network: Network, records: RecordModel, attempt: Attempt, steps: int) -> Outcome:
    matching = Matching(network, [attempt])
    x = _noise(records, [attempt]).requires_grad_()
    labels = attempt.labels[None]
    clipped = attempt.target.bound < torch.inf
    # No line search, as in the paper: one would stall at the first jump that a ReLU causes.
    optimizer = torch.optim.LBFGS([x], max_iter=steps, tolerance_grad=0, tolerance_change=0)
    best: list[Outcome] = []

    def closure() -> Tensor:
        loss = matching.squared_distance(x, labels, rescale=clipped)
        if not best or loss < best[0].loss:  # it can diverge
            best[:] = [Outcome(records.finish(x.detach()), labels, loss.detach())]
        optimizer.zero_grad()
        loss.backward(inputs=[x])
        return loss

    optimizer.step(closure)
    return best[0]


def _noise(records: RecordModel, attempts: Sequence[Attempt]) -> Tensor:
    return torch.stack([one.key.normal(len(one.labels), *records.low.shape) for one in attempts]).to(records.low)


def _flat(matrices: Sequence[Tensor]) -> Tensor:
    return torch.cat([matrix.flatten(1) for matrix in matrices], dim=1)


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=1, eps=1e-30)
