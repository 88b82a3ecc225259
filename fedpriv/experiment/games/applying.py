"""Refusing an attack that cannot use this kind of record."""

from fedpriv.attacks.needs import Need
from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog, choices
from fedpriv.space import Space

_NO_ATTACKS = ("honest", "none", "vigilant")


def check_applies(role: str, name: str, choice: object, space: Space) -> None:
    """The message names the role's other attacks that can."""
    if unmet := _unmet(choice, space):
        attacks = (each for each in catalog.files(role) if each not in _NO_ATTACKS)
        others = [each for each in attacks if not _unmet(choices.named(role, each), space)]
        raise UserError(
            f"{role}: {name} needs {' and '.join(need.what for need in unmet)}, and this is {_kind(space)}. "
            f"These apply to it: {', '.join(others)}."
        )


def _unmet(choice: object, space: Space) -> list[Need]:
    return [need for need in getattr(choice, "needs", ()) if not need.is_met(space)]


def _kind(space: Space) -> str:
    records = "tokens" if space.vocabulary else "images" if space.is_image else "a table"
    return f"{'regression' if space.is_regression else 'classification'} on {records}"
