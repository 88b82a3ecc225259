"""The membership game: drawing targets whose membership is a coin toss, and judging a verdict on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import nn

from fedpriv.attacks.devices import moved
from fedpriv.attacks.membership.base import Targets, Verdict
from fedpriv.data import Records
from fedpriv.data.records import fingerprints
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Outcome, Stage
from fedpriv.experiment.running.evaluation import evaluate
from fedpriv.privacy.discrete import DiscreteChannel
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key
from fedpriv.scoring.ceiling import Ceiling
from fedpriv.scoring.intervals import Bools
from fedpriv.scoring.membership import FPRS, non_members_to_resolve, summarize

Party = Literal["server", "clients", "public"]

FEWEST_TARGETS = 10
_USUAL_TARGETS = 100, 8000  # the larger resolves an FPR of 0.1%
_GAP_RECORDS = 5000


@dataclass(frozen=True, eq=False)
class Challenge:
    """Only `targets` goes to the adversary. The arrays have an entry for each of them."""

    stage: Stage  # without the non-members
    targets: Targets
    member: Bools
    owner: Ints  # the client that it was drawn from; -1 for a held-out record
    rows: Ints  # among the training records; -1 for a held-out record or a whole user
    fprs: tuple[float, ...] = FPRS


def draw_challenge(
    stage: Stage, count: int | None, clients: Sequence[int] | Ints, key: Key, setting: str, fpr: float | None = None
) -> Challenge:
    """`count` of these clients' records, of which a coin for each decides whether it stays in the training data.

    By default that is a quarter of them. Once training is over, half of the targets are held-out records instead,
    and the new stage's auxiliary records leave those out. `setting` is the key that gave `count`. An `fpr` is scored
    beside the usual ones, and refused if the sample cannot resolve it.
    """
    rows, owner = _candidates(stage, clients)
    spare = len(stage.auxiliary())
    most = 2 * min(len(rows), spare * 9 // 10) if stage.settled else len(rows)
    if count is None:
        usual = min(int(np.clip(len(rows) // 4, *_USUAL_TARGETS)), spare if stage.settled else most)
        count = min(max(usual, _targets_to_resolve(fpr) if fpr else 0), most)
    source = f"the attacked clients hold {len(rows):,} records that can be targets"
    if stage.settled:
        source += f", and a finished run's non-members come from its {spare:,} held-out records"
    if stage.isolated:
        source += "; those that server.isolate keeps out of the model cannot (choose fewer server.victims)"
    elif len(stage.reserved) and not stage.settled:
        earlier = "server.targets" if setting == "client.targets" else "server.targets or client.targets"
        source += f", beside those that another attack asks about (lower {earlier} to free some)"
    _check_count(count, most, setting, source)

    rng = key.child("targets").generator()
    member = rng.permutation(count) < count // 2 if stage.settled else _coins(count, rng)
    if stage.settled:
        chosen = rng.choice(len(rows), member.sum(), replace=False)
        challenge = _beside_held_out(stage, member, rows[chosen], owner[chosen], rng)
    else:
        chosen = rng.choice(len(rows), count, replace=False)
        rows, owner = rows[chosen], owner[chosen]
        targets = Targets(stage.train.x[rows], stage.train.y[rows])
        challenge = Challenge(_take_out(stage, rows[~member], rows), targets, member, owner, rows)
    if fpr is None:
        return challenge
    if (~member).sum() < non_members_to_resolve(fpr):
        raise UserError(
            f"{setting}: an FPR of {fpr:g} takes {non_members_to_resolve(fpr):,} non-members to resolve, or about "
            f"{_targets_to_resolve(fpr):,} targets. These {count:,} targets have {(~member).sum():,}, and there can be "
            f"{most:,} targets at most. Ask for more of them, or for a higher FPR."
        )
    return replace(challenge, fprs=tuple(dict.fromkeys((*FPRS, fpr))))


def draw_users(stage: Stage, count: int | None, clients: Sequence[int] | Ints, key: Key, setting: str) -> Challenge:
    """`count` whole clients, by default a quarter. A non-member keeps its place in the cohorts, but has no records."""
    if stage.settled:
        raise UserError(f"{setting}: whole users can be targets only in a run that is still to be trained.")
    holdings = stage.holdings
    asked_about = stage.owners[np.isin(holdings.rows, stage.reserved)]
    free = np.setdiff1d(np.intersect1d(clients, np.flatnonzero(holdings.sizes)), asked_about)
    if count is None:
        count = min(int(np.clip(len(free) // 4, *_USUAL_TARGETS)), len(free))
    _check_count(count, len(free), setting, f"{len(free):,} clients can be targets")
    rng = key.child("targets").generator()
    member, owner = _coins(count, rng), rng.choice(free, count, replace=False)
    rows = np.concatenate([holdings.rows_of(client) for client in owner.tolist()])
    user = np.arange(count).repeat(holdings.sizes[owner])
    targets = Targets(stage.train.x[rows], stage.train.y[rows], torch.from_numpy(user))
    return Challenge(_take_out(stage, rows[~member[user]], rows), targets, member, owner, np.full(count, -1))


def judge(challenge: Challenge, verdict: Verdict, outcome: Outcome, party: Party, attackers: int = 1) -> Finding:
    """`party` is the adversary whose epsilon sets the ceiling. As clients, `attackers` of them pool what they know."""
    score, guess = verdict.score.double().numpy(force=True), verdict.guess.bool().numpy(force=True)
    ceiling = ceiling_for(challenge, outcome, party, attackers)
    metrics = summarize(challenge.member, score, guess, ceiling, challenge.fprs)
    metrics["train_test_gap"] = _train_test_gap(challenge.stage, outcome)
    metrics["randomized"] = float(not challenge.stage.settled)
    arrays = {"member": challenge.member, "score": score, "guess": guess}
    arrays |= {"client": challenge.owner, "row": challenge.rows}
    return with_ceiling(Finding(metrics, arrays), ceiling)


def with_ceiling(finding: Finding, ceiling: Ceiling | None) -> Finding:
    if ceiling is None:
        return finding
    fpr, tpr = ceiling.curve()
    curve = {"ceiling_fpr": fpr, "ceiling_tpr": tpr}
    return Finding(finding.metrics | {"ceiling_epsilon": ceiling.epsilon}, finding.arrays | curve)


def ceiling_for(challenge: Challenge, outcome: Outcome, party: Party, attackers: int = 1) -> Ceiling | None:
    """From this party's epsilon for the change that tells a member from a non-member. None if there is no such."""
    guarantee, plan = outcome.guarantee, challenge.stage.plan
    epsilon: float | None = getattr(guarantee.against, party)
    whole_users = challenge.targets.user is not None
    if epsilon is None or plan.claim is None or (whole_users and guarantee.unit == "instance"):
        return None
    event = getattr(plan.claim, party)
    if attackers > 1 and isinstance(plan.channel, DiscreteChannel):
        # Each knows its own share of the noise, and at worst they all sit in the victim's cohort.
        event = plan.channel.event(max(plan.channel.shares - attackers, 1))
    # Without one record a user is another user. And in a finished run, another record had the non-member's place.
    replacing = (guarantee.unit == "user" and not whole_users) or challenge.stage.settled
    if replacing or event is not getattr(plan.claim, party):
        if guarantee.fewest_shares is not None:  # shares were missing, so only the ledger's own figure holds
            held = guarantee.replace_one_epsilon if attackers == 1 else None
            return None if held is None else Ceiling(held, plan.claim.delta)
        exposures = plan.sampler.exposures(plan.sampler.worst_case(plan.work.rounds))
        against_party = replace(plan.claim, clients=event).guarantee(exposures)
        epsilon = against_party.replace_one_epsilon if replacing else against_party.epsilon
    return None if epsilon is None else Ceiling(epsilon, plan.claim.delta)


def _candidates(stage: Stage, clients: Sequence[int] | Ints) -> tuple[Ints, Ints]:
    """Rows and their owners. A record that is held twice is left out: its twin would stay in the training data."""
    rows, owner = stage.holdings.rows, stage.owners
    _, kind, copies = np.unique(fingerprints(stage.train.x.numpy())[rows], return_inverse=True, return_counts=True)
    attacked = np.setdiff1d(clients, stage.isolated)
    free = np.isin(owner, attacked) & (copies[kind] == 1) & (stage.settled | ~np.isin(rows, stage.reserved))
    return rows[free], owner[free]


def _check_count(count: int, most: int, setting: str, source: str) -> None:
    if most < FEWEST_TARGETS:
        raise UserError(
            f"{setting}: a score needs at least {FEWEST_TARGETS} targets, but {source}. "
            "Attack more clients, or use more data."
        )
    if not FEWEST_TARGETS <= count <= most:
        cause = f"too many: {source}" if count > most else "too few to score"
        raise UserError(f"{setting}: {count:,} targets are {cause}. Choose between {FEWEST_TARGETS} and {most}.")


def _targets_to_resolve(fpr: float) -> int:
    """With room for four standard deviations of the coins."""
    needed = 2 * non_members_to_resolve(fpr)
    return needed + math.ceil(4 * math.sqrt(needed))


def _coins(count: int, rng: np.random.Generator) -> Bools:
    """Independent, and not an exact half: the ceiling holds when the other targets say nothing about this one."""
    while True:
        member = rng.random(count) < 0.5
        if 2 <= member.sum() <= count - 2:
            return member


def _take_out(stage: Stage, gone: Ints, asked: Ints) -> Stage:
    return replace(stage.without(gone), reserved=np.union1d(stage.reserved, asked))


def _beside_held_out(stage: Stage, member: Bools, rows: Ints, owner: Ints, rng: np.random.Generator) -> Challenge:
    held_out = stage.auxiliary()
    order = rng.permutation(len(held_out))
    outside = order[: (~member).sum()]
    prints = fingerprints(held_out.x.numpy())
    rest = np.flatnonzero(~np.isin(prints, prints[outside]))
    auxiliary = Records(held_out.x[rest], held_out.y[rest], None if held_out.user is None else held_out.user[rest])
    place = np.argsort(np.argsort(~member, kind="stable"))  # of each target among the members, then the others
    x = torch.cat([stage.train.x[rows], held_out.x[outside]])[place]
    y = torch.cat([stage.train.y[rows], held_out.y[outside]])[place]
    nobody = np.full(len(outside), -1)
    owner, rows = np.append(owner, nobody)[place], np.append(rows, nobody)[place]
    return Challenge(replace(stage, auxiliary=lambda: auxiliary), Targets(x, y), member, owner, rows)


def _train_test_gap(stage: Stage, outcome: Outcome) -> float:
    """The released model's accuracy, or R², on records that it trained on, less that on held-out ones."""
    shared = replace(stage, holdings=outcome.node.holdings).shared_rows()
    rows = Key.from_seed(0).child("gap").generator().permutation(shared)[:_GAP_RECORDS]
    trained = Records(stage.train.x[rows], stage.train.y[rows])
    model = moved(outcome.model, stage.device)
    first, second = (_merit(model, records, stage) for records in (trained, stage.auxiliary()))
    return first - second


def _merit(model: nn.Module, records: Records, stage: Stage) -> float:
    found = evaluate(model, Records(records.x[:_GAP_RECORDS], records.y[:_GAP_RECORDS]), stage.space, stage.loss)
    return found.accuracy or found.r2 or 0.0
