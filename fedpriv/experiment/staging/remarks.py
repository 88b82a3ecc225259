"""What a run tells its user about its partition and its parties, before round 1 and in its summary."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedpriv.behaviors import Vigilant
from fedpriv.behaviors.ensemble import is_trusted
from fedpriv.behaviors.watcher import Watcher
from fedpriv.data import Holdings, Records
from fedpriv.experiment.staging.cast import Member
from fedpriv.foreign import is_own
from fedpriv.privacy.plan import Plan

_MOST_LISTED = 10


def remarks_on_dealing(train: Records, dealt: Holdings, plan: Plan) -> Iterator[str]:
    if len(dealt.rows) < len(train):
        yield f"The partition deals {len(dealt.rows):,} of the {len(train):,} training records. The rest go unused."
    if train.user is None or plan.claim is None:
        return
    users = np.unique(train.user[dealt.rows], return_inverse=True)[1]
    if plan.claim.unit == "instance":
        if (most := np.bincount(users).max()) > 1:
            yield f"Epsilon covers one record, and a user has up to {most:,}."
        return
    pairs = np.unique(users * dealt.clients + np.arange(dealt.clients).repeat(dealt.sizes))
    if (most := np.bincount(pairs // dealt.clients).max()) > 1:
        yield f"Epsilon covers one client, and a user's records lie with up to {most:,}."


def remarks_on(running: Mapping[Member, object], plan: Plan) -> Iterator[str]:
    for member, party in running.items():
        if member.is_named and member.role != "observer":
            yield f"{member.name} is {_who(member)} in rounds {member.rounds.start} to {member.rounds.stop - 1}."
        if member.role == "server" and not is_trusted(party) and plan.claim and plan.claim.server is None:
            yield (
                f"Central DP trusts the server, and nothing shows that {member.name} keeps to itself what it knows. "
                "So there is no guarantee. If it only watches, give its class passive = True."
            )
        if member.role == "client" and is_own(member.choice) and plan.rule.record_clip is not None:
            yield f"At instance level, epsilon does not cover the records behind an update that {member.name} makes up."
        if isinstance(party, Watcher):
            yield from _victims_that_deviate(member, party, list(running))


def _who(member: Member) -> str:
    if member.role == "server":
        return "the server"
    ids, more = member.clients[:_MOST_LISTED].tolist(), len(member.clients) - _MOST_LISTED
    return f"client{'s' * (len(ids) > 1)} {', '.join(map(str, ids))}" + f" and {more:,} more" * (more > 0)


def _victims_that_deviate(server: Member, watcher: Watcher, members: list[Member]) -> Iterator[str]:
    for group in members:
        victims = [client for round, some in watcher.targets.items() if round in group.rounds for client in some]
        if not isinstance(group.choice, Vigilant) and len(both := np.intersect1d(group.clients, victims)):
            yield (
                f"{server.name} attacks client {both[0]}, which plays {group.name} and may send no honest update. "
                "The attack may fail for that reason alone."
            )
