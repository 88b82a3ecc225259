"""The choices of the `observer` key that ask of the released model whether it was trained on given records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field
from torch import Tensor, nn

from fedpriv.attacks.devices import moved, placed
from fedpriv.attacks.membership import learned, references
from fedpriv.attacks.membership.access import Access, Confidences, Labels, TopConfidences
from fedpriv.attacks.membership.base import Targets, Verdict
from fedpriv.attacks.membership.case import Case, Trainer
from fedpriv.attacks.needs import CLASSES, Needs
from fedpriv.federation.behavior import Observer
from fedpriv.federation.views import CPU, Prior
from fedpriv.rng import Key
from fedpriv.settings import Count, Probability

Name = Literal[
    "loss_threshold",
    "label_only",
    "known_members",
    "white_box",
    "shadow",
    "shadow_marginal",
    "shadow_hill_climb",
    "lira",
    "lira_offline",
    "rmia",
    "rmia_online",
]

OF_CLASSES: tuple[Name, ...] = "label_only", "shadow_marginal", "shadow_hill_climb"  # they need a predicted class

_SCORERS: dict[Name, Callable[[Case], Tensor]] = {
    "loss_threshold": references.loss_threshold,
    "label_only": references.loss_threshold,
    "known_members": partial(learned.known_members, white_box=False),
    "white_box": partial(learned.known_members, white_box=True),
    "shadow": partial(learned.shadow_classifier, data="real"),
    "shadow_marginal": partial(learned.shadow_classifier, data="marginal"),
    "shadow_hill_climb": partial(learned.shadow_classifier, data="hill_climb"),
    "lira": partial(references.lira, online=True),
    "lira_offline": partial(references.lira, online=False),
    "rmia": partial(references.rmia, online=False),
    "rmia_online": partial(references.rmia, online=True),
}


@dataclass(frozen=True, kw_only=True)
class MembershipObserver(Observer, ABC):
    """`targets` is how many records it is asked about, by default a quarter. `fpr` is a further rate to score at."""

    targets: Count | None = None
    fpr: Probability | None = None

    @abstractmethod
    def suite(self) -> "Membership":
        """The same as a set of attacks."""

    def _alone(self, attack: Name) -> "Membership":
        shared = {field.name for field in fields(self)} & {field.name for field in fields(Membership)}
        return Membership(attacks=(attack,), **{name: getattr(self, name) for name in shared})


@dataclass(frozen=True, kw_only=True)
class _Querying(MembershipObserver):
    queries: Count = 64  # of each record, where only labels come back


@dataclass(frozen=True, kw_only=True)
class _BlackBox(_Querying):
    access: Literal["confidences", "top_k", "label"] = "confidences"
    top_k: Count = 3


@dataclass(frozen=True, kw_only=True)
class _Shadowing(_BlackBox):
    shadows: Annotated[int, Field(ge=8, le=4096, multiple_of=2)] = 16


@dataclass(frozen=True, kw_only=True)
class _Informed(MembershipObserver):
    known: Count | None = None  # members that it is told of; by default up to 2,000 of those that are not targets


@dataclass(frozen=True, kw_only=True)
class Membership(_Shadowing, _Informed):
    """Several attacks side by side, on the same targets and the same shadow models."""

    attacks: Annotated[tuple[Name, ...], Field(min_length=1)] = get_args(Name)

    @property
    def needs_members(self) -> bool:
        return not {"known_members", "white_box"}.isdisjoint(self.attacks)

    def suite(self) -> "Membership":
        return self

    def infer(
        self, model: nn.Module, targets: Targets, known: Targets, prior: Prior, trainer: Trainer, key: Key
    ) -> Iterator[tuple[Name, Verdict]]:
        model, targets, known = moved(model, prior.device), moved(targets, prior.device), moved(known, prior.device)
        prior = placed(prior)
        labels = Labels.draw(prior.x, self.queries, key.child("labels"))
        offered: dict[str, Access] = {
            "confidences": Confidences(),
            "top_k": TopConfidences(self.top_k),
            "label": labels,
        }
        shared = Case(model, offered[self.access], targets, prior, known, trainer, self.shadows, key)
        own = {"label_only": replace(shared, access=labels), "white_box": replace(shared, access=Confidences())}
        for name in dict.fromkeys(self.attacks):
            case = own.get(name, shared)
            yield name, moved(case.verdict(_SCORERS[name](case)), CPU)


@dataclass(frozen=True, kw_only=True)
class LossThreshold(_BlackBox):
    """Calls the records with a low loss members."""

    def suite(self) -> Membership:
        return self._alone("loss_threshold")


@dataclass(frozen=True, kw_only=True)
class LabelOnly(_Querying):
    """Calls those records members whose predicted class survives damage to them."""

    needs: ClassVar[Needs] = (CLASSES,)

    def suite(self) -> Membership:
        return self._alone("label_only")


@dataclass(frozen=True, kw_only=True)
class KnownMembers(_BlackBox, _Informed):
    """Trains a classifier on the model's answers for known members and non-members."""

    def suite(self) -> Membership:
        return self._alone("known_members")


@dataclass(frozen=True, kw_only=True)
class WhiteBox(_Informed):
    """Like `KnownMembers`, and reads gradients and activations too."""

    def suite(self) -> Membership:
        return self._alone("white_box")


@dataclass(frozen=True, kw_only=True)
class Shadow(_Shadowing):
    """Trains a classifier on the answers of shadow models, which learn from real or from synthetic `data`."""

    data: learned.ShadowData = "real"

    def suite(self) -> Membership:
        names: dict[str, Name] = {"real": "shadow", "marginal": "shadow_marginal", "hill_climb": "shadow_hill_climb"}
        return self._alone(names[self.data])


@dataclass(frozen=True, kw_only=True)
class Lira(_Shadowing):
    """A likelihood ratio for each record, between the shadow models that trained on it and the others."""

    online: bool = True

    def suite(self) -> Membership:
        return self._alone("lira" if self.online else "lira_offline")


@dataclass(frozen=True, kw_only=True)
class Rmia(_Shadowing):
    """Ranks a record's confidence, relative to that of shadow models, among the same for known non-members."""

    online: bool = False

    def suite(self) -> Membership:
        return self._alone("rmia_online" if self.online else "rmia")
