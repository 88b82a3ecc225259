"""Who plays what, and when: the plain `server`, `client` and `observer`, and the named parties beside them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedpriv.behaviors import HonestClient, HonestServer
from fedpriv.behaviors.membership_clients import PassiveMembership
from fedpriv.behaviors.observers import Membership
from fedpriv.errors import UserError
from fedpriv.experiment.keys import choices
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.parties import ROLES, Party
from fedpriv.federation.messages import nobody
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key


@dataclass(frozen=True, eq=False)
class Member:
    key: str  # in the configuration: its role, or `parties.NAME`
    name: str  # under which it is scored
    role: str
    choice: Any
    party: Party = field(default_factory=Party)
    rounds: range = range(0)  # these two are filled in by `seated`
    clients: Ints = field(default_factory=nobody)

    @property
    def is_named(self) -> bool:
        return self.key != self.role

    @property
    def is_active(self) -> bool:
        return self.choice is not None and type(self.choice) not in (HonestServer, HonestClient)

    @property
    def attacks(self) -> list[str]:
        """The names that its findings get."""
        if isinstance(self.choice, Membership):
            return [self.title(attack) for attack in dict.fromkeys(self.choice.attacks)]
        return [self.name] if self.is_active else []

    def title(self, attack: str) -> str:
        """For one of several attacks that it runs side by side."""
        return f"{self.name}-{attack}" if self.is_named else attack

    @contextmanager
    def naming(self) -> Iterator[None]:
        """A behavior's refusals speak of its role alone."""
        try:
            yield
        except UserError as error:
            if self.is_named and str(error).startswith(self.role):
                raise UserError(f"{self.key}.{error}") from error
            raise


def members_of(config: Config) -> list[Member]:
    members = []
    for role in ROLES:
        members.append(plain(role, getattr(config, role)))
        named = ((name, party) for name, party in config.parties.items() if party.role == role)
        members += [Member(f"parties.{name}", name, role, party.choice, party) for name, party in named]
    return members


def plain(role: str, choice: object) -> Member:
    return Member(role, choices.name_of(role, choice) or type(choice).__name__, role, choice)


def seated(members: Sequence[Member], clients: int, rounds: int, key: Key) -> list[Member]:
    """With their rounds, and disjoint sets of clients."""
    _check_names(members)
    seats = _seats(members, clients, key)
    return [_told(replace(each, rounds=_rounds(each, rounds), clients=seats.get(each, nobody()))) for each in members]


def _check_names(members: Sequence[Member]) -> None:
    owners: dict[str, Member] = {}
    for member in members:
        for name in member.attacks:
            if (other := owners.setdefault(name.lower(), member)) is not member:  # files may ignore case
                raise UserError(
                    f"{member.key}: it would be scored as {name}, and so would {other.key}. "
                    "Give one of them another name, under parties."
                )


def _rounds(member: Member, total: int) -> range:
    first, last = member.party.first_round, member.party.last_round
    if first is not None and first > total:
        raise UserError(
            f"{member.key}.first_round: round {first} never comes, since the run has {total}. "
            "Lower it, or raise rounds."
        )
    if first is not None and last is not None and last < first:
        raise UserError(f"{member.key}.last_round: round {last} comes before first_round={first}. Raise it.")
    return range(first or 1, min(last or total, total) + 1)


def _seats(members: Sequence[Member], total: int, key: Key) -> dict[Member, Ints]:
    """Stated ids come first. The plain `client` then takes the lowest, and each named party draws its own."""
    groups = [each for each in members if each.role == "client" and each.is_active]
    named = (getattr(each.choice, "victims", None) for each in members if each.role == "server")
    victims = [client for some in named if isinstance(some, tuple) for client in some]
    free, seats = np.arange(total), dict[Member, Ints]()
    for member in sorted(groups, key=lambda each: (each.party.ids is None, _count(each, total) is None)):
        if member.party.ids is not None:
            seats[member] = _stated(member, np.unique(member.party.ids), total, seats)
        elif (count := _count(member, total)) is None:
            if not len(free):
                raise UserError(
                    f"{member.key}: the other parties leave it no client. Give each of them a count, a share or ids."
                )
            seats[member] = free
        else:
            # A named victim is left honest, or the attack on it could fail for that reason alone.
            pool = np.setdiff1d(free, victims) if member.is_named and count < len(free) else free
            if not 0 < count <= len(pool):
                raise UserError(
                    f"{member.key}.{'share' if member.party.share else 'count'}: that is {count} of the {total} "
                    f"clients, where {len(pool)} are free. Change it, or raise clients."
                )
            order = key.child(member.name).generator().permutation(pool) if member.is_named else pool
            seats[member] = np.sort(order[:count])
        free = np.setdiff1d(free, seats[member])
    return seats


def _count(member: Member, total: int) -> int | None:
    if member.party.share is not None:
        return round(member.party.share * total)
    own = getattr(member.choice, "count", None)
    return member.party.count or (own if isinstance(own, int) else None)


def _stated(member: Member, ids: Ints, total: int, seats: dict[Member, Ints]) -> Ints:
    if ids[-1] >= total:
        raise UserError(f"{member.key}.ids: there is no client {ids[-1]}. They are counted from 0 to {total - 1}.")
    for other, taken in seats.items():
        if len(both := np.intersect1d(ids, taken)):
            raise UserError(f"{member.key}.ids: client {both[0]} belongs to {other.key} already. Name another.")
    return ids


def _told(member: Member) -> Member:
    """An attack that checks whether it gets enough turns must know its party's rounds."""
    if not isinstance(choice := member.choice, PassiveMembership) or not member.is_named:
        return member
    first, last = max(choice.first_round, member.rounds.start), member.rounds.stop - 1
    told = replace(choice, first_round=first, last_round=min(choice.last_round or last, last))
    return replace(member, choice=told)
