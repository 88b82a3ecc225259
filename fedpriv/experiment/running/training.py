"""Playing a run's rounds through the Flower apps."""

import copy
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedpriv.experiment.games.base import Outcome
from fedpriv.experiment.running.evaluation import Evaluation, evaluate
from fedpriv.experiment.running.state import State, Tally, versions
from fedpriv.experiment.staging import runtime
from fedpriv.experiment.staging.setup import Setup
from fedpriv.experiment.staging.world import World
from fedpriv.federation.coordinator import Coordinator
from fedpriv.federation.messages import Exchange
from fedpriv.federation.node import Node
from fedpriv.flower import Nodes
from fedpriv.models import measure_statistics
from fedpriv.privacy.accounting import finite
from fedpriv.privacy.workload import Ints
from fedpriv.results.summary import Federation, RoundLine, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained(Outcome):
    evaluation: Evaluation  # of the released model, on the test set


@dataclass(eq=False)
class Course:
    """The server's rounds and their figures, wherever the clients are."""

    world: World
    coordinator: Coordinator
    tally: Tally
    node: Node | None = None  # in a simulation, for the statistics of batch norm layers

    def __post_init__(self) -> None:
        self.model = copy.deepcopy(self.world.model).eval()  # the released one, as of the last evaluation
        self._started = time.perf_counter()
        self._latest: Evaluation | None = None

    @property
    def evaluation(self) -> Evaluation:
        """Once the rounds are over."""
        return self._latest or self._evaluate()

    def play(self, cohorts: Iterator[Ints], exchange: Exchange, on_round: Callable[[RoundLine], None]) -> None:
        """The rounds that the tally lacks. `cohorts` starts at round 1."""
        config, coordinator, tally = self.world.config, self.coordinator, self.tally
        plan, played = coordinator.terms.plan, len(tally.seconds)
        rounds = plan.work.rounds
        every = config.eval_every if config.eval_every is not None else math.ceil(rounds / 10)
        for _ in range(played):
            next(cohorts)
        for round in range(played + 1, rounds + 1):
            began = time.perf_counter()
            cohort = next(cohorts)
            diagnostics = coordinator.play(cohort, exchange)
            tally.seconds.append(time.perf_counter() - began)
            tally.total.add(diagnostics)
            train_loss = finite(diagnostics.loss / diagnostics.records) if diagnostics.records else None
            line = RoundLine(round, len(cohort), tally.seconds[-1], train_loss, checksum=_checksum(coordinator.weights))
            line = replace(line, bytes_up=diagnostics.bytes_up, bytes_down=diagnostics.bytes_down)
            if round == rounds or (every and round % every == 0):
                line = replace(line, **self._evaluate().figures, epsilon=finite(plan.epsilon(coordinator.ledger)))
            on_round(line)

    def summary(self, engine: str) -> Summary:
        world, terms, tally = self.world, self.coordinator.terms, self.tally
        work = terms.plan.work
        return Summary(
            **self.evaluation.figures,
            rounds=work.rounds,
            stopped_by_budget=work.rounds < world.config.rounds,
            round_seconds=statistics.median(tally.seconds) if tally.seconds else None,
            privacy=terms.plan.guarantee(self.coordinator.ledger),
            seconds=time.perf_counter() - self._started,
            bytes_up=tally.total.bytes_up,
            bytes_down=tally.total.bytes_down,
            federation=Federation(
                clients=work.clients,
                cohort=work.cohort,
                records=int(work.sizes.sum()),
                test_records=len(world.dataset.test),
                parameters=world.layout.size,
                secure_aggregation=terms.secure,
                engine=engine,
            ),
            events=dict(tally.total.events),
            notes=list(world.admitted.notes),
            data_notes=list(world.dataset.notes),
            versions=versions(),
        )

    def _evaluate(self) -> Evaluation:
        world = self.world
        world.layout.write(self.model, self.coordinator.released)
        if self.node is not None:
            measure_statistics(self.model, self.node.records.x, self.node.holdings.rows)
        self._latest = evaluate(self.model.to(world.device), world.dataset.test, world.dataset.space, world.loss)
        self.model.cpu()
        return self._latest


def train(setup: Setup, on_round: Callable[[RoundLine], None], state: State | None = None) -> tuple[Trained, Summary]:
    """The rounds that `state` lacks, by default all. The summary has no attacks yet."""
    state = state or State.of(setup)
    course = Course(setup.world, setup.coordinator, state.tally, setup.node)
    memories: dict[int, dict[str, Tensor]] = {}

    def program(nodes: Nodes) -> None:
        course.play(setup.briefing.cohorts(), nodes.exchange, on_round)
        memories.update(nodes.memories())

    runtime.carry(program, setup.world.config, setup.node, state.nodes)
    summary = replace(course.summary(setup.node.engine.description), notes=setup.notes, parties=setup.groups)
    outcome = Trained(course.model, summary.privacy, setup.node, setup.server, memories, evaluation=course.evaluation)
    return outcome, summary


def _checksum(weights: Tensor) -> int:
    """The sum of their bits. It notices an accident, and a hash would slow a fast round."""
    return int(weights.numpy(force=True).view(np.uint32).sum(dtype=np.uint32))
