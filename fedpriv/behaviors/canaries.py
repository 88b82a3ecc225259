"""The auditor's party in one run: it sends its own weights, and reads the canaries off its view."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedpriv.attacks.canaries import Probe
from fedpriv.attacks.canary_filter import Readings
from fedpriv.federation.behavior import Dispatch
from fedpriv.federation.messages import Assignment
from fedpriv.federation.views import SeenUpdate
from fedpriv.privacy.workload import Floats, Ints


@dataclass(frozen=True)
class Sight:
    """What an adversary receives."""

    is_server: bool  # otherwise it gets each noisy mean that the server's optimizer gets
    apart: bool  # each client's own message; then time counts in that client's turns, and not in rounds
    knows_cohorts: bool
    times: int


@dataclass(eq=False)
class Listener:
    """It knows where each canary would be, and never its coin."""

    probe: Probe
    clients: Ints  # of each canary
    kinds: Ints
    sight: Sight
    period: float  # rounds between one client's turns
    time: int = 0  # the rounds that are over, by its own count, since the server's count is on trial
    _wave: Ints = field(init=False)
    _heard: list[tuple[Ints, float]] = field(default_factory=list)  # this round's canaries, and their messages' noise
    _witness: Floats | None = None  # this round's reading of a client with no canary, over its noise

    @cached_property
    def readings(self) -> Readings:
        return Readings(*np.zeros((2, len(self.clients), self.sight.times)))

    @cached_property
    def _turns(self) -> Ints:
        return np.zeros_like(self.clients)

    @cached_property
    def _muted(self) -> Tensor:
        return self.probe.muted()

    @property
    def _is_muted(self) -> bool:
        return self.probe.blinks and self.time // (self.period if self.sight.apart else 1) % 2 == 1

    def dispatch(self, round: int, cohort: Ints, weights: Tensor) -> Dispatch:
        self._wave = cohort
        crafted = (Assignment(self._muted, cohort),) if self._is_muted else ()
        watched = self.clients.tolist() if self.sight.is_server else []
        if self.probe.paired and self._witness is None:
            watched += np.setdiff1d(cohort, self.clients)[:1].tolist()
        return Dispatch(crafted, watch=tuple(watched))

    def observe(self, seen: SeenUpdate) -> None:
        if not self.sight.apart:
            self._read_sum(seen.update)
            return
        (own,) = (self.clients == seen.clients[0]).nonzero()
        values, noise = self._read(seen.update), seen.recipe.noise or 1.0
        if not len(own):
            self._witness = values / noise
            return
        self._heard.append((own, noise))
        self.readings.values[own, self._turns[own]] = values[self.kinds[own]]
        self.readings.expected[own, self._turns[own]] = not self._is_muted
        self._turns[own] += 1

    def released(self, update: Tensor) -> None:
        if not self.sight.is_server:
            self._read_sum(update)

    def end_round(self) -> None:
        if self._witness is not None:
            for own, noise in self._heard:
                self.readings.values[own, self._turns[own] - 1] -= noise * self._witness[self.kinds[own]]
        self.time, self._heard, self._witness = self.time + 1, [], None

    def _read(self, update: Tensor) -> Floats:
        return self.probe.read(update).numpy()

    def _read_sum(self, update: Tensor) -> None:
        """A sum without a canary is read too, since its noise may recur in one with it."""
        time, readings = self.time, self.readings
        inside = np.isin(self.clients, self._wave) | (not self.sight.knows_cohorts)
        open_ = inside | (readings.expected[:, time] == 0)
        readings.values[open_, time] = self._read(update)[self.kinds[open_]]
        readings.expected[inside, time] = not self._is_muted


class Scout(Listener):
    """For a run in which nobody holds a record, so that all it hears is noise."""

    @cached_property
    def energy(self) -> Tensor:
        """The sum of its squares, on each coordinate."""
        return torch.zeros_like(self.probe.weights, dtype=torch.float64)

    def _read(self, update: Tensor) -> Floats:
        self.energy.add_(update.double().square())
        return super()._read(update)
