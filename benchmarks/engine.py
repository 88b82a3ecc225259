"""The engine beside a plain PyTorch loop and beside Opacus, on random records.

    python benchmarks/engine.py [NAME ...]

The contenders take turns in one process, so the peers too profit from the engine's `malloc` settings.
"""

import copy
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from opacus import PrivacyEngine
from torch import Tensor, nn

from fedpriv import models
from fedpriv.engine import Group, Layout, Rule, engine_for
from fedpriv.rng import Key
from fedpriv.space import Space

KEY, RECORDS, LR, SECONDS = Key.from_seed(0), 3000, 0.01, 3
MNIST, CIFAR, TEXT = Space((1, 28, 28), 10), Space((3, 32, 32), 10), Space((40,), 65, vocabulary=65)


class Transformer(nn.Module):
    def __init__(self, space: Space, width: int = 64) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(space.vocabulary, width), nn.Parameter(torch.zeros(*space.shape, width))
        self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True), 2)
        self.head = nn.Linear(width, space.outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(self.tokens(x) + self.places)[:, -1])


@dataclass(frozen=True)
class Workload:
    model: models.ModelChoice
    space: Space
    groups: int
    records: int  # of each group
    batch: int
    opacus: str | None = None  # its fastest mode for this model, if the work is DP-SGD


WORKLOADS = {
    "dssgd_cnn": Workload(models.DssgdCnn(), MNIST, 1, 600, 32),
    "mlp": Workload(models.Mlp(), MNIST, 50, 60, 10),
    "cnn": Workload(models.Cnn(), MNIST, 50, 60, 10),
    "cifar_cnn": Workload(models.CifarCnn(), CIFAR, 12, 50, 10),
    "resnet": Workload(models.ResNet(), CIFAR, 12, 30, 10),
    "lstm": Workload(models.Lstm(), TEXT, 25, 30, 10),
    "transformer": Workload(models.Custom(Transformer), TEXT, 25, 20, 10),
    "dp-mlp": Workload(models.Mlp(), MNIST, 10, 1500, 250, "ghost"),
    "dp-cnn": Workload(models.Cnn(), MNIST, 10, 500, 250, "ew"),
}


def with_engine(model: nn.Module, x: Tensor, y: Tensor, groups: list[Group], private: bool) -> Callable[[], object]:
    engine, weights = engine_for(model, x[:2]), Layout.of(model).read(model)
    rule = Rule(LR, record_clip=1.0, noise=1.0) if private else Rule(LR)
    return lambda: sum(chunk.weighted_sum(1 / chunk.norms()) for chunk in engine.train(weights, x, y, groups, rule))


def with_peer(model: nn.Module, x: Tensor, y: Tensor, groups: list[Group], opacus: str | None) -> Callable[[], object]:
    model, layout, loss = copy.deepcopy(model), Layout.of(model), nn.CrossEntropyLoss()
    weights, trained, optimizer = layout.read(model), model, torch.optim.SGD(model.parameters(), LR)
    if opacus:
        loader = torch.utils.data.DataLoader(range(RECORDS), len(groups[0].batches[0]))
        settings = {"noise_multiplier": 1.0, "max_grad_norm": 1.0, "poisson_sampling": False, "criterion": loss}
        trained, optimizer, *rest = PrivacyEngine().make_private(
            module=model, optimizer=optimizer, data_loader=loader, grad_sample_mode=opacus, **settings
        )
        loss = rest[0] if opacus == "ghost" else loss

    def clipped_update(group: Group) -> Tensor:
        layout.write(model, weights)
        for rows in group.batches:
            optimizer.zero_grad()
            loss(trained(x[rows]), y[rows]).backward()
            optimizer.step()
        update = weights - layout.read(model)
        return update / update.norm()

    return lambda: sum(map(clipped_update, groups))


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def measure(work: Workload) -> np.ndarray:
    """The median seconds of the peer and of the engine."""
    generator, model = KEY.generator(), work.model.build(work.space)
    x = torch.randint(work.space.vocabulary or 2, (RECORDS, *work.space.shape))
    x, y = x if work.space.vocabulary else torch.randn(x.shape), torch.randint(work.space.classes, (RECORDS,))
    cut = partial(np.split, indices_or_sections=range(work.batch, work.records, work.batch))
    groups = [Group(cut(generator.integers(RECORDS, size=work.records)), KEY.child("", n)) for n in range(work.groups)]
    contenders = with_peer(model, x, y, groups, work.opacus), with_engine(model, x, y, groups, bool(work.opacus))
    turns = max(3, round(SECONDS / sum(map(seconds, contenders))))
    return np.median([list(map(seconds, contenders)) for _ in range(turns)], axis=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Opacus's advice on its generator and hooks
    print("| work | groups x records, batch | peer, ms | engine, ms | ratio |\n| --- | --- | --- | --- | --- |")
    for name in sys.argv[1:] or WORKLOADS:
        work = WORKLOADS[name]
        with KEY.as_torch_default():
            peer, ours = 1000 * measure(work)
        sizes = f"{work.groups} x {work.records}, {work.batch}"
        print(f"| `{name}` | {sizes} | {peer:.0f} | {ours:.0f} | {peer / ours:.1f}x |", flush=True)
