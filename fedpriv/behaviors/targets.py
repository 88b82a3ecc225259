"""Whom a server watches, and when."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedpriv.errors import UserError
from fedpriv.privacy.workload import Ints

Watchlist = Mapping[int, tuple[int, ...]]  # for each round, its watched clients


def as_tuple(numbers: int | Sequence[int]) -> tuple[int, ...]:
    return (numbers,) if isinstance(numbers, int) else tuple(numbers)


def attendance(
    cohorts: Iterable[Ints], total: int, rounds: int | Sequence[int] | None, key: str
) -> Iterable[tuple[int, Ints]]:
    """The cohorts of the chosen rounds, or of all `total`, with their numbers."""
    chosen = range(1, total + 1) if rounds is None else set(as_tuple(rounds))
    last = max(chosen, default=0)
    if last == 0:
        raise UserError(f"{key}: there is no round to watch. Rounds are counted from 1, and the run has {total}.")
    if last > total:
        raise UserError(f"{key}: round {last} never comes, since the run has {total}. Lower it, or raise rounds.")
    return ((round, cohort) for round, cohort in zip(range(1, last + 1), cohorts, strict=False) if round in chosen)


def honest_only(rounds: Iterable[tuple[int, Ints]], honest: int | None) -> Iterable[tuple[int, Ints]]:
    """Without the clients from this id on, which no guarantee covers."""
    return rounds if honest is None else ((round, cohort[cohort < honest]) for round, cohort in rounds)


def check_victims(victims: int | Sequence[int], honest: int | None, clients: int) -> None:
    """A count or a list of ids. An attack on a client that gave up its own protection would test no guarantee."""
    honest = clients if honest is None else honest
    last = victims - 1 if isinstance(victims, int) else max(victims, default=clients)
    if last >= honest:
        cause = f"clients from {honest} on collude or withhold their noise, so no guarantee covers them"
        if last >= clients:
            cause = f"{victims if isinstance(victims, int) else list(victims)} does not fit {clients} clients"
        raise UserError(
            f"server.victims: {cause}. Give a count up to {honest}, or a list of ids from 0 to {honest - 1}."
        )


def check_attending(attends: NDArray[np.bool_], key: str) -> None:
    """Given whether each victim comes to any watched round."""
    if attends.mean() < 0.5:
        raise UserError(
            f"{key}: only {attends.sum()} of the {len(attends)} victims attend the watched rounds, and the rest would "
            "pass for safe. Watch more rounds, or raise rounds or cohort."
        )


def first_comers(rounds: Iterable[tuple[int, Ints]], count: int, once: bool) -> Watchlist:
    """The `count` lowest ids of each round; or, with `once`, the first `count` clients to attend, a turn each."""
    targets, taken = {}, list[int]()
    for round, cohort in rounds:
        targets[round] = tuple(np.setdiff1d(cohort, taken)[: count - len(taken)].tolist())
        if once:
            taken += targets[round]
            if len(taken) == count:
                break
    return {round: clients for round, clients in targets.items() if clients}


def named(rounds: Iterable[tuple[int, Ints]], clients: Sequence[int], once: bool, key: str) -> Watchlist:
    """These clients whenever they attend; or, with `once`, in their first turn."""
    targets, absent = {}, set(clients)
    for round, cohort in rounds:
        present = np.intersect1d(cohort, np.array(list(absent if once else clients), np.int64)).tolist()
        absent.difference_update(present)
        if present:
            targets[round] = tuple(present)
        if once and not absent:
            break
    if absent:
        raise UserError(
            f"{key}: client {min(absent)} attends none of the chosen rounds. Clients are counted from 0. "
            "Name another client or more rounds, or raise cohort."
        )
    return targets
