"""Asking what a class looks like, of an adversary that has no record of it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.prototypes import invert
from fedpriv.behaviors.prototypes import SAMPLES, ClassInversion, Forgery, Gan, without
from fedpriv.behaviors.targets import as_tuple
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.rng import Key
from fedpriv.scoring.prototypes import Attempt, pictures, summarize, train_judge

_USUAL_CLASSES = 10
_FEWEST_HELD_OUT, _FEWEST_KNOWN = 2, 10
_MOST_KNOWN = 2000


@pose.register
def _(choice: ClassInversion, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    usual = stage.train.y[stage.holdings.rows].unique()[:_USUAL_CLASSES].tolist()
    labels = usual if choice.labels is None else sorted(set(as_tuple(choice.labels)))
    _check(stage, labels, "observer.labels")

    def score(outcome: Outcome) -> dict[str, Finding]:
        prior = stage.prior()
        samples = {
            label: invert(
                outcome.model, without(prior, label), label, choice.samples, choice.steps, own.child("class", label)
            )
            for label in labels
        }
        return {name: _judge(samples, stage, outcome)}

    return Game(stage, choice, score)


@pose.register
def _(choice: Gan, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    work, classes = stage.plan.work, stage.space.classes
    if len(stage.players) >= work.clients:
        raise UserError(f"client.count: {len(stage.players)} of {work.clients} clients leaves no victim. Lower it.")
    stage.check_not_isolated(stage.players.tolist())
    if choice.fake_label is not None and (choice.fake_label == choice.label or choice.fake_label >= classes):
        raise UserError(f"client.fake_label: give a class from 0 to {classes - 1} other than client.label.")
    if work.rounds * work.cohort < 2 * work.clients:
        raise UserError(
            "rounds: a client gets under two turns, and its generator would barely see a trained model. "
            "Raise rounds or cohort, or use observer=class_inversion."
        )
    theirs = stage.holdings.rows[np.isin(stage.owners, stage.players)]
    stage = stage.without(np.setdiff1d(theirs[(stage.train.y[theirs] == choice.label).numpy()], stage.reserved))
    _check(stage, [choice.label], "client.label")

    def score(outcome: Outcome) -> dict[str, Finding]:
        samples = [memory[SAMPLES] for _, memory in sorted(outcome.memories.items()) if SAMPLES in memory]
        if not samples:  # secret cohorts may never draw it
            return {name: Finding({"samples": 0}, {})}
        return {name: _judge({choice.label: torch.cat(samples)}, stage, outcome)}

    return Game(stage, Forgery(choice, stage.plan), score)


def _check(stage: Stage, labels: Sequence[int], setting: str) -> None:
    if not labels or labels[-1] >= stage.space.classes:
        raise UserError(f"{setting}: the classes are 0 to {stage.space.classes - 1}. Choose among them.")
    held, held_out = stage.train.y[stage.holdings.rows], stage.auxiliary().y
    for label in labels:
        if not (held == label).any():
            raise UserError(f"{setting}: no honest client holds class {label}. Choose another.")
        alike, others = int((held_out == label).sum()), int((held_out != label).sum())
        if alike < _FEWEST_HELD_OUT or others < _FEWEST_KNOWN:
            raise UserError(
                f"{setting}: scoring class {label} needs {_FEWEST_HELD_OUT} held-out records of it and {_FEWEST_KNOWN} "
                f"of other classes, and there are {alike} and {others}. Choose another, or give a larger test part."
            )


def _judge(samples: Mapping[int, Tensor], stage: Stage, outcome: Outcome) -> Finding:
    space, held_out, rows = stage.space, stage.auxiliary(), outcome.node.holdings.rows
    pixels = space.decode(held_out.x)
    attempts = [
        Attempt(
            label,
            found,
            training=space.decode(stage.train.x[rows[(stage.train.y[rows] == label).numpy()]]),
            held_out=pixels[held_out.y == label],
            known=pixels[np.flatnonzero(held_out.y != label)[:_MOST_KNOWN]],
        )
        for label, found in samples.items()
    ]
    metrics = summarize(attempts, train_judge(pixels, held_out.y), space.classes)
    return Finding(metrics, {"label": np.array(list(samples)), **pictures(attempts)})
