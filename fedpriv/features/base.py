"""What the `features` key chooses, and the step that every choice shares."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from fedpriv.data import Dataset, Records
from fedpriv.errors import UserError
from fedpriv.features.cache import Cache, keys_of, root
from fedpriv.space import Space

BATCH = 32

Transform = Callable[[Tensor], Tensor]  # from NCHW pixels in 0 to 1, to a row for each image


@runtime_checkable
class FeatureChoice(Protocol):
    def apply(self, dataset: Dataset) -> Dataset:
        """The same records in the same order. Each new input may depend on its own record, and on no other."""


@dataclass(frozen=True)
class NoFeatures:
    """The model gets the records as they were loaded."""

    def apply(self, dataset: Dataset) -> Dataset:
        return dataset


@dataclass(frozen=True, eq=False)
class Extracted(Records):
    """Records whose inputs are features."""

    origin: bytes = b""  # a hash of the images and the recipe; unlike the features' last bits, alike on every machine


def check_images(name: str, space: Space) -> None:
    if not space.is_image:
        raise UserError(f"features: {name} needs images, and these records are not. Use features=none.")


def extract(dataset: Dataset, name: str, recipe: str, build: Callable[[], Transform]) -> Dataset:
    """Features from the cache, or else computed and added to it. `recipe` must name all that they depend on."""
    space = dataset.space
    identity = hashlib.sha256(repr((recipe, space.shape, space.mean, space.std)).encode())
    cache = Cache.open(f"{name}-{identity.hexdigest()[:16]}")
    parts = (dataset.train, dataset.test)
    keys = [keys_of(part.x) for part in parts]

    known = cache.keys()
    missing = {
        key: (part.x, row)
        for part, own in zip(parts, keys, strict=True)
        for row, key in enumerate(own)
        if key not in known
    }
    if missing:
        cache.add(list(missing), _compute(name, build(), space, list(missing.values())))

    def extracted(part: Records, own: list[bytes]) -> Extracted:
        origin = hashlib.sha256(identity.digest() + b"".join(own)).digest()
        return Extracted(cache.read(own), part.y, part.user, part.group, part.site, origin)

    train, test = map(extracted, parts, keys)
    width = train.x.shape[1]
    note = f"features={name} made {width:,} numbers of each image. The model and every attack see only those."
    plain = replace(space, shape=(width,), is_image=False, mean=(0.0,), std=(1.0,))
    return replace(dataset, space=plain, train=train, test=test, notes=(*dataset.notes, note))


@torch.no_grad()
def _compute(name: str, transform: Transform, space: Space, places: list[tuple[Tensor, int]]) -> Tensor:
    from rich.console import Console  # most runs find every row in the cache, or use no features
    from rich.progress import track

    console = Console(stderr=True)
    console.out(f"Computing {name} features once. They are as private as the data. Cache: {root()}", highlight=False)
    rows = []
    starts = range(0, len(places), BATCH)
    for start in track(starts, name, console=console, transient=True, disable=not console.is_terminal):
        images = [x[row] for x, row in places[start : start + BATCH]]
        # Every batch has one size, or the number of other records would choose the kernels, and so the rounding.
        batch = torch.cat([torch.stack(images), space.blank(BATCH - len(images))])
        rows.append(transform(space.decode(batch).clamp(0, 1))[: len(images)].half())
    return torch.cat(rows)
