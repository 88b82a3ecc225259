"""The first dense layer's share of an update.

Each neuron has a row: its weights' gradient, then its bias's. The row is the sum over records of `delta * (record, 1)`,
where a record's delta is the slope of its loss in that neuron's output.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from fedpriv.attacks.adaptation import adapt
from fedpriv.attacks.anatomy import Anatomy, loaded, watch
from fedpriv.attacks.dense.filling import filled
from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.guess import Reconstruction, most_records
from fedpriv.attacks.limits import noise_overall
from fedpriv.attacks.margins import errors
from fedpriv.engine.layout import Layout
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.rng import Key


@dataclass(frozen=True)
class Found:
    """Candidate records, as the values that reach the dense layer."""

    values: Tensor
    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    def __add__(self, other: "Found") -> "Found":
        return Found(torch.cat([self.values, other.values]), torch.cat([self.y, other.y]))

    def __getitem__(self, which: Tensor | slice) -> "Found":
        return Found(self.values[which], self.y[which])


@dataclass(frozen=True)
class Rows:
    """An update's rows in float64, with the model that made them."""

    gradient: Tensor
    weight: Tensor
    bias: Tensor
    anatomy: Anatomy
    passage: Passage
    recipe: Recipe
    labels: Tensor | None

    @staticmethod
    def of(seen: SeenUpdate, anatomy: Anatomy, passage: Passage, key: Key) -> "Rows":
        layout = Layout.of(passage.model)
        gradient = passage.read_rows(*filled(seen, anatomy, passage, key)).nan_to_num(0, 0, 0)
        weight, bias = passage.read_layer(*anatomy.layer(layout, seen.weights))
        recipe = replace(seen.recipe, noise=noise_overall(seen.recipe))
        return Rows(gradient, weight, bias, anatomy, passage, recipe, seen.labels)

    @property
    def nothing(self) -> Found:
        return Found(self.gradient[:0, :-1], self.passage.prior.y[:0])

    @property
    def noise(self) -> float:
        """The standard deviation on each entry of the rows."""
        return self.recipe.noise * self.passage.noise_gain

    def outputs(self, values: Tensor) -> Tensor:
        return values @ self.weight.T + self.bias

    def deltas(self, values: Tensor, y: Tensor | None = None, outputs: Tensor | None = None) -> Tensor:
        """Deltas by record and neuron, or without `y` by label, record and neuron."""
        x = self.passage.records(values)
        z = (self.outputs(values) if outputs is None else outputs).to(x.dtype).requires_grad_()
        with torch.enable_grad():
            _, logits = watch(self.passage.model, x, z)
        classes = logits.shape[1]
        labels = torch.arange(classes, device=z.device)[:, None].expand(-1, len(z)) if y is None else y[None]
        pushes = errors(self.passage.prior.loss, logits.detach().expand(len(labels), -1, -1), labels)
        slopes = torch.stack([torch.autograd.grad(logits, z, push, retain_graph=True)[0] for push in pushes])
        return (slopes if y is None else slopes[0]).double().nan_to_num(0, 0, 0)

    def best_labels(self, values: Tensor, deltas: Tensor) -> Tensor:
        """The labels whose deltas point most nearly the way of those given."""
        agreement = functional.cosine_similarity(self.deltas(values), deltas[None], dim=2, eps=1e-300)
        return agreement.argmax(0)

    def reconstruction(self, found: Found) -> Reconstruction:
        best = found[: most_records(self.recipe)]
        return Reconstruction(self.passage.records(best.values), best.y)


def read_each(
    seen: Sequence[SeenUpdate], prior: Prior, key: Key, read: Callable[[Rows, Key], Found]
) -> list[Reconstruction]:
    """One guess for each update, from what `read` finds in its rows."""
    anatomy = Anatomy.required(loaded(prior.model), prior.x[:2], gated=False)
    guesses = []
    passage = None
    for number, one in enumerate(seen):
        # A passage holds what was fitted to the auxiliary records, so it is kept while the weights stay the same.
        if passage is None or not torch.equal(one.weights, seen[number - 1].weights):
            passage = Passage.of(loaded(prior.model, one.weights), prior)
        undone = adapt(one, prior, key.child("adaptation", number)).undone
        rows = Rows.of(undone, anatomy, passage, key.child("filling", number))
        guesses.append(rows.reconstruction(read(rows, key.child("update", number))))
    return guesses


def with_one(values: Tensor) -> Tensor:
    """Records as they stand in a row."""
    return functional.pad(values, (0, 1), value=1.0)
