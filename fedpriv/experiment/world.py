"""What a configuration and its data fix, before any party takes its place."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import nn

from fedpriv.behaviors import HonestClient, HonestServer, Record
from fedpriv.data import Dataset, Holdings
from fedpriv.engine import Layout
from fedpriv.errors import UserError
from fedpriv.experiment import aggregating, choices, guest, refusals, trust
from fedpriv.experiment.config import Config
from fedpriv.experiment.games.applying import check_applies
from fedpriv.experiment.games.base import Game, Stage, pose
from fedpriv.federation.terms import Terms
from fedpriv.models import Admitted, Loss, admit, loss_for
from fedpriv.privacy import NoPrivacy
from fedpriv.privacy.workload import Ints
from fedpriv.rng import Key

_MECHANISM = ("features", "partition", "personal", "model", "algorithm", "privacy", "defense")


@dataclass(frozen=True, eq=False)
class World:
    """The experimenter's side of a run: the data, the initial model and the root of all randomness."""

    config: Config
    dataset: Dataset

    @cached_property
    def key(self) -> Key:
        assert self.config.seed is not None, "a scenario draws one"
        return Key.from_seed(self.config.seed)

    @cached_property
    def dealt(self) -> Holdings:
        return self.config.partition.split(self.dataset.train, self.config.clients, self.shared_key.child("partition"))

    @cached_property
    def holdings(self) -> Holdings:
        """What the clients train on."""
        return self.config.personal.kept(self.dealt)

    @cached_property
    def admitted(self) -> Admitted:
        """The initial model, and notes for the user on how it was converted."""
        config, space = self.config, self.dataset.space
        unit = None if isinstance(config.privacy, NoPrivacy) else getattr(config.privacy, "unit", "user")
        attacked = (config.server, config.client) != (HonestServer(), HonestClient())
        refusals.check_batch_norm(config, attacked)
        with self.shared_key.child("model").as_torch_default():
            model = config.model.build(space)
            policy = guest.batch_norm_for(config, model)
            admitted = admit(model, space, policy, unit=unit, watched=attacked or config.record != Record())
        return replace(admitted, notes=(*admitted.notes, *guest.notes_on(config)))

    @property
    def model(self) -> nn.Module:
        return self.admitted.model

    @cached_property
    def loss(self) -> Loss:
        """Each record's loss, from the model's outputs and the labels."""
        return loss_for(self.dataset.space, self.config.loss)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model)

    def own_key(self, role: str) -> Key:
        """An adversary's own randomness."""
        return self.key.child(f"adversary: {role}")

    def pose(self, role: str, choice: object, stage: Stage) -> Game:
        aggregating.check_attacker(self.config, role, choice)
        guest.check_attacker(stage, role, choice)
        name = choices.name_of(role, choice) or type(choice).__name__
        check_applies(role, name, choice, stage.space)
        return pose(choice, name, stage, self.key.child(f"game: {role}"), self.own_key(role))

    def terms(self, sizes: Ints) -> Terms:
        config = self.config
        cohort = config.cohort or len(sizes)
        if cohort > len(sizes):
            raise UserError(
                f"cohort: {cohort} a round is more than the {len(sizes)} clients. Lower it, or raise clients."
            )
        trust.check_settings(config)
        work = config.algorithm.workload(sizes, cohort, config.rounds, self.layout.size)
        work = replace(work, classes=self.dataset.space.classes, tolerance=config.tolerance)
        plan = config.algorithm.plan(config.privacy, work)
        trust.check_plan(config, plan)
        aggregating.check_plan(config, plan)
        refusals.check_defense(config, plan)
        keys = (*_MECHANISM, *(key for key in ("loss", "aggregator") if getattr(config, key) is not None))
        mechanism = [choices.describe(key, getattr(config, key)) for key in keys]
        plan = replace(plan, salt=repr([*mechanism, config.batch_norm, config.federation_seed]))
        plan, masks = plan.for_secure_sums() if config.secure else plan, config.secure_aggregation == "protocol"
        return Terms(plan, config.secure, config.defense, masks, config.bind_masks, config.threat)

    @property
    def shared_key(self) -> Key:
        """For what the arms of one repeat have in common. No guarantee rests on its secrecy."""
        seed = self.config.federation_seed
        return self.key.child("federation") if seed is None else Key.from_seed(seed)


def public_sizes(world: World) -> Ints:
    """The clients' sizes. A user-level guarantee does not depend on them, so any number of clients will do there."""
    if world.config.clients is not None and getattr(world.config.privacy, "unit", None) == "user":
        return np.ones(world.config.clients, np.int64)
    return world.holdings.sizes
