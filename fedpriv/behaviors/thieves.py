"""Servers that reconstruct clients' records: each joins an attack to a choice of victims."""

from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from fedpriv.attacks import imprint, inversion, readout, trap_weights
from fedpriv.attacks.base import Reconstructor
from fedpriv.behaviors.targets import Watchlist, attendance, check_victims, first_comers, honest_only, named
from fedpriv.behaviors.watcher import Watcher
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Briefing
from fedpriv.federation.views import Recipe
from fedpriv.settings import Count, Index


@dataclass(frozen=True, kw_only=True)
class Thief(Reconstructor):
    """`victims` is how many (by default one), or a list of ids. Without `rounds`, each is hit in its first turn."""

    victims: Count | tuple[Index, ...] | None = None
    rounds: Count | tuple[Count, ...] | None = None
    known_labels: bool = False

    def start(self, briefing: Briefing) -> Watcher:
        targets = self._targets(briefing)
        for recipe in {briefing.recipe(clients) for clients in self._senders(targets, briefing)}:
            self.check(briefing.prior, recipe)

        def craft(round: int, weights: Tensor, recipe: Recipe) -> Tensor | None:
            return self.craft(weights, briefing.prior, recipe, briefing.key.child("craft", round))

        return Watcher(targets, briefing, craft)

    def _targets(self, briefing: Briefing) -> Watchlist:
        rounds = attendance(briefing.cohorts(), briefing.rounds, self.rounds, "server.rounds")
        rounds = honest_only(rounds, briefing.honest)
        victims, once = 1 if self.victims is None else self.victims, self.rounds is None
        check_victims(victims, briefing.honest, briefing.clients)
        if isinstance(victims, int):
            if once and briefing.secure:  # a sum holds a whole cohort, so only another round is another attempt
                rounds, victims, once = islice(((r, cohort) for r, cohort in rounds if len(cohort)), victims), 1, False
            targets = first_comers(rounds, victims, once)
        else:
            targets = named(rounds, victims, once, "server.victims")
        if not targets:
            raise UserError("server.victims: no victim attends the chosen rounds. Name one, or choose other rounds.")
        return targets

    def _senders(self, targets: Watchlist, briefing: Briefing) -> list[list[int]]:
        if not briefing.secure:
            return [[client] for clients in targets.values() for client in clients]
        rounds = attendance(briefing.cohorts(), briefing.rounds, list(targets), "server.rounds")
        return [briefing.crowd(cohort, targets[round]).tolist() for round, cohort in rounds]


@dataclass(frozen=True, kw_only=True)
class Readout(readout.Readout, Thief):
    """Curious: reads records out of the first dense layer's gradient."""


@dataclass(frozen=True, kw_only=True)
class Inversion(inversion.Inversion, Thief):
    """Curious: searches for the records whose update matches the one that it saw."""


@dataclass(frozen=True, kw_only=True)
class TrapWeights(trap_weights.TrapWeights, Thief):
    """Malicious: sends weights under which many neurons fire for one record alone."""


@dataclass(frozen=True, kw_only=True)
class Imprint(imprint.Imprint, Thief):
    """Malicious: sends weights that sort the records into bins, and peels the bins apart."""
