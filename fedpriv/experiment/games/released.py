"""The membership game against whoever gets the released model."""

import copy
from dataclasses import replace

import numpy as np

from fedpriv.attacks.membership.base import Targets
from fedpriv.behaviors.observers import OF_CLASSES, Membership, MembershipObserver
from fedpriv.errors import UserError
from fedpriv.experiment.games.base import Finding, Game, Outcome, Stage, pose
from fedpriv.experiment.games.challenge import Challenge, draw_challenge, judge
from fedpriv.experiment.games.shadows import ShadowTrainer
from fedpriv.rng import Key

_FEWEST_EXAMPLES = 20
_USUALLY_KNOWN = 2000


@pose.register
def _(choice: MembershipObserver, name: str, stage: Stage, secret: Key, own: Key) -> Game:
    suite = _for_regression(choice.suite()) if stage.space.is_regression else choice.suite()
    clients = range(stage.holdings.clients)
    challenge = draw_challenge(stage, suite.targets, clients, secret, "observer.targets", suite.fpr)
    _check(suite, challenge.stage)
    known = _known_members(suite, challenge, secret.child("known members"))
    # What it can expect, and not the true count, which would tell how the coins fell.
    records = len(stage.holdings.rows) - (0 if stage.settled else len(challenge.targets) // 2)
    trainer = ShadowTrainer(stage.config, stage.plan, stage.model, records, stage.loss)

    def score(outcome: Outcome) -> dict[str, Finding]:
        model, prior = copy.deepcopy(outcome.model), challenge.stage.prior()
        return {
            attack if isinstance(choice, Membership) else name: judge(challenge, verdict, outcome, "public")
            for attack, verdict in suite.infer(model, challenge.targets, known, prior, trainer, own)
        }

    return Game(challenge.stage, choice, score)


def _for_regression(suite: Membership) -> Membership:
    """The whole suite shrinks to the attacks that apply. One that was asked for by name is refused."""
    if suite.access != "confidences":
        raise UserError(f"observer.access: {suite.access} needs classes, and this is regression. Leave it out.")
    fitting = tuple(name for name in Membership.attacks if name not in OF_CLASSES)
    if suite.attacks == Membership.attacks:
        return replace(suite, attacks=fitting)
    if unfit := [name for name in suite.attacks if name in OF_CLASSES]:
        raise UserError(
            f"observer: {unfit[0]} needs labels that are classes, and this is regression. "
            f"These apply to it: {', '.join(fitting)}."
        )
    return suite


def _check(suite: Membership, stage: Stage) -> None:
    if suite.access == "top_k" and suite.top_k >= stage.space.classes:
        raise UserError(
            f"observer.top_k: {suite.top_k} of {stage.space.classes} classes hides nothing. "
            "Lower it, or use observer.access=confidences."
        )
    if len(stage.auxiliary()) < _FEWEST_EXAMPLES:
        fix = "Lower observer.targets, or use" if stage.settled else "Use"
        raise UserError(
            f"observer: it sets its threshold on at least {_FEWEST_EXAMPLES} held-out records, and has "
            f"{len(stage.auxiliary())}. {fix} data with a larger test part."
        )


def _known_members(suite: Membership, challenge: Challenge, key: Key) -> Targets:
    train = challenge.stage.train
    if not suite.needs_members:
        return Targets(train.x[:0], train.y[:0])
    others = np.setdiff1d(challenge.stage.shared_rows(), challenge.rows)
    if len(others) < _FEWEST_EXAMPLES:
        raise UserError(
            f"observer.targets: they leave {len(others)} other members, and a classifier needs to know at least "
            f"{_FEWEST_EXAMPLES}. Ask about fewer, or choose attacks other than known_members and white_box."
        )
    count = suite.known or min(len(others), _USUALLY_KNOWN)
    if not _FEWEST_EXAMPLES <= count <= len(others):
        raise UserError(
            f"observer.known: {count:,} will not do, where {len(others):,} members are not targets. "
            f"Choose between {_FEWEST_EXAMPLES} and {len(others)}."
        )
    rows = key.generator().choice(others, count, replace=False)
    return Targets(train.x[rows], train.y[rows])
