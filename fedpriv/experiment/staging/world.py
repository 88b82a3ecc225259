"""What a configuration and its data fix, before any party takes its place."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedpriv.attacks.devices import moved
from fedpriv.behaviors import Record
from fedpriv.data import Dataset, Holdings
from fedpriv.engine import Engine, Layout
from fedpriv.errors import UserError
from fedpriv.experiment.games.applying import check_applies
from fedpriv.experiment.games.base import Game, Stage, pose
from fedpriv.experiment.keys import choices, devices
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.staging import aggregating, guest, refusals, trust
from fedpriv.experiment.staging.cast import Member, members_of
from fedpriv.federation.terms import Terms
from fedpriv.foreign import blaming, is_own
from fedpriv.models import Admitted, Loss, admit, loss_for
from fedpriv.privacy import NoPrivacy
from fedpriv.privacy.events import Event
from fedpriv.privacy.guarantee import Unit
from fedpriv.privacy.own import vouched_for, with_event
from fedpriv.privacy.plan import Plan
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
        unit: Unit | None = getattr(config.privacy, "unit", "user")
        if self._is_unprotected and self._event is None:
            unit = None
        attackers = [each for each in members_of(config) if each.is_active and each.role != "observer"]
        refusals.check_batch_norm(config, attackers)
        watched = bool(attackers) or config.record != Record()
        with self.shared_key.child("model").as_torch_default():
            model = config.model.build(space)
            policy = guest.batch_norm_for(config, model, unit is not None)
            admitted = admit(model, space, policy, unit=unit, watched=watched)
        return replace(admitted, notes=(*admitted.notes, *guest.notes_on(config, unit is not None)))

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

    @cached_property
    def device(self) -> torch.device:
        """A hosted Flower app places its own tensors."""
        return torch.device("cpu") if guest.is_hosting(self.config) else devices.resolve(self.config.device)

    @cached_property
    def engine(self) -> Engine:
        """What the clients train with, on the device."""
        return self.config.algorithm.engine(*self.placed(), self.loss)

    def placed(self) -> tuple[nn.Module, Tensor]:
        """The initial model on the device, and a blank batch for it."""
        model, example = moved(self.model, self.device), self.dataset.space.blank(2).to(self.device)
        if not example.is_cpu:
            labels = example.new_zeros(2, dtype=self.dataset.train.y.dtype)
            try:
                self.loss(copy.deepcopy(model).eval()(example), labels)
            except RuntimeError as error:
                raise UserError(
                    f"device: the model or its loss fails on {self.device} ({error}). "
                    "Make their tensors on the device of their inputs, or use device=cpu."
                ) from error
        return model, example

    def own_key(self, role: str) -> Key:
        """An adversary's own randomness."""
        return self.key.child(f"adversary: {role}")

    def pose(self, member: Member, stage: Stage) -> Game:
        secret, own = self.key.child(f"game: {member.key}"), self.own_key(member.key)
        with member.naming():
            aggregating.check_attacker(self.config, member.role, member.choice)
            guest.check_attacker(stage, member.role, member.choice)
            check_applies(member.role, member.name, member.choice, stage.space)
            return pose(member.choice, member.name, replace(stage, players=member.clients), secret, own)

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
        with blaming("privacy", config.privacy, UserError):
            plan = guest.weighed(config, self._labelled(config.algorithm.plan(config.privacy, work)))
        trust.check_plan(config, plan)
        aggregating.check_plan(config, plan)
        refusals.check_defense(config, plan)
        keys = (*_MECHANISM, *(key for key in ("loss", "aggregator") if getattr(config, key) is not None))
        mechanism = [choices.describe(key, getattr(config, key)) for key in keys]
        balanced = ["balanced"] * bool(self.dataset.space.class_shares)  # a key of the data, but it changes the loss
        plan = replace(plan, salt=repr([*mechanism, *balanced, config.batch_norm, config.federation_seed]))
        plan, masks = plan.for_secure_sums() if config.secure else plan, config.secure_aggregation == "protocol"
        return Terms(plan, config.secure, config.defense, masks, config.bind_masks, config.threat)

    def _labelled(self, plan: Plan) -> Plan:
        """With the guarantee that a user's code claims, marked as such. One of ours never leans on a defense."""
        config = self.config
        if self._event is not None:
            return vouched_for(with_event(plan, self._event), type(config.defense).__name__)
        authors = [type(each).__name__ for each in (config.features, config.privacy, config.algorithm) if is_own(each)]
        return vouched_for(plan, " and ".join(authors)) if authors else plan

    @property
    def _is_unprotected(self) -> bool:
        return type(self.config.privacy) is NoPrivacy

    @cached_property
    def _event(self) -> Event | None:
        """The defense's, if the run's guarantee is to come from it."""
        if (defense := self.config.defense) is None or not self._is_unprotected:
            return None
        with blaming("defense", defense, UserError):
            event = defense.event()
        if event is not None and not callable(getattr(event, "epsilon", None)):
            raise UserError(f"defense: event gave {event!r:.60}. Return a fedpriv.GaussianEvent, a PureEvent or None.")
        return event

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
