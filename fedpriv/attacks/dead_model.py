"""Weights on which a client's update is zero whatever its records (Pasquini, Francati and Ateniese 2022).

With every weight at zero no signal passes a hidden layer in either direction, under any activation that maps zero to
zero, and no local step wakes it. Only the last bias still has a gradient.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedpriv.attacks.anatomy import loaded, watch
from fedpriv.engine.layout import Layout
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior, SeenUpdate

_PROBES = 512


@dataclass(frozen=True, eq=False)
class DeadModel:
    prior: Prior
    weights: Tensor
    live: tuple[str, ...]  # the parameters that still get a gradient

    @staticmethod
    def of(prior: Prior) -> "DeadModel":
        layout = Layout.of(prior.model)
        weights = torch.zeros_like(layout.read(prior.model))
        model = loaded(prior.model, weights)
        outputs = model(prior.x[:_PROBES])
        # Uneven, so that no gradient is zero by symmetry.
        outputs.backward(torch.linspace(1, 2, outputs.numel()).view_as(outputs).to(outputs))
        live = tuple(name for name, each in model.named_parameters() if each.grad is not None and each.grad.any())
        if (first := next(iter(layout.shapes))) in live:
            raise UserError(
                f"threat.server: no weights silence this model's first layer ({first}), which takes a hidden layer "
                "after it. Use model=mlp, or threat.server=sybils."
            )
        return DeadModel(prior, weights, live)

    def clean(self, seen: SeenUpdate) -> Tensor:
        """The victims' update, out of a sum with updates on dead weights.

        What the others add to the live parameters cannot be subtracted, so those are left out. But a dense layer's
        bias acts as a weight on a constant input, and its gradient can be read off the weights' own.
        """
        update, model = seen.update.clone(), loaded(self.prior.model, seen.weights)
        parts = Layout.of(model).split(update)
        for name in self.live:
            parts[name].zero_()
        with torch.no_grad():
            calls, _ = watch(model, self.prior.x[:_PROBES])
        for call in calls:
            if call.dense and call.bias in self.live and call.weight not in self.live and not seen.recipe.noise:
                inputs = call.inputs.flatten(0, -2).double()
                constant = torch.linalg.pinv(inputs, rtol=1e-3).sum(1)  # the mix of inputs that is nearest to 1
                parts[call.bias].copy_(parts[call.weight].double() @ constant)
        return update
