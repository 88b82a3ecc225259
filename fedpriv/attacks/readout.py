"""The curious server that reads records straight out of a first dense layer's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from fedpriv.attacks.anatomy import Anatomy, loaded
from fedpriv.attacks.base import Reconstructor
from fedpriv.attacks.dense.isolation import isolate, repeated, same
from fedpriv.attacks.dense.passage import Passage
from fedpriv.attacks.dense.projection import peel_blindly
from fedpriv.attacks.dense.rows import Found, Rows, read_each
from fedpriv.attacks.dense.sparsity import MOST_RECORDS
from fedpriv.attacks.dense.unmixing import unmix
from fedpriv.attacks.guess import Reconstruction
from fedpriv.attacks.needs import CLASSES, NUMBERS, Needs
from fedpriv.errors import UserError
from fedpriv.federation.views import Prior, Recipe, SeenUpdate
from fedpriv.rng import Key


@dataclass(frozen=True, kw_only=True)
class Readout(Reconstructor):
    """Passive: exact records where the first dense layer's gradient gives them away, and estimates of the rest."""

    needs: ClassVar[Needs] = NUMBERS, CLASSES

    def check(self, prior: Prior, recipe: Recipe) -> None:
        Anatomy.required(loaded(prior.model), prior.x[:2], gated=False)
        if not readable(prior):
            raise UserError(
                "server: this attack cannot apply, as the model changes records before its first dense layer. "
                "Use model=mlp, or server=inversion."
            )

    def reconstruct(self, seen: Sequence[SeenUpdate], prior: Prior, key: Key) -> list[Reconstruction]:
        return read_each(seen, prior, key, read_all)


def read_records(seen: SeenUpdate, prior: Prior) -> Reconstruction:
    """Only the records that are verified as exact. None, unless records reach a dense layer unchanged."""
    if not readable(prior):
        return Reconstruction(prior.x[:0], prior.y[:0])
    return read_each([seen], prior, Key.from_seed(0), lambda rows, key: _read(rows, key, estimate=False)[0])[0]


def read_all(rows: Rows, key: Key) -> Found:
    """The verified records, then estimates of the others."""
    verified, estimates = _read(rows, key, estimate=True)
    return verified + estimates


def _read(rows: Rows, key: Key, *, estimate: bool) -> tuple[Found, Found]:
    exact = isolate(rows, peel=True)
    more = peel_blindly(rows, exact.found)
    found, known = exact.found + more, exact.found[~exact.peeled] + more
    missing = rows.recipe.records - len(found)
    if missing <= 0 or not (estimate or len(known) + missing <= MOST_RECORDS):
        return found, rows.nothing
    verified, estimates = unmix(rows, exact.residual, known, missing, key)
    verified = verified[~same(verified.values, found.values, rows.passage).any(1)]
    found, known, missing = found + verified, known + verified, missing - len(verified)
    if missing <= 0 or not estimate:
        return found, rows.nothing
    # After several steps or dropout nothing verifies a row of a table, yet rows that agree beat any estimate.
    is_blurred = rows.recipe.steps > 1 or rows.anatomy.dropout
    likely = repeated(rows, exact.residual) if is_blurred and not rows.passage.quantised else rows.nothing
    likely = likely[~same(likely.values, found.values, rows.passage).any(1)][:missing]
    if (len(verified) or len(likely)) and len(likely) < missing:
        estimates = unmix(rows, exact.residual, known + likely, missing - len(likely), key)[1]
    return found, (likely + estimates)[:missing]


def readable(prior: Prior) -> bool:
    """Whether records reach a dense layer with a bias unchanged."""
    model = loaded(prior.model)
    anatomy = Anatomy.of(model, prior.x[:2])
    if anatomy is None or anatomy.before or anatomy.first.bias is None:
        return False
    return Passage.of(model, prior).lossless
