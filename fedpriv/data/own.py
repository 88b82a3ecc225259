"""What the readers of a user's own records share: the split, and the classes or the scale of the label.

The test part is public. Whatever shapes the model or scales a value comes from it or from a key, and never from the
training records, so that changing one of those changes no other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedpriv.data.holdout import Hashes, hash_names
from fedpriv.data.prepare import TEST_SHARE, HeldOut, Stored, listed, prepare, split
from fedpriv.data.records import Dataset, fingerprints
from fedpriv.errors import UserError
from fedpriv.settings import Positive
from fedpriv.space import Space

Brightness = Annotated[float, Field(ge=0, le=1)]
Mean = Brightness | tuple[Brightness, ...] | None
Std = Positive | tuple[Positive, ...] | None

_FEW_DISTINCT = 1000
_FEW_TESTS = 30


@dataclass(frozen=True, kw_only=True)
class OwnData:
    validation: HeldOut = 0.0
    split: Literal["auto", "record", "position"] = "auto"  # auto holds out whole users, where the data names them
    classes: Literal["all"] | tuple[str, ...] | None = None  # declared public: these in order, or all that occur
    balance_classes: bool = False  # train for balanced accuracy, by the classes' shares in the test part

    @property
    def listed_classes(self) -> tuple[str, ...]:
        return () if self.classes is None or isinstance(self.classes, str) else self.classes

    def sides(
        self, where: object, records: Stored, test: Stored | None, content: Callable[[], Hashes]
    ) -> tuple[Stored, Stored]:
        """The training and the test records. `content` hashes each of `records`."""
        if test is not None and not self.validation:
            return records, test
        if self.split == "auto" and records.user is not None:
            identity = hash_names(records.user)
        elif self.split == "position":
            identity = np.arange(len(records.y), dtype=np.uint64)
        else:
            identity = content()
            if (distinct := len(np.unique(identity))) < min(len(identity) / 2, _FEW_DISTINCT):
                raise UserError(
                    f"{where}: only {distinct:,} of the {len(identity):,} records differ, and equal records go to the "
                    "same side of a split, so the two sides would not be alike. Set data.split=position."
                )
        records = replace(records, identity=identity)
        train, test = split(records, TEST_SHARE, "test") if test is None else (records, test)
        if not len(train.y):
            unit = "record(s)" if records.user is None else "user(s)"
            fix = "Give more" if records.user is None else "Set data.split=record, or give a test part"
            raise UserError(
                f"{where}: {len(np.unique(identity))} {unit} leave none to train on after the split. {fix}."
            )
        return train, test

    def classified(self, where: object, space: Space, train: Stored, test: Stored, notes: Sequence[str]) -> Dataset:
        """From records whose labels are as written."""
        written = np.concatenate([train.y, test.y])
        distinct, position = np.unique(written, return_inverse=True)
        found = [str(label).removesuffix(".0") for label in distinct.tolist()]
        names = list(self.listed_classes) or sorted(found, key=natural_order)
        _check_classes(where, found, names, len(written))
        number = {name: at for at, name in enumerate(names)}
        y, test_y = np.split(np.array([number[name] for name in found])[position], [len(train.y)])

        leak, private = None, [names[at] for at in np.setdiff1d(y, test_y)] if self.classes is None else []
        if private:
            leak = (
                f"data.classes: no test record has the label {listed(private)}, so the model's shape would tell of "
                "the training records. Under DP, list the classes in data.classes, or if those that occur are no "
                "secret, set data.classes=all."
            )
        if untrained := [names[at] for at in np.setdiff1d(test_y, y)]:
            notes = [*notes, f"No training record has the label {listed(untrained)}, which test records have."]
        space = replace(space, classes=len(names), class_names=() if leak else tuple(names))
        return replace(self._finished(space, replace(train, y=y), replace(test, y=test_y), notes), leak=leak)

    def measured(
        self, space: Space, train: Stored, test: Stored, notes: Sequence[str], scale: tuple[float, float] | None = None
    ) -> Dataset:
        """From records whose labels are numbers to predict."""
        if self.classes is not None:
            raise UserError("data.classes: this is regression, which has none. Leave it out, or change data.task.")
        center, spread = scale or scale_of(test.y)
        train, test = (replace(part, y=((part.y - center) / spread).astype(np.float32)) for part in (train, test))
        notes = [*notes, f"The model predicts (label - {center:.6g}) / {spread:.6g}."]
        return self._finished(replace(space, classes=0, label_center=center, label_spread=spread), train, test, notes)

    def _finished(self, space: Space, train: Stored, test: Stored, notes: Sequence[str]) -> Dataset:
        if len(test.y) < _FEW_TESTS:
            notes = [*notes, f"Only {len(test.y)} test record(s), so whatever is taken from them is rough."]
        if train.user is not None and test.user is not None:
            both = np.intersect1d(train.user.astype(str), test.user.astype(str))
            if len(both):
                notes = [*notes, f"{len(both):,} training user(s) also have test records, which DP does not protect."]
        if 2 * len(test.y) > len(train.y):  # or it is too small to hold most of them, and hashing takes time
            copied = int(np.isin(fingerprints(train.x), fingerprints(test.x)).sum())
            if 2 * copied > len(train.y):
                notes = [*notes, f"{copied:,} training records are test records too, which DP does not protect."]
        if self.balance_classes and not space.is_regression:
            counts = np.bincount(test.y, minlength=space.classes) + 1  # so that no share is 0
            space = replace(space, class_shares=tuple((counts / counts.sum()).tolist()))
        return prepare(space, train, test, self.validation, notes)


def scale_of(public: NDArray[Any]) -> tuple[float, float]:
    """A center and a spread, from public values."""
    center, spread = float(public.mean(dtype=np.float64)), float(public.std(dtype=np.float64))
    return center, spread if spread > 0 and public.min() < public.max() else max(abs(center), 1.0)


def natural_order(name: str) -> tuple[float, str]:
    """So that class "10" comes after class "9", and letter case changes nothing."""
    is_number = name.isascii() and name.removeprefix("-").replace(".", "", 1).isdigit()
    return float(name) if is_number else np.inf, name.casefold()


def image_space(shape: Sequence[int], mean: Mean, std: Std) -> Space:
    """For images of this height, width and number of channels. Its classes are yet to be set."""
    height, width, channels = shape
    center = _per_channel("data.mean", 0.5 if mean is None else mean, channels)
    spread = _per_channel("data.std", 0.25 if std is None else std, channels)
    return Space((channels, height, width), 0, is_image=True, mean=center, std=spread)


def _per_channel(key: str, values: float | tuple[float, ...], channels: int) -> tuple[float, ...]:
    given = np.atleast_1d(values)
    if len(given) not in (1, channels):
        raise UserError(f"{key} has {len(given)} values for images of {channels} channel(s). Give one, or one each.")
    return tuple(map(float, np.broadcast_to(given, channels)))


def _check_classes(where: object, found: list[str], names: list[str], records: int) -> None:
    if len(set(names)) < len(names):
        raise UserError(f"data.classes: a class is there twice ({listed(names)}). List each once.")
    if strangers := sorted(set(found) - set(names)):
        raise UserError(f"{where} holds the label {listed(strangers)}, which data.classes lacks. Add it there.")
    if len(names) < 2:
        raise UserError(f"{where}: every label is {names[0]!r}. Give records of two classes or more.")
    if len(found) > max(100, records / 2):
        raise UserError(
            f"{where}: {records:,} records have {len(found):,} different labels, which look like identifiers or "
            "measurements. Give each record's class as its label, or set data.task=regression."
        )
