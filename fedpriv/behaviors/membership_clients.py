"""Clients that ask whether given records are in the other clients' data, from the global models alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.limits import Limits, is_selective
from fedpriv.attacks.membership.base import Targets
from fedpriv.attacks.tracing import Ascent, Background, Evidence, Network, Reach, Sum, weigh
from fedpriv.behaviors.averaging import Averaging
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Client, ClientBriefing, Turn
from fedpriv.federation.defense import simulate
from fedpriv.federation.views import Prior, Recipe
from fedpriv.privacy.channel import clip_scales
from fedpriv.privacy.selection import keep_largest
from fedpriv.privacy.workload import Ints
from fedpriv.settings import Count, Positive

_KNOWN_RECORDS = 1024  # of each kind: auxiliary, and its own
_ROUNDING = 2e-7  # of float32, relative


@dataclass(frozen=True, kw_only=True)
class PassiveMembership:
    """Clients 0 to `count - 1` train honestly, and read the global steps from `first_round` to `last_round`."""

    count: Count = 1
    targets: Count | None = None  # a quarter of the other clients' records, from 100 to 1,000
    first_round: Count = 1
    last_round: Count | None = None

    def start(self, briefing: ClientBriefing) -> Client:
        raise UserError("client: this attack has not been given its targets. Play it through `fedpriv.run`.")


@dataclass(frozen=True, kw_only=True)
class GradientAscent(PassiveMembership, Ascent):
    """They also raise the targets' loss in the global model, on one turn in `every`."""

    every: Count = 1
    enough: Positive = 8.0  # lower than a server's, since this ascent lands in the global model itself


@dataclass(frozen=True, eq=False)
class BriefedClients:
    """A choice that has been told its question."""

    choice: PassiveMembership
    targets: Targets
    averaging: Averaging

    def start(self, briefing: ClientBriefing) -> "TracingClients":
        choice, averaging = self.choice, self.averaging
        last = min(choice.last_round or briefing.rounds, briefing.rounds)
        if choice.first_round > last:
            raise UserError(
                f"client.first_round: round {choice.first_round} comes after the attack's last, which is {last}. "
                "Lower it, or raise rounds or client.last_round."
            )
        turns = (briefing.rounds - choice.first_round + 1) * briefing.cohort / briefing.clients
        if turns < 2:
            raise UserError(
                f"client: an attacker compares the models of two turns, but from round {choice.first_round} on it "
                f"can expect only {turns:.2g}. Raise rounds or cohort, or lower client.first_round."
            )
        in_step = briefing.cohort == briefing.clients and not averaging.takes_turns
        players = briefing.players[:1] if isinstance(choice, GradientAscent) and not in_step else briefing.players
        chances = len(players) * (last - choice.first_round + 1) * briefing.cohort / briefing.clients
        if chances < 1:
            raise UserError(
                f"client.last_round: the attack can expect only {chances:.2g} turns in rounds {choice.first_round} "
                f"to {last}, so it may see nothing. Raise it, or raise cohort."
            )
        if isinstance(choice, GradientAscent) and (averaging.rate is None or (averaging.momentum and not in_step)):
            raise UserError(
                "client: gradient_ascent must take its own ascent out of the global step, and this "
                "algorithm.optimizer hides how much of it is there. Use sgd, or momentum with every client in every "
                "step of the server, or client=passive_membership."
            )
        honest = np.setdiff1d(np.arange(briefing.clients), briefing.players).tolist()
        return TracingClients(
            choice=choice,
            targets=self.targets,
            averaging=averaging,
            prior=briefing.prior,
            network=Network(briefing.prior, "client"),
            rounds=range(choice.first_round, last + 1),
            holder=briefing.recipe([honest[int(averaging.shares[honest].argsort()[len(honest) // 2])]]),
            share=float(averaging.shares[honest].mean()) * briefing.cohort / briefing.clients,
            players=players,
        )


@dataclass(frozen=True, eq=False)
class TracingClients:
    """Each keeps, in its own memory, its last model and update and three numbers for each target.

    They cannot talk during training, and an ascent that a client cannot subtract drowns what it is looking for. So
    several that ascend do it in lockstep, from what all of them know. If they cannot count on each other to attend,
    or are sent different models as under DSSGD, the first plays alone.
    """

    choice: PassiveMembership
    targets: Targets
    averaging: Averaging
    prior: Prior
    network: Network
    rounds: range
    holder: Recipe  # of a typical honest client
    share: float  # of such a client in a round's mean, counting the rounds that it misses
    players: Ints

    def plays(self, clients: Ints) -> Ints:
        return np.intersect1d(clients, self.players)

    def act(self, turn: Turn) -> Tensor | None:
        choice, memory, averaging = self.choice, turn.memory, self.averaging
        holder = replace(self.holder, update_clip=turn.clip or self.holder.update_clip)
        background = self._read(turn, holder) if "weights" in memory else None
        if turn.round not in self.rounds:
            return None
        honest = turn.train(turn.weights)
        if averaging.defense is not None:
            honest = simulate(averaging.defense, honest[None], turn.key.child("defense"))[0]
        if averaging.takes_turns:  # it selects and clips for itself, or it would not know what it had uploaded
            honest = _clipped(averaging.selected(honest, turn.key.child("selection")), holder.update_clip)
        known = torch.zeros_like(honest) if self._lockstep else honest
        share = float(averaging.shares[self.players].sum() if self._lockstep else averaging.shares[turn.client])
        turns, ascents, sent = int(memory.get("turns", 0)), int(memory.get("ascents", 0)), honest
        # On its first turn it has nothing to aim by.
        if isinstance(choice, GradientAscent) and background is not None and (turns - 1) % choice.every == 0:
            ascent = self._ascent(choice, turn, _clipped(known, holder.update_clip), background) / share
            ascents += bool(ascent.any())
            sent = known = _clipped(self._sendable(known + ascent, turn), _bound(holder))
            if self._lockstep and _bound(holder) is None:  # a clip would scale each one's ascent by a private factor
                sent = honest + ascent
        memory |= {
            "turns": torch.tensor(turns + 1),
            "ascents": torch.tensor(ascents),
            "round": torch.tensor(turn.round),
            "weights": turn.weights,
            "own": share * _clipped(known, holder.update_clip),
        }
        return sent

    @property
    def _lockstep(self) -> bool:
        return isinstance(self.choice, GradientAscent) and len(self.players) > 1

    def _read(self, turn: Turn, holder: Recipe) -> Background:
        """Weigh what the others did since this client's last turn."""
        memory, averaging = turn.memory, self.averaging
        before, own, gap = memory.pop("weights"), memory.pop("own"), turn.round - int(memory["round"])
        share, step = float(averaging.shares[self.players[0] if self._lockstep else turn.client]), before - turn.weights
        in_turns = averaging.takes_turns
        if averaging.momentum and gap == 1 and not in_turns:
            step, memory["step"] = step - averaging.momentum * memory.get("step", 0), step
        elif averaging.momentum:
            memory.pop("step", None)
            step = step * (1 - averaging.momentum)
        # Of an adaptive server, suppose that each mean was as long as this client's own update.
        rate = averaging.rate or float(step.norm() * share / (gap * own.norm()).clamp(min=1e-12)) or 1.0
        update = step / rate - own
        if in_turns or is_selective(holder):  # what nobody else changed must come out as zero, and not as rounding
            update[(update * rate).abs() <= _ROUNDING * (before.abs() + turn.weights.abs())] = 0

        # The others began at each global model on the way, and went on from there in their local steps.
        local = rate if in_turns else (1 - 1 / holder.steps) / max(1 - share, self.share)
        seen = Sum(
            update=update,
            noise=averaging.noise_over(gap) * (holder.update_clip or 1.0) / (self.holder.update_clip or 1.0),
            weights=before if gap == 1 and not in_turns else before - rate * own,
            reach=(rate * (gap - 1) + local) / gap,
            holder=holder,
            pull=averaging.pull,
            share=self.share * gap,
            limits=Limits.of(update, replace(holder, sparse=False)),
            own=own,
        )
        mine = 0 if self._lockstep else _KNOWN_RECORDS
        x = torch.cat([self.prior.x[:_KNOWN_RECORDS], turn.x[:mine]])
        y = torch.cat([self.prior.y[:_KNOWN_RECORDS], turn.y[:mine]])
        background = seen.background(self.network, x, y, self.targets)
        if update.any():  # or nobody else had a turn, which would read as proof that no target is a member
            found = weigh(self.network, background, seen, self.targets, self._all)
            memory |= vars(recall(memory, self.targets).then(found))
        return background

    def _ascent(self, choice: GradientAscent, turn: Turn, honest: Tensor, background: Background) -> Tensor:
        """What to add to the round's mean."""
        rate = self.averaging.rate
        assert rate is not None, "refused before round 1"
        # The ascent lands in the next model, and the others will have moved that much as this client did.
        expected = turn.weights - rate * honest

        def nearest(raised: Tensor) -> Tensor:
            return turn.weights - rate * self._sendable((turn.weights - raised) / rate, turn)

        evidence, selection = recall(turn.memory, self.targets), self.averaging.selection
        reach = None if selection is None else Reach(selection.count, nearest)
        raised = choice.ascend(self.network, background, expected, self.targets, self._all, evidence, reach)
        return (expected - raised) * (1 - self.averaging.momentum) / rate

    def _sendable(self, update: Tensor, turn: Turn) -> Tensor:
        """An attacker uploads its largest values, however the others choose theirs."""
        selection = self.averaging.selection
        if selection is None:
            return update
        return selection.apply(keep_largest(update, selection.count), turn.key.child("ascent"))

    @property
    def _all(self) -> Tensor:
        return torch.ones_like(self.targets.y, dtype=torch.bool)


def recall(memory: Mapping[str, Tensor], targets: Targets) -> Evidence:
    """What one attacker has found. After training, the attackers add theirs up."""
    if "found" not in memory:
        return Evidence.none(len(targets))
    return Evidence(memory["found"], memory["precision"], memory["repeats"])


def _clipped(update: Tensor, clip: float | None) -> Tensor:
    return update * clip_scales(update.norm(), clip)


def _bound(holder: Recipe) -> float | None:
    """Under instance-level DP nobody clips an update, but a secure sum has room only for an honest one."""
    return holder.update_clip if holder.record_clip is None else holder.record_clip * holder.lr * holder.steps
