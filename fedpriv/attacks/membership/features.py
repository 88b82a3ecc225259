"""What an attack's classifier reads of a record: the model's answer, or also its insides."""

import torch
from torch import Tensor, nn

from fedpriv.attacks.devices import differentiable
from fedpriv.attacks.margins import margins
from fedpriv.attacks.membership.base import Targets

_RANKS = 5
_BATCH = 500
_TINY = 1e-30


def of_answers(answers: Tensor, y: Tensor, own: Tensor) -> Tensor:
    """`own` is how well they fit. For classes: also whether the true one leads, the entropy and the top confidences."""
    if y.is_floating_point():
        return torch.column_stack([own, own.sigmoid(), answers[:, 0] - y, y])
    answers = answers.log_softmax(1)
    ranked = answers.sort(descending=True).values[:, :_RANKS]
    entropy = -(answers.exp() * answers).sum(1)
    return torch.column_stack([own, own.sigmoid(), answers.argmax(1) == y, entropy, ranked[:, 0].exp(), ranked[:, 1:]])


def of_gradients(model: nn.Module, initial: nn.Module, records: Targets) -> Tensor:
    """For each parameter, the gradient's size and its cosine with the way that training moved that parameter.

    It is the gradient of the margin: that of the loss, without the factor 1 - p that rounds to 0 in a fitted model.
    """
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    moves = [(parameter - initial.get_parameter(name)).detach().flatten() for name, parameter in trained.items()]
    rows = []
    for x, y in zip(records.x.split(1), records.y.split(1), strict=True):
        with differentiable(model):
            outputs = model(x)
        found = torch.autograd.grad(margins(outputs, y), list(trained.values()), materialize_grads=True)
        flat = (gradient.to_dense().flatten() for gradient in found)
        rows.append(
            torch.stack([each @ other for each, move in zip(flat, moves, strict=True) for other in (each, move)])
        )
    squares, along = torch.stack(rows).double().unflatten(1, (-1, 2)).unbind(2)
    sizes = squares.sqrt().clamp(min=_TINY)
    return torch.cat([sizes.log(), along / sizes], 1)


@torch.no_grad()
def of_activations(model: nn.Module, x: Tensor) -> Tensor:
    """For each layer, the size of its output and the share of it that is positive."""

    def summaries(batch: Tensor) -> Tensor:
        columns = [batch.flatten(1).float().norm(dim=1).log1p()]

        def note(layer: nn.Module, inputs: object, output: object) -> None:
            if isinstance(output, Tensor) and output.dim() > 1 and len(output) == len(batch):
                columns.extend([output.flatten(1).norm(dim=1).log1p(), (output.flatten(1) > 0).float().mean(1)])

        hooks = [layer.register_forward_hook(note) for layer in model.modules() if not list(layer.children())]
        model(batch)
        for hook in hooks:
            hook.remove()
        return torch.stack(columns, 1)

    return torch.cat([summaries(batch) for batch in x.split(_BATCH)]).double()
