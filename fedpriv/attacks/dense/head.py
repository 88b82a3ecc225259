"""Sets the layers after the first dense one, which decide the deltas that come back to it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedpriv.attacks.anatomy import loaded, watch
from fedpriv.attacks.dense.crafting import Draft
from fedpriv.engine.layout import Layout


@dataclass(frozen=True)
class Head:
    """The rest of a draft's model, where that is a plain chain of dense layers."""

    draft: Draft

    @staticmethod
    def of(draft: Draft) -> "Head | None":
        """None if a trial shows that the layers do not act as a chain, as with a norm layer among them."""
        calls = [draft.anatomy.first, *draft.anatomy.after]
        widths = [call.outputs.shape[1:] for call in calls]
        chained = all(call.dense and call.inputs.shape[1:] == fed for call, fed in zip(calls[1:], widths, strict=False))
        prior = draft.passage.prior
        classes = prior.space.classes
        if len(calls) == 1 or not chained or widths[-1] != (classes,):
            return None
        weights = draft.weights.clone()
        trial = replace(draft, weights=weights, parts=Layout.of(prior.model).split(weights))
        Head(trial).set(torch.eye(classes)[:, :1], 1.0, logits=torch.zeros(classes))
        z = torch.linspace(1e-9, 2e-9, draft.anatomy.width).to(weights).repeat(2, 1).requires_grad_()
        with torch.enable_grad():
            (slopes,) = torch.autograd.grad(watch(loaded(prior.model, weights), prior.x[:2], z)[1][:, 0].sum(), z)
        return Head(draft) if slopes[0, 0] > 0.01 and torch.allclose(slopes, slopes[0, 0], atol=0) else None

    def set(self, pulls: Tensor, gain: float, logits: Tensor, lift: float = 0.0) -> None:
        """Make neuron `j` add `gain * pulls[:, j % lanes]` times its output to `logits`.

        `pulls` has a column for each lane. `lift` is the bias that keeps a lane's ReLUs open while training moves it.
        """
        parts, after = self.draft.parts, self.draft.anatomy.after
        for call in after:
            for name in filter(None, (call.weight, call.bias)):
                parts[name].zero_()
        *middle, last = after
        lanes = torch.arange(self.draft.anatomy.width) % pulls.shape[1]
        for call in middle:
            # A large gain comes first and a small one last, so that these layers' own gradients stay small.
            weight = parts[call.weight]
            weight[lanes % len(weight), torch.arange(len(lanes))] = max(gain, 1.0)
            lanes, gain = torch.arange(min(pulls.shape[1], len(weight))), min(gain, 1.0)
            if call.bias:
                parts[call.bias][: len(lanes)] = lift * gain
        parts[last.weight][:, : len(lanes)] = (gain * pulls[:, lanes]).to(self.draft.weights)
        if last.bias:
            parts[last.bias].copy_(logits)
