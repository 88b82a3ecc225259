"""Membership attacks from inside the federation: by clients on the global models, and by the server on updates."""

from dataclasses import replace

import numpy as np
import torch

from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing import Evidence
from fedpriv.behaviors.averaging import Averaging, pulls
from fedpriv.behaviors.membership_clients import BriefedClients, GradientAscent, PassiveMembership, recall
from fedpriv.behaviors.membership_server import BriefedServer, MembershipServer, TracingServer
from fedpriv.behaviors.targets import check_victims
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.experiment.games.challenge import FEWEST_TARGETS, Challenge, Party, draw_challenge, draw_users, judge
from fedpriv.federation.terms import Terms
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

_MOST_BY_DEFAULT = 1000  # targets, since every round takes the gradient of each
_VICTIMS_RECORDS = 400  # by default, as many victims as hold this many
_COUNTS = "turns", "ascents"  # in an attacking client's memory


@pose.register
def _(choice: PassiveMembership, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    clients, players = stage.plan.work.clients, stage.players
    if len(players) >= clients:
        raise UserError(
            f"client.count: {len(players)} attackers among {clients} clients leave nobody to attack. "
            "Lower it, or raise clients."
        )
    stage.check_not_isolated(players.tolist())
    honest = np.setdiff1d(np.arange(clients), players)
    victims = honest[honest < stage.config.threat.honest(clients)]
    if not len(victims):
        raise UserError("client.count: all other clients collude or withhold their noise. Lower it, or the threat.")
    count = _how_many(choice.targets, int(stage.holdings.sizes[victims].sum()))
    challenge = draw_challenge(stage, count, victims, secret, "client.targets")
    targets = challenge.targets

    def score(outcome: Outcome) -> dict[str, Finding]:
        pooled = sum((recall(memory, targets) for memory in outcome.memories.values()), recall({}, targets))
        turns, ascents = (sum(int(each.get(key, 0)) for each in outcome.memories.values()) for key in _COUNTS)
        ascended = ascents / max(turns, 1) if isinstance(choice, GradientAscent) else None
        return {name: _judge(challenge, pooled, ascended, outcome, "clients", len(players))}

    terms = Terms(stage.plan, stage.config.secure, stage.config.defense)
    averaging = Averaging.of(terms, stage.config.algorithm.global_optimizer, honest)
    return Game(challenge.stage, BriefedClients(choice, targets, averaging), score)


@pose.register
def _(choice: MembershipServer, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    victims = _victims(choice, stage)
    if choice.unit == "user":
        challenge = draw_users(stage, _how_many(choice.targets, len(victims)), victims, secret, "server.targets")
        targets = _known_part(challenge.targets, choice.known)
    else:
        count = _how_many(choice.targets, int(stage.holdings.sizes[victims].sum()))
        challenge = draw_challenge(stage, count, victims, secret, "server.targets")
        targets = challenge.targets
    # Members and non-members alike were drawn from a client, so naming it says nothing of the coin.
    holders = torch.from_numpy(challenge.owner)[slice(None) if targets.user is None else targets.user]

    def score(outcome: Outcome) -> dict[str, Finding]:
        server = outcome.server
        assert isinstance(server, TracingServer), "this choice starts one"
        ascended = server.ascents / max(server.turns, 1) if choice.ascent else None
        return {name: _judge(challenge, server.evidence, ascended, outcome, "server")}

    plan, optimizer = stage.plan, stage.config.algorithm.global_optimizer
    after = replace(challenge.stage, isolated=(*stage.isolated, *(holders.unique().tolist() if choice.isolate else ())))
    return Game(after, BriefedServer(choice, targets, holders, plan.weights, pulls(plan), optimizer), score)


def _judge(
    challenge: Challenge, evidence: Evidence, ascended: float | None, outcome: Outcome, party: Party, attackers: int = 1
) -> Finding:
    """An attacker that saw next to nothing gets no score, since one at chance would pass for safety."""
    seen = evidence.precision > 0
    effort = {"targets": float(len(seen)), "observed": float(seen.double().mean())}
    if seen.sum() < FEWEST_TARGETS:
        return Finding(effort, {})
    if ascended is not None:
        effort["ascended"] = ascended
    finding = judge(challenge, evidence.verdict(), outcome, party, attackers)
    return replace(finding, metrics=effort | finding.metrics)


def _how_many(asked: int | None, available: int) -> int | None:
    return _MOST_BY_DEFAULT if asked is None and available > 4 * _MOST_BY_DEFAULT else asked


def _victims(choice: MembershipServer, stage: Stage) -> Ints:
    sizes, victims = stage.plan.work.sizes, choice.victims
    honest = stage.config.threat.honest(len(sizes))
    if victims is None:
        enough = int(sizes.cumsum().searchsorted(_VICTIMS_RECORDS)) + 1
        victims = honest if stage.config.secure or choice.unit == "user" else min(enough, honest)
    check_victims(victims, honest, len(sizes))
    return np.arange(victims) if isinstance(victims, int) else np.unique(victims)


def _known_part(targets: Targets, known: int) -> Targets:
    """A user's records lie together and in random order, so the first few are a sample."""
    assert targets.user is not None
    kept = torch.arange(len(targets.user)) - torch.searchsorted(targets.user, targets.user) < known
    return Targets(targets.x[kept], targets.y[kept], targets.user[kept])
