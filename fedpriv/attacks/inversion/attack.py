"""The attack as a whole: what is read directly, what is searched for, and what is left to the prior."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import torch

from fedpriv.attacks.adaptation import Adapted, adapt
from fedpriv.attacks.base import Reconstructor
from fedpriv.attacks.devices import moved, placed
from fedpriv.attacks.guess import Reconstruction
from fedpriv.attacks.inversion.exact import agreement, can_subtract, merge, subtract, without
from fedpriv.attacks.inversion.geometry import Geometry
from fedpriv.attacks.inversion.labels import Labels, apportion, recover_labels
from fedpriv.attacks.inversion.network import Network
from fedpriv.attacks.inversion.presets import deep_leakage, inverting_gradients
from fedpriv.attacks.inversion.records import RecordModel, fit_records
from fedpriv.attacks.inversion.search import Attempt, search
from fedpriv.attacks.inversion.target import Target
from fedpriv.attacks.needs import CLASSES, NUMBERS, Needs
from fedpriv.attacks.readout import Readout, read_records, readable
from fedpriv.errors import UserError
from fedpriv.federation.views import CPU, Prior, Recipe, SeenUpdate
from fedpriv.rng import Key
from fedpriv.settings import Count

_SEARCHES = {"default": search, "cosine": inverting_gradients, "dlg": deep_leakage}
_MOST_STEPS = {"default": 400, "cosine": 2000, "dlg": 1000}
_WORK = 2e10  # for one attempt, in units of `Network.cost`: about 20 seconds of one core
_FEWEST_STEPS = 150
_CANDIDATES = (16, 256)  # the bounds on how many records `_WORK` may limit a search to
_PASS_COST = 1e8  # of the attempts that run as one batch, which bounds memory
_FEWEST_AUXILIARY, _MOST_AUXILIARY = 8, 2048
_MARGIN = 0.15  # in cosine. A search fits the update by design, noise and all, so a somewhat closer fit says nothing


@dataclass(frozen=True, kw_only=True)
class Inversion(Reconstructor):
    """Passive: searches for records whose gradient matches the update.

    `steps` is by default as many as the method needs, or as fit in some 20 seconds of one core.
    """

    needs: ClassVar[Needs] = NUMBERS, CLASSES

    method: Literal["default", "dlg", "cosine"] = "default"
    steps: Count | None = None
    restarts: Count = 1

    def check(self, prior: Prior, recipe: Recipe) -> None:
        if len(prior.x) < _FEWEST_AUXILIARY:
            raise UserError(
                f"data: inversion needs at least {_FEWEST_AUXILIARY} auxiliary records, and there are {len(prior.x)}. "
                "Give a larger test part."
            )
        y = None if self.method == "default" else prior.y[:2]  # the default never differentiates the loss twice
        try:
            Network(prior.model, prior.x[:3], prior.loss).differentiate_twice(prior.x[:2], y)
        except RuntimeError as error:
            raise UserError(
                f"model: inversion needs the slope of the model's gradient in its input, which failed: {error} "
                f"Use layers{'' if y is None else ' and a loss'} that have a second derivative."
            ) from error

    @torch.enable_grad()
    def reconstruct(self, seen: Sequence[SeenUpdate], prior: Prior, key: Key) -> list[Reconstruction]:
        # A sample of the auxiliary records is taken from the front, and they may have come sorted.
        order = torch.from_numpy(key.child("auxiliary").generator().permutation(len(prior.x)))
        sample = placed(replace(prior, x=prior.x[order[:_MOST_AUXILIARY]], y=prior.y[order[:_MOST_AUXILIARY]]))
        network, records = Network(sample.model, sample.x[:3], prior.loss), fit_records(sample)
        guesses: list[Reconstruction] = []
        group = max(1, int(_PASS_COST / network.cost / 8))
        for first in range(0, len(seen), group):
            plans: list[_Plan] = []
            numbers = range(first, min(first + group, len(seen)))
            adapted = [adapt(seen[at], prior, key.child("adaptation", at)) for at in numbers]
            for update in adapted:
                plans.append(self._plan(update, prior, sample, network, plans))
            found = self._search(plans, network, records, key, first)
            for at, (plan, one) in enumerate(zip(plans, found, strict=True), first):
                guess = plan.answer(one, records)
                if self.method == "default" and plan.candidates and readable(prior):
                    (read,) = Readout().reconstruct([seen[at]], prior, key.child("readout", at))
                    read, update = moved(read, prior.device), moved(adapted[at - first], prior.device)
                    guess = _prefer(plan.adopt(read, records), guess, network, Target.through(update))
                guesses.append(moved(guess, CPU))
        return guesses

    def _plan(
        self, adapted: Adapted, prior: Prior, sample: Prior, network: Network, earlier: Sequence["_Plan"]
    ) -> "_Plan":
        """Records are read out on the host, from `prior`. The plan is on the device, as `sample` is."""
        seen, known = adapted.undone, Reconstruction(prior.x[:0], prior.y[:0])
        if self.method == "default":
            known = read_records(seen, replace(prior, defense=None))  # which is undone already
        adapted, known = moved(adapted, prior.device), moved(known, prior.device)
        target = Target.of(adapted.undone)
        limit = min(target.records, seen.recipe.records)
        if len(known.x) >= limit:
            return _Plan(len(known.x), known, target, Labels(sample.y[:0], sample.x[:0]))
        if len(known.x) and can_subtract(network, seen):
            target = subtract(network, target, known)
        same = (plan.geometry for plan in earlier if torch.equal(plan.target.weights, target.weights))
        geometry = next(filter(None, same), None) or Geometry.fit(network, target.weights, sample)
        labels = recover_labels(network, target, geometry.classifier, geometry.power)
        searched = target if adapted.form is None else Target.through(adapted)

        fewest, most = _CANDIDATES
        candidates = min(target.records, most, max(fewest, int(_WORK / _FEWEST_STEPS / network.cost)))
        steps = min(_MOST_STEPS[self.method], _WORK / candidates / network.cost)
        if self.method == "default":
            # Where noise lets little of a record through, few steps will do, and below a bit there is nothing to find.
            nats = max(each.information(geometry.power) for each in (target, searched))
            steps, candidates = min(steps, nats), candidates if nats > math.log(2) else 0
        return _Plan(limit, known, searched, labels, geometry, candidates, self.steps or int(max(steps, _FEWEST_STEPS)))

    def _search(
        self, plans: Sequence["_Plan"], network: Network, records: RecordModel, key: Key, first: int
    ) -> list[Reconstruction | None]:
        """For each plan its best restart, by the search's own loss. Attempts of one shape run as one batch."""
        queues: dict[tuple[int, int, bool, bool], list[tuple[int, Attempt]]] = defaultdict(list)
        for at, plan in enumerate(plans):
            if plan.geometry and plan.candidates:
                labels = apportion(plan.labels.y.bincount(), plan.candidates)
                shape = plan.candidates, plan.steps, plan.target.limits is None, plan.target.form is None
                for restart in range(self.restarts):
                    own, slopes = key.child("attempt", first + at, restart), plan.labels.slopes[labels]
                    queues[shape].append((at, Attempt(plan.target, plan.geometry, labels, slopes, own)))
        best: list[Reconstruction | None] = [None] * len(plans)
        lowest = [torch.inf] * len(plans)
        for (candidates, steps, *_), queue in queues.items():
            size = max(1, int(_PASS_COST / network.cost / max(candidates, 8)))
            for start in range(0, len(queue), size):
                positions, attempts = zip(*queue[start : start + size], strict=True)
                outcome = _SEARCHES[self.method](network, records, attempts, steps)
                losses = outcome.loss.nan_to_num(torch.inf).tolist()
                for at, x, y, loss in zip(positions, outcome.x, outcome.y, losses, strict=True):
                    # If every restart broke down, the scores must show it, and not a guess from the prior.
                    if best[at] is None or loss < lowest[at]:
                        lowest[at], best[at] = loss, Reconstruction(x, y)
        return best


def _prefer(read: Reconstruction, searched: Reconstruction, network: Network, target: Target) -> Reconstruction:
    """Readout's guess, unless the search explains the update clearly better."""
    return read if agreement(network, target, read) >= agreement(network, target, searched) - _MARGIN else searched


@dataclass(frozen=True)
class _Plan:
    """How one update is attacked."""

    limit: int
    known: Reconstruction
    target: Target
    labels: Labels  # of all the records in `target`
    geometry: Geometry | None = None
    candidates: int = 0  # how many of those records are searched for
    steps: int = 0

    def adopt(self, read: Reconstruction, records: RecordModel) -> Reconstruction:
        """Readout's guess, with its estimates rounded to values that records can have."""
        exact = len(self.known.x)
        x = torch.cat([read.x[:exact], records.finish(read.x[exact:])])
        return Reconstruction(x[: self.limit], read.y[: self.limit])

    def answer(self, found: Reconstruction | None, records: RecordModel) -> Reconstruction:
        """Exact records, then those that were found, then its class's mean for each of the rest."""
        found = found or Reconstruction(self.known.x[:0], self.known.y[:0])
        rest = without(self.labels.y, found.y)
        means = records.means[rest]
        if not self.candidates and self.target.labels is None and len(rest) < len(records.means):
            means = records.means.mean(0).expand_as(means)  # a few labels out of pure noise would only mislead
        x, y = torch.cat([found.x, records.finish(means)]), torch.cat([found.y, rest])
        return merge(self.known, Reconstruction(x, y), self.limit)
