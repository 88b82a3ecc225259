"""Hiding a column of some training records and of some held-out ones, and asking for it back."""

from dataclasses import replace

import numpy as np
import torch

from fedpriv.attacks.attribute import Hidden, Partial, infer
from fedpriv.behaviors.attribute import AttributeInference
from fedpriv.behaviors.targets import as_tuple
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.rng import Key
from fedpriv.scoring.attribute import summarize

_FOLDS = 4
_FEWEST = 40
_MOST_AUXILIARY = 10_000


@pose.register
def _(choice: AttributeInference, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    columns, held_out, members = _columns(choice, stage), stage.auxiliary(), stage.shared_rows()
    if min(len(held_out), len(members)) < _FEWEST:
        fix = "Isolate fewer server.victims" if stage.isolated else "Use more data"
        raise UserError(
            f"data: attribute inference needs {_FEWEST} training records and {_FEWEST} held-out ones, and there are "
            f"{len(members):,} and {len(held_out):,}. {fix}."
        )
    hidden = Hidden.of(columns, held_out.x[:, columns], choice.bands)

    def score(outcome: Outcome) -> dict[str, Finding]:
        rows = secret.child("members").generator().permutation(members)[: choice.targets]
        outside = min(len(held_out), choice.targets)
        x = torch.cat([stage.train.x[rows], held_out.x[:outside]])
        y = torch.cat([stage.train.y[rows], held_out.y[:outside]])
        truth, x = hidden.read(x).numpy(), hidden.fill(x)
        member = np.arange(len(y)) < len(rows)
        fold = np.append(np.arange(len(rows)), np.arange(outside)) % _FOLDS

        # Each fold meets an adversary of its own, which has learned from the other folds alone.
        beliefs, imputed = np.empty((2, len(y), hidden.answers))
        for each in range(_FOLDS):
            known = np.flatnonzero(np.arange(len(held_out)) % _FOLDS != each)[:_MOST_AUXILIARY]
            prior = replace(stage.prior(), x=held_out.x[known], y=held_out.y[known])
            others, asked = (Partial(x[some], y[some]) for some in (member & (fold != each), fold == each))
            found = infer(outcome.model, prior, hidden, others, asked, own.child("fold", each))
            beliefs[fold == each], imputed[fold == each] = found.with_model.numpy(), found.imputed.numpy()

        arrays = {"member": member, "row": np.append(rows, np.full(outside, -1)), "truth": truth}
        arrays |= {"inferred": beliefs.argmax(1), "imputed": imputed.argmax(1), "confidence": np.exp(beliefs.max(1))}
        return {name: Finding(summarize(member, truth, beliefs, imputed), arrays)}

    return Game(stage, choice, score)


def _columns(choice: AttributeInference, stage: Stage) -> list[int]:
    if isinstance(choice.column, str):
        named = {column.name.casefold(): list(column.features) for column in stage.space.columns}
        if choice.column.casefold() not in named:
            known = f"Choose from: {', '.join(named)}." if named else "This table's have only numbers."
            raise UserError(f"observer.column: there is no column {choice.column}. {known}")
        return named[choice.column.casefold()]
    columns, width = sorted(set(as_tuple(choice.column))), stage.space.features
    if not columns or columns[-1] >= width:
        raise UserError(f"observer.column: the table has columns 0 to {width - 1}. Give one, or a list of them.")
    return columns
