"""`updates.safetensors`: the updates that a run kept, as the server saw them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from fedpriv.data import Records
from fedpriv.errors import UserError
from fedpriv.federation.views import Recipe, SeenUpdate
from fedpriv.privacy.workload import Ints
from fedpriv.results.files import replacing


@dataclass(frozen=True, eq=False)
class Sighting:
    """An update, and for the scorer alone, where its records lie in the training set and who holds each."""

    seen: SeenUpdate
    rows: Ints
    owners: Ints
    fed: Records | None = None  # what a Flower app trained on in that turn; then `rows` count in these

    def truth(self, train: Records) -> Records:
        return (train if self.fed is None else self.fed).take(self.rows)


@dataclass(frozen=True)
class _Entry:
    round: int
    clients: tuple[int, ...]
    recipe: Recipe
    weights: int  # the clients of a round share their model, so it is stored once


_ENTRIES = TypeAdapter(list[_Entry])


def write_recording(path: Path, sightings: Sequence[Sighting]) -> None:
    tensors, entries, models = dict[str, torch.Tensor](), [], dict[int, int]()
    for index, sighting in enumerate(sightings):
        seen = sighting.seen
        model = models.setdefault(id(seen.weights), len(models))
        tensors |= {f"weights/{model}": seen.weights, f"update/{index}": seen.update}
        tensors |= {f"rows/{index}": torch.tensor(sighting.rows), f"owners/{index}": torch.tensor(sighting.owners)}
        if sighting.fed is not None:
            tensors |= {f"x/{index}": sighting.fed.x, f"y/{index}": sighting.fed.y}
        entries.append(_Entry(seen.round, seen.clients, seen.recipe, model))
    with replacing(path) as draft:
        save_file(tensors, draft, {"entries": _ENTRIES.dump_json(entries).decode()})


def read_recording(path: Path) -> list[Sighting]:
    if not path.exists():
        raise UserError(
            f"{path.parent} recorded no updates. Repeat the run with, say, record.rounds=[1] record.clients=[0]."
        )
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            metadata = file.metadata()
        return [
            Sighting(
                SeenUpdate(e.round, e.clients, tensors[f"weights/{e.weights}"], tensors[f"update/{index}"], e.recipe),
                tensors[f"rows/{index}"].numpy(),
                tensors[f"owners/{index}"].numpy(),
                Records(tensors[f"x/{index}"], tensors[f"y/{index}"]) if f"x/{index}" in tensors else None,
            )
            for index, e in enumerate(_ENTRIES.validate_json(metadata["entries"]))
        ]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or repeat the run.") from error
