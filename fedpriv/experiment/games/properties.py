"""Giving a property to clients by the toss of a coin, and asking the server which of them have it."""

from dataclasses import replace

import numpy as np

from fedpriv.behaviors.properties import Inquiry, PropertyInference, Question
from fedpriv.behaviors.traits import Trait, versions
from fedpriv.data import Holdings
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.experiment.games.challenge import FEWEST_TARGETS, ceiling_for, draw_users, with_ceiling
from fedpriv.rng import Key
from fedpriv.scoring.membership import summarize


@pose.register
def _(choice: PropertyInference, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    trait = Trait.of(choice.label, choice.column, stage.space, stage.auxiliary())
    has = trait.among(stage.train)
    held = [stage.holdings.rows_of(client) for client in range(stage.holdings.clients)]
    honest = held[: stage.config.threat.honest(len(held))]
    possible = {client: both for client, rows in enumerate(honest) if (both := versions(rows, has, choice.share))}
    if len(possible) < FEWEST_TARGETS:
        raise UserError(
            f"server: a score needs {FEWEST_TARGETS} clients that hold records both with and without the trait, and "
            f"there are {len(possible)}. Change clients or partition, or choose another server.column or server.label."
        )
    coins = draw_users(stage, min(choice.victims, len(possible)), list(possible), secret, "server.victims")
    victims, truth = coins.owner, coins.member
    for client, having in zip(victims.tolist(), truth, strict=True):
        held[client] = possible[client][0 if having else 1]
    holdings = Holdings(np.concatenate(held), np.cumsum([0, *map(len, held)]))
    # A client's coin changes its own records and nobody else's, which is replace-one at user level.
    replacing = replace(coins, targets=replace(coins.targets, user=None))

    def score(outcome: Outcome) -> dict[str, Finding]:
        assert isinstance(outcome.server, Inquiry), "a question starts one"
        levels = outcome.server.verdict()
        ceiling = ceiling_for(replacing, outcome, "server") if outcome.guarantee.unit == "user" else None
        metrics = summarize(truth, levels, levels > 0, ceiling, fprs=(0.1,))
        metrics["trait_share"] = float(np.mean([has[held[client]].mean() for client in victims[truth]]))
        metrics["records_kept"] = len(holdings.rows) / len(stage.holdings.rows)
        arrays = {"has_property": truth, "score": levels, "guess": levels > 0, "client": victims}
        return {name: with_ceiling(Finding(metrics, arrays), ceiling)}

    question = Question(choice, victims, trait, stage.plan, stage.config.partition, stage.config.defense)
    return Game(replace(stage, holdings=holdings), question, score)
