"""The `server=tokens` choice."""

from dataclasses import dataclass
from typing import ClassVar

from fedpriv.attacks.needs import TOKENS, Needs
from fedpriv.attacks.tokens import embedding_of
from fedpriv.behaviors.targets import attendance, first_comers, honest_only
from fedpriv.behaviors.watcher import Watcher
from fedpriv.errors import UserError
from fedpriv.federation.behavior import Briefing
from fedpriv.settings import Count


@dataclass(frozen=True, kw_only=True)
class TokenReader:
    """Curious: it reads the first `victims` clients to attend, once each; or so many in each of `rounds`."""

    needs: ClassVar[Needs] = (TOKENS,)

    victims: Count = 50
    rounds: Count | tuple[Count, ...] | None = None

    def start(self, briefing: Briefing) -> Watcher:
        embedding_of(briefing.prior)
        rounds = attendance(briefing.cohorts(), briefing.rounds, self.rounds, "server.rounds")
        if not (targets := first_comers(honest_only(rounds, briefing.honest), self.victims, once=self.rounds is None)):
            raise UserError("server.rounds: nobody attends the chosen rounds. Choose others, or raise cohort.")
        return Watcher(targets, briefing)
