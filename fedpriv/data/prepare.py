"""The steps that every loader shares, from arrays as stored to a `Dataset`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from fedpriv.data.holdout import Hashes, Rows, hold_out
from fedpriv.data.records import FIXED, Dataset, Records
from fedpriv.errors import UserError
from fedpriv.space import Space

HeldOut = Annotated[float, Field(ge=0, lt=1)]

TEST_SHARE = 0.2
SIZE_LIMIT = 8 * 2**30


@dataclass(frozen=True, eq=False)
class Stored:
    """Records before encoding: uint8 images in NHWC, or model inputs."""

    x: NDArray[Any]
    y: NDArray[Any]
    user: NDArray[Any] | None = None
    group: NDArray[Any] | None = None
    site: NDArray[Any] | None = None
    identity: Hashes | None = None  # decides a private record's side of a split; a published set needs none

    def take(self, rows: Rows) -> "Stored":
        columns = self.user, self.group, self.site, self.identity
        return Stored(self.x[rows], self.y[rows], *(None if values is None else values[rows] for values in columns))


def prepare(space: Space, train: Stored, test: Stored | None, validation: float, notes: Sequence[str] = ()) -> Dataset:
    """Split off a test part if there is none, put validation records in its place if asked, and encode."""
    if test is None:
        train, test = split(train, TEST_SHARE, "test")
    if validation > 0:
        count = len(train.y)
        train, test = split(train, validation, "validation")
        if not (len(train.y) and round(validation * count)):
            raise UserError(
                f"data.validation={validation} of {count:,} training records leaves one of the two parts empty. "
                "Choose a share nearer to 0.5."
            )
    parts = _encode(train, space), _encode(test, space)
    return Dataset(space, *parts, notes=(_summary(space, *parts, "validation" if validation else "test"), *notes))


def split(records: Stored, share: float, purpose: str) -> tuple[Stored, Stored]:
    """The records that stay and those held out, each shuffled, since files are often sorted by class."""
    identity = records.identity
    stay, held = _by_class(records.y, share, purpose) if identity is None else hold_out(identity, share, purpose)
    return records.take(stay), records.take(held)


def check_size(source: object, size: int, limit: int | None = None) -> None:
    """Refuse data that would take `size` bytes of memory, before any of it is unpacked."""
    limit = limit or SIZE_LIMIT
    if size > limit:
        raise UserError(
            f"{source} would take {size / 2**30:,.1f} GiB once loaded, and the limit is {limit / 2**30:g} GiB. "
            "Use fewer or smaller records."
        )


def listed(names: Sequence[object], most: int = 12) -> str:
    """For a message."""
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def _by_class(y: NDArray[Any], share: float, purpose: str) -> tuple[Rows, Rows]:
    """Evenly spaced along the records sorted by class, which gives each class its exact share."""
    count, wanted = len(y), max(1, round(share * len(y)))
    order = FIXED.child(purpose).generator().permutation(count)
    held = np.zeros(count, bool)
    held[np.argsort(y[order], kind="stable")[(2 * np.arange(wanted) + 1) * count // (2 * wanted)]] = True
    return order[~held], order[held]


def _summary(space: Space, train: Records, test: Records, purpose: str) -> str:
    shape = " x ".join(map(str, space.shape))
    record = f"{shape} {'pixels' if space.is_image else 'tokens' if space.vocabulary else 'features'}"
    label = "a number to predict" if space.is_regression else f"{space.classes:,} classes"
    if space.class_names and not space.vocabulary:
        label += f" ({listed(space.class_names, 10)})"
    users = "" if train.user is None else f"; {len(np.unique(train.user)):,} training users"
    return f"{len(train):,} training and {len(test):,} {purpose} records of {record}; {label}{users}."


def _encode(records: Stored, space: Space) -> Records:
    y = torch.from_numpy(records.y)
    if not space.is_image or records.x.dtype != np.uint8:
        return Records(torch.from_numpy(records.x), y, records.user, records.group, records.site)
    # In pieces that fit the cache, so that the result is the only large array. NumPy's memory is the faster to
    # touch for the first time, as it asks for huge pages.
    x = torch.from_numpy(np.empty((len(y), *space.shape), np.float32))
    step = max(1, 2**17 // space.features)
    for start in range(0, len(y), step):
        pixels = torch.from_numpy(records.x[start : start + step].astype(np.float32))
        x[start : start + step] = space.encode(pixels.permute(0, 3, 1, 2) / 255)
    return Records(x, y, records.user, records.group, records.site)
