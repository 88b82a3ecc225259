"""Asking the server which tokens are behind each update that it saw."""

import numpy as np

from fedpriv.attacks.tokens import embedding_of, odds_of_use, usual_odds
from fedpriv.behaviors.tokens import TokenReader
from fedpriv.behaviors.watcher import Watcher
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.experiment.games.theft import sightings
from fedpriv.rng import Key
from fedpriv.scoring.tokens import summarize


@pose.register
def _(choice: TokenReader, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    def score(outcome: Outcome) -> dict[str, Finding]:
        assert isinstance(outcome.server, Watcher), "this choice starts one"
        if not (sighted := sightings(outcome.server, outcome.node)):  # its victims dropped out
            return {}
        prior, tokens = stage.prior(), np.arange(stage.space.vocabulary)
        embedding = embedding_of(prior)
        used = np.stack([np.isin(tokens, each.truth(stage.train).x) for each in sighted])
        guess = np.stack([odds_of_use(each.seen, prior, embedding).numpy() > 0 for each in sighted])
        blind = np.stack([usual_odds(prior, each.seen.recipe.records).numpy() > 0 for each in sighted])
        origins = {"round": [each.seen.round for each in sighted], "client": [each.seen.clients[0] for each in sighted]}
        arrays = {"used": used, "guess": guess} | {key: np.array(values) for key, values in origins.items()}
        return {name: Finding(summarize(used, guess, blind), arrays)}

    return Game(stage, choice, score)
