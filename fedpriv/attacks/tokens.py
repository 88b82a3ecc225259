"""Which tokens a client used, from an embedding's part of its update (Melis et al. 2019).

A token's row moves only if the token occurs. Without noise that settles it. With noise, or where values are withheld,
each row's energy is weighed against how common its token is.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedpriv.attacks.anatomy import loaded, watch
from fedpriv.attacks.limits import Limits, noise_when_sent
from fedpriv.engine.layout import Layout
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior, SeenUpdate


def embedding_of(prior: Prior) -> str:
    """The parameter with a row for each token."""
    model = loaded(prior.model)
    dense = {call.weight for call in watch(model, prior.x[:1])[0]}
    for name, parameter in model.named_parameters():
        owner = model.get_submodule(name.rpartition(".")[0])
        is_table = isinstance(owner, nn.Embedding | nn.EmbeddingBag) and len(parameter) >= prior.space.vocabulary
        if is_table and parameter.requires_grad and name not in dense:
            return name
    raise UserError(
        "server: tokens reads an embedding that is trained, and is not also the output layer, which moves every row. "
        "This model has none. Use model=lstm, or server=membership."
    )


def usual_odds(prior: Prior, records: int) -> Tensor:
    """For each token, the log-odds that so many records hold it, going by the auxiliary ones."""
    ordered = prior.x.flatten(1).sort(1).values
    is_first = functional.pad(ordered.diff() != 0, (1, 0), value=True)  # of its kind in its record
    holders = ordered[is_first].bincount(minlength=prior.space.vocabulary)
    absent = records * (-(holders.double() + 0.5) / (len(ordered) + 1)).log1p()
    return ((-absent.expm1()).log() - absent).clamp(-10, 10)  # a client's records are more alike than a sample's


def odds_of_use(seen: SeenUpdate, prior: Prior, embedding: str) -> Tensor:
    """The same, given this update."""
    layout, vocabulary = Layout.of(prior.model), prior.space.vocabulary
    rows, usual = layout.split(seen.update)[embedding][:vocabulary].double(), usual_odds(prior, seen.recipe.records)
    shown = torch.ones_like(rows, dtype=torch.bool)
    if (limits := Limits.of(seen.update, seen.recipe)) is not None:
        shown = (rows != 0) | layout.split(limits.low == limits.high)[embedding][:vocabulary]
    counts, energies = shown.sum(1), rows.square().sum(1)
    if not (noise := noise_when_sent(seen.recipe)):
        return torch.where(energies > 0, torch.inf, torch.where(counts > 0, -torch.inf, usual))
    # A used row is Gaussian, with any variance from that of the noise alone to that of the strongest row.
    energies = energies / noise**2
    most = float((energies / counts.clamp(min=1)).max().clamp(min=2))
    variances = most ** torch.linspace(0, 1, 32, device=rows.device)[:, None]
    ratios = (energies * (1 - 1 / variances) - counts * variances.log()) / 2
    return usual + ratios.logsumexp(0) - torch.tensor(len(variances)).log()
