"""The audit: pilots choose the canaries and how to score them, and fresh runs give the verdict."""

import math
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fedpriv.attacks.canaries import Probe
from fedpriv.attacks.canary_filter import Filter
from fedpriv.errors import UserError
from fedpriv.experiment.audit.settings import Canaries
from fedpriv.experiment.audit.trials import Seats, Trials
from fedpriv.experiment.staging.setup import Setup
from fedpriv.flower.guest import TurnError
from fedpriv.results.audit import Adversary, Audit, Point
from fedpriv.rng import Key
from fedpriv.scoring.audit import Pilot, Scores, judge, true_rate
from fedpriv.scoring.audit_bounds import LEVEL, Curve

_TRIALS = 100_000
_SECONDS = 55  # as forecast, where the number of trials is not given
_RUNS = 200  # wanted, since the test across runs gains little from any one
_PILOT_TRIALS = 300  # wanted, for each probe
_PILOT_SHARES = (0.03, 0.15)  # but between these shares of its main trials
_FEWEST_TRIALS = 16
_UNWATCHED_EFFORT = 1 / 8  # of the trials and the time, on top, for the test of runs that the server does not watch
_UNWATCHED_LEVEL = 0.01  # its part of the level
_DELTA = 1e-5
_DELTAS = (*np.geomspace(1e-8, 1e-3, 6).tolist(), *np.geomspace(2e-3, 0.9, 24).tolist())  # where a curve is read
_FALSE_RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)


@dataclass(frozen=True, eq=False)
class _Piloted:
    seats: Seats
    filter: Filter
    pilot: Pilot


@dataclass(frozen=True, eq=False)
class Auditor:
    settings: Canaries
    trials: Trials
    effort: float = 1.0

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
        started, key = time.perf_counter(), self.trials.setup.world.key.child("audit")
        is_claimed = self.settings.claim is not None or self.trials.plan.claim is not None
        both = is_claimed and self.settings.adversary == "auto" and self.trials.takes_another_path
        audit = self._test(key, LEVEL - both * _UNWATCHED_LEVEL, tell)
        if both and not audit.rejected:
            public = Auditor(self.settings, replace(self.trials, adversary="public"), _UNWATCHED_EFFORT)
            second = public._test(key.child("unwatched"), _UNWATCHED_LEVEL, lambda doing: tell(f"{doing}, unwatched"))
            audit = second if second.rejected else audit
        return replace(audit, seconds=time.perf_counter() - started)

    def _test(self, key: Key, level: float, tell: Callable[[str], None]) -> Audit:
        trials = self.trials
        tell("crafting canaries")
        best, runs = self._choose(trials.probes(self._most_in_a_run, key.child("canaries")), key.child("pilots"))
        coins, values = key.child("coins").generator().integers(2, size=(runs, len(best.seats))), []
        for run in range(runs):
            tell(f"auditing, run {run + 1} of {runs}")
            values.append(best.filter.scores(trials.play(best.seats, coins[run], key.child("run", run))))

        scores, (claimed, delta, curve) = Scores(coins, np.array(values)), self._claim()
        verdict = judge(best.pilot, scores, curve, delta, level)
        rates = [rate for rate in _FALSE_RATES if rate * (coins == 0).sum() >= 10]
        return Audit(
            epsilon_claimed=claimed,
            epsilon_lower=verdict.epsilon_lower,
            epsilon_gaussian=verdict.epsilon_gaussian,
            gaussian_is_bound=curve.is_gaussian and self._is_independent() and not best.seats.probe.paired,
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
            points=tuple(Point(rate, true_rate(scores, rate), curve.most_true(rate)) for rate in rates),
            seconds=0.0,
        )

    def _choose(self, probes: list[Probe], key: Key) -> tuple[_Piloted, int]:
        """The first probe, unless another is clearly better in its pilot, and the number of main runs."""
        first, *others = map(self._seats, probes)
        runs = math.ceil(self._wanted / len(first))
        if self.settings.trials is None:
            fitting = self.effort * _SECONDS / self.trials.seconds(first)
            runs = min(runs, math.ceil(max(fitting, _FEWEST_TRIALS / len(first))))
        share = float(np.clip(_PILOT_TRIALS / (runs * len(first)), *_PILOT_SHARES))

        def main_runs(seats: Seats) -> int:
            """As many trials as the first probe would get, or as fit in its time."""
            seconds = self.trials.seconds
            return math.ceil(runs * min(len(first) / len(seats), seconds(first) / seconds(seats)))

        def piloted(seats: Seats, size: int) -> _Piloted:
            pilot_runs = size * max(share * main_runs(seats), _FEWEST_TRIALS / len(seats))
            return self._pilot(seats, math.ceil(pilot_runs), key.child(seats.probe.name, size))

        best = piloted(first, 1)
        for seats in others:
            with suppress(TurnError):  # a user's app may fail on a probe, as Flower's clip does on an update of zero
                if main_runs(seats) * len(seats) >= 2 * _FEWEST_TRIALS and piloted(seats, 1).pilot.beats(best.pilot):
                    again = piloted(seats, 2)  # a small pilot can win by luck
                    best = again if again.pilot.beats(best.pilot) else best
        return best, main_runs(best.seats)

    def _pilot(self, seats: Seats, runs: int, key: Key) -> _Piloted:
        half, coins = divmod(key.child("coins").generator().permutation(runs * len(seats)).reshape(runs, -1) % 4, 2)
        played = [self.trials.play(seats, coins[run], key.child("run", run)) for run in range(runs)]
        values = np.array([readings.values for readings in played])
        # Each half is scored by the other's filter. Its own would flatter a small pilot.
        filters = [Filter.fit(values[(coins == 0) & (half == each)]) for each in (0, 1)]
        scores = np.where(half, *([each.scores(readings) for readings in played] for each in filters))
        return _Piloted(seats, Filter.fit(values[coins == 0]), Pilot.fit(Scores(coins, scores)))

    @property
    def _wanted(self) -> float:
        return max(_FEWEST_TRIALS, self.effort * (self.settings.trials or _TRIALS))

    @property
    def _most_in_a_run(self) -> int:
        return max(_FEWEST_TRIALS, (self.settings.trials or _TRIALS) // _RUNS)

    def _seats(self, probe: Probe) -> Seats:
        """Fewer than fit, where that buys more runs for little."""
        seats, seconds = self.trials.seats(probe).first(self._most_in_a_run), self.trials.seconds
        limit = max(5 * seconds(seats.first(1)), _SECONDS / _RUNS)
        return seats.first(bisect_right(range(1, len(seats) + 1), limit, key=lambda count: seconds(seats.first(count))))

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
