"""Scoring each party under its own name, and a user's own attacks."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from fedpriv.attacks.membership.base import Verdict
from fedpriv.behaviors.observers import Membership
from fedpriv.behaviors.scripts import Ending, MembershipAttack
from fedpriv.errors import RunError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.experiment.games.challenge import draw_challenge, judge
from fedpriv.experiment.staging.cast import Member
from fedpriv.foreign import blaming, is_own
from fedpriv.rng import Key


@pose.register
def _(choice: MembershipAttack, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    clients = range(stage.holdings.clients)
    challenge = draw_challenge(stage, choice.targets, clients, secret, "observer.targets", choice.fpr)

    def score(outcome: Outcome) -> dict[str, Finding]:
        x, y = challenge.targets.x.clone(), challenge.targets.y.clone()
        with own.as_torch_default():
            scores = torch.as_tensor(choice.score(copy.deepcopy(outcome.model), x, y, challenge.stage.prior())).detach()
        if scores.shape != (len(y),) or scores.isnan().any():
            got = "NaN" if scores.shape == (len(y),) else f"shape {tuple(scores.shape)}"
            raise RunError(f"observer: {name} scored {len(y)} records with {got}. Return one number for each.")
        scores = scores.double()
        return {name: judge(challenge, Verdict(scores, scores > scores.median()), outcome, "public")}

    return Game(challenge.stage, choice, score)


def scored_as(member: Member, running: Any, game: Game) -> Game:
    """The game with a score that sees this member alone, names its findings, and adds its own metrics."""

    def score(outcome: Outcome) -> dict[str, Finding]:
        own = set(member.clients.tolist())
        outcome = replace(
            outcome, memories={client: kept for client, kept in outcome.memories.items() if client in own}
        )
        if member.role == "server":
            outcome = replace(outcome, server=running)
        with blaming(member.key, member.choice):
            found = game.score(outcome)
            party = running if hasattr(running, "metrics") else member.choice
            metrics = _own_metrics(member.key, party, game.stage, outcome) if is_own(party) else {}
        if isinstance(member.choice, Membership):
            found = {member.title(attack): finding for attack, finding in found.items()}
        if metrics:
            finding = found.get(member.name, Finding({}, {}))
            found[member.name] = replace(finding, metrics=metrics | finding.metrics)
        return found

    return replace(game, score=score)


def _own_metrics(key: str, party: object, stage: Stage, outcome: Outcome) -> dict[str, float]:
    """What a party measures for itself. It is given no private record to do it with."""
    if (measure := getattr(party, "metrics", None)) is None:
        return {}
    given = measure(Ending(copy.deepcopy(outcome.model), stage.prior(), outcome.memories))
    if not isinstance(given, Mapping):
        raise RunError(f"{key}: metrics gave a {type(given).__name__}. Return a dict of names and numbers.")
    metrics = {str(name): float(value) for name, value in given.items()}
    if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
        raise RunError(
            f"{key}: its metric {broken[0]} is {metrics[broken[0]]}. Return a finite number, or leave it out."
        )
    return metrics
