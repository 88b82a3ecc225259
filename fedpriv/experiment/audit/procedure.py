"""The audit: pilots choose the canaries and how to score them, and fresh runs give the verdict."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks.canaries import Probe
from fedpriv.attacks.canary_filter import Filter
from fedpriv.errors import UserError
from fedpriv.experiment.audit.settings import Canaries
from fedpriv.experiment.audit.trials import Seats, Trials
from fedpriv.experiment.setup import Setup
from fedpriv.results.audit import Adversary, Audit, Point
from fedpriv.rng import Key
from fedpriv.scoring.audit import Pilot, Scores, judge, true_rates
from fedpriv.scoring.audit_bounds import Curve

_TRIALS = 100_000
_SECONDS = 60  # as forecast, where the number of trials is not given
_RUNS = 200  # wanted, since the test across runs gains little from any one
_PILOT_SHARE = 0.03  # of the main runs' work, for each probe
_PILOT_TRIALS = 16
_DELTA = 1e-5
_DELTAS = (*np.geomspace(1e-8, 1e-3, 6).tolist(), *np.geomspace(2e-3, 0.9, 24).tolist())  # where a curve is read
_FALSE_RATES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])


@dataclass(frozen=True, eq=False)
class _Piloted:
    seats: Seats
    filter: Filter
    pilot: Pilot


@dataclass(frozen=True, eq=False)
class Auditor:
    settings: Canaries
    trials: Trials

    @staticmethod
    def of(setup: Setup, settings: Canaries) -> "Auditor":
        """Refuses, before any training, what cannot be audited."""
        claim = setup.node.plan.claim
        if setup.node.plan.work.rounds == 0:
            raise UserError("rounds: a run of no rounds releases nothing to audit. Use at least 1.")
        if claim is not None and settings.relation not in (None, claim.relation):
            raise UserError(f"audit.relation: this run's guarantee is for {claim.relation} neighbors. Leave it out.")
        if settings.delta is not None and settings.claim is None:
            raise UserError("audit.delta: it goes with audit.claim. For the accountant's delta, use privacy.delta.")
        default: Adversary = "public" if claim is not None and claim.server is None else "server"
        adversary = default if settings.adversary == "auto" else settings.adversary
        if claim is None:
            return Auditor(settings, Trials(setup, adversary, "user", settings.relation or "replace-one"))
        return Auditor(settings, Trials(setup, adversary, claim.unit, claim.relation))

    def run(self, tell: Callable[[str], None] = lambda activity: None) -> Audit:
        """Call it after training, since the claim on trial is that of the real run's ledger."""
        started, trials, key = time.perf_counter(), self.trials, self.trials.setup.world.key.child("audit")
        tell("crafting canaries")
        best = self._choose(trials.probes(self._most_in_a_run, key.child("canaries")), key.child("pilots"))
        runs = self._runs(best.seats)
        coins, values = key.child("coins").generator().integers(2, size=(runs, len(best.seats))), []
        for run in range(runs):
            tell(f"auditing, run {run + 1} of {runs}")
            values.append(best.filter.scores(trials.play(best.seats, coins[run], key.child("run", run))))

        scores, (claimed, delta, curve) = Scores(coins, np.array(values)), self._claim()
        verdict = judge(best.pilot, scores, curve, delta)
        points = zip(_FALSE_RATES.tolist(), true_rates(scores, _FALSE_RATES).tolist(), strict=True)
        return Audit(
            epsilon_claimed=claimed,
            epsilon_lower=verdict.epsilon_lower,
            epsilon_gaussian=verdict.epsilon_gaussian,
            gaussian_is_bound=curve.is_gaussian and self._is_independent(),
            rejected=verdict.rejected,
            delta=delta,
            claimed_by="accountant" if self.settings.claim is None else "user",
            adversary=trials.adversary,
            unit=trials.unit,
            relation=trials.relation,
            probe=best.seats.probe.name,
            reach=best.seats.probe.reach,
            runs=runs,
            trials=coins.size,
            guesses=verdict.tally.guesses,
            right=verdict.tally.right,
            points=tuple(
                Point(false, true, curve.most_true(false)) for false, true in points if false * coins.size > 20
            ),
            seconds=time.perf_counter() - started,
        )

    def _choose(self, probes: list[Probe], key: Key) -> _Piloted:
        """Every pilot may take as long as the first, which stands unless another is clearly better."""
        first, *others = map(self._seats, probes)
        runs = max(math.ceil(_PILOT_SHARE * self._runs(first)), math.ceil(_PILOT_TRIALS / len(first)))
        best = self._pilot(first, runs, key.child(first.probe.name))
        for seats in others:
            affordable = round(runs * self.trials.seconds(first) / self.trials.seconds(seats))
            if affordable * len(seats) >= _PILOT_TRIALS:
                other = self._pilot(seats, affordable, key.child(seats.probe.name))
                best = other if other.pilot.beats(best.pilot) else best
        return best

    def _pilot(self, seats: Seats, runs: int, key: Key) -> _Piloted:
        coins = key.child("coins").generator().permutation(runs * len(seats)).reshape(runs, -1) % 2
        played = [self.trials.play(seats, coins[run], key.child("run", run)) for run in range(runs)]
        filter = Filter.fit(np.array([readings.values for readings in played])[coins == 0])
        scores = Scores(coins, np.array([filter.scores(readings) for readings in played]))
        return _Piloted(seats, filter, Pilot.fit(scores))

    @property
    def _most_in_a_run(self) -> int:
        return max(_PILOT_TRIALS, (self.settings.trials or _TRIALS) // _RUNS)

    def _seats(self, probe: Probe) -> Seats:
        """Fewer than fit, where that buys more runs for little."""
        seats, seconds = self.trials.seats(probe).first(self._most_in_a_run), self.trials.seconds
        limit = max(5 * seconds(seats.first(1)), _SECONDS / _RUNS)
        return seats.first(bisect_right(range(1, len(seats) + 1), limit, key=lambda count: seconds(seats.first(count))))

    def _runs(self, seats: Seats) -> int:
        runs = math.ceil((self.settings.trials or _TRIALS) / len(seats))
        return runs if self.settings.trials else min(runs, math.ceil(_SECONDS / self.trials.seconds(seats)))

    def _claim(self) -> tuple[float | None, float, Curve]:
        """The epsilon, its delta, and the whole curve: what the accountant says of the real run at every delta."""
        plan, settings, ledger = self.trials.plan, self.settings, self.trials.setup.coordinator.ledger

        def epsilon_at(delta: float) -> float | None:
            restated = replace(plan, claim=plan.claim and replace(plan.claim, delta=delta))
            epsilon: float | None = getattr(restated.guarantee(ledger).against, self.trials.adversary)
            return epsilon

        delta = settings.delta if settings.delta is not None else plan.claim.delta if plan.claim else _DELTA
        pairs = {delta: settings.claim}
        if settings.claim is None:
            pairs = {each: epsilon_at(each) for each in (delta, *_DELTAS)}
        known = {each: epsilon for each, epsilon in pairs.items() if epsilon is not None}
        return pairs[delta], delta, Curve(np.array(list(known.values())), np.array(list(known)))

    def _is_independent(self) -> bool:
        """Canaries of one run are tied by a clip that adapts to them, or by the weights of a client's later steps."""
        plan = self.trials.plan
        several_steps = self.trials.unit == "instance" and plan.work.steps.max() > 1
        return plan.claim is not None and plan.claim.rates.min() == 1 and plan.adaptive is None and not several_steps
