"""Running a reconstruction attack on what the server saw, and scoring it against what the clients held."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fedpriv.attacks.guess import Reconstruction, most_records
from fedpriv.behaviors import Inversion, Thief
from fedpriv.behaviors.targets import as_tuple
from fedpriv.behaviors.watcher import Watcher
from fedpriv.data import Records
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.federation.node import Node
from fedpriv.federation.views import Prior, SeenUpdate
from fedpriv.flower.guest import AppEngine
from fedpriv.results.recording import Sighting
from fedpriv.rng import Key
from fedpriv.scoring.reconstruction import best_blind, match, summarize
from fedpriv.space import Column

_MOST_SCORED = 1000


@pose.register
def _(choice: Thief, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    later_sums = stage.config.secure and choice.victims not in (None, 1)
    check_start_is_known(choice, stage, later_sums if choice.rounds is None else as_tuple(choice.rounds) != (1,))

    def score(outcome: Outcome) -> dict[str, Finding]:
        assert isinstance(outcome.server, Watcher), "a thief starts one"
        if not outcome.server.seen:  # its victims dropped out, or their sums were given up; `events` says so
            return {}
        return {name: steal(choice, sightings(outcome.server, outcome.node), stage.train, stage.prior(), own)}

    return Game(stage, choice, score)


def check_start_is_known(thief: Thief, stage: Stage, after_round_one: bool) -> None:
    """A search at the wrong weights finds nothing, which would pass for safety."""
    if isinstance(thief, Inversion) and stage.plan.work.has_own_models and after_round_one:
        raise UserError(
            "server.rounds: with algorithm.download below 1, a client that returns trains from a model of its own, "
            "and inversion must know that model. Attack first turns, or use server=readout or server=imprint."
        )


def sightings(watcher: Watcher, node: Node) -> list[Sighting]:
    """Batches derive from keys, so the experimenter can draw them again. No client ever reports them."""
    found = []
    for seen in watcher.seen:
        watched = set(watcher.targets[seen.round])
        clients = sorted(seen.clients, key=lambda client: client not in watched)  # in a sum, the victims come first
        if isinstance(node.engine, AppEngine):  # an app draws its own
            parts = [node.engine.fed(seen.round, client) for client in clients]
            fed = Records(torch.cat([each.x for each in parts]), torch.cat([each.y for each in parts]))
            found.append(Sighting(seen, np.arange(len(fed)), np.repeat(clients, list(map(len, parts))), fed))
            continue
        rows = [np.unique(np.concatenate(node.group(seen.round, client).batches)) for client in clients]
        found.append(Sighting(seen, np.concatenate(rows), np.repeat(clients, [len(each) for each in rows])))
    return found


def steal(thief: Thief, sighted: Sequence[Sighting], train: Records, prior: Prior, key: Key) -> Finding:
    views = [
        replace(each.seen, labels=each.truth(train).y.sort().values) if thief.known_labels else each.seen
        for each in sighted
    ]
    guesses = thief.reconstruct(views, prior, key.child("reconstruct"))
    scored = [_sample(each) for each in sighted]
    truths = [each.truth(train) for each in scored]
    allowed = [_allow(guess, view, len(each.rows)) for guess, view, each in zip(guesses, views, sighted, strict=True)]
    matches = [
        match(guess, each.x, each.y, prior, limit=limit) for (guess, limit), each in zip(allowed, truths, strict=True)
    ]
    sizes = [len(each.rows) for each in scored]
    arrays = {
        "original": np.concatenate([matched.original for matched in matches]),
        "recovered": np.concatenate([matched.recovered for matched in matches]),
        **best_blind(matches),
        "label": np.concatenate([each.y.numpy() for each in truths]),
        "client": np.concatenate([each.owners for each in scored]),
        "round": np.repeat([each.seen.round for each in scored], sizes),
        **{metric: np.concatenate([matched.scores[metric] for matched in matches]) for metric in matches[0].scores},
    }
    if columns := [matched.columns for matched in matches if matched.columns is not None]:
        arrays |= {"column_right": np.concatenate(columns), **_meanings(prior.space.columns)}
    return Finding(summarize(matches), arrays)


def _meanings(columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """For each feature, what it takes to read it in the table's own terms. Only a number has no category."""
    rows = [
        (column.name, category, column.center, column.spread)
        for column in columns
        for category in ((*column.categories, "any other") if column.categories else ("",))
    ]
    names = ("feature_column", "feature_category", "feature_center", "feature_spread")
    return {name: np.array(values) for name, values in zip(names, zip(*rows, strict=True), strict=False)}


def _sample(sighting: Sighting) -> Sighting:
    """Matching takes cubic time, so of a larger update a fixed sample is scored: whole clients first, in order."""
    if len(sighting.rows) <= _MOST_SCORED:
        return sighting
    place = np.cumsum(np.diff(sighting.owners, prepend=sighting.owners[0]) != 0)
    shuffle = Key.from_seed(0).child("scored records").generator().permutation(len(place))
    kept = np.sort(np.lexsort((shuffle, place))[:_MOST_SCORED])
    return replace(sighting, rows=sighting.rows[kept], owners=sighting.owners[kept])


def _allow(guess: Reconstruction, view: SeenUpdate, drawn: int) -> tuple[Reconstruction, int]:
    """The guess as it is scored, and the limit on its candidates and on the baseline's.

    A Poisson batch may have `drawn` more records than expected. A guess counts up to that number, which the attacker
    need not know. One that is too long for a batch of fixed size is left for `match` to refuse.
    """
    known = max(view.recipe.records, 0 if view.labels is None else len(view.labels))
    if len(guess.x) <= known or len(guess.x) > most_records(view.recipe):
        return guess, known
    limit = max(known, min(len(guess.x), drawn))
    return Reconstruction(guess.x[:limit], guess.y[:limit]), limit
