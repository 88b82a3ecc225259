"""Playing a run's rounds through the Flower apps."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from fedpriv.experiment.evaluation import Evaluation, evaluate
from fedpriv.experiment.games.base import Outcome
from fedpriv.experiment.setup import Setup
from fedpriv.experiment.state import State, versions
from fedpriv.flower import Nodes, client_app, run_in_process, server_app
from fedpriv.models import measure_statistics
from fedpriv.privacy.accounting import finite
from fedpriv.results.summary import Federation, RoundLine, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained(Outcome):
    evaluation: Evaluation  # of the released model, on the test set


def train(setup: Setup, on_round: Callable[[RoundLine], None], state: State | None = None) -> tuple[Trained, Summary]:
    """The rounds that `state` lacks, by default all. The summary has no attacks yet."""
    started, state = time.perf_counter(), state or State.of(setup)
    world, coordinator, tally = setup.world, setup.coordinator, state.tally
    plan, model = coordinator.terms.plan, copy.deepcopy(world.model).eval()
    rounds = plan.work.rounds
    every = world.config.eval_every if world.config.eval_every is not None else math.ceil(rounds / 10)
    latest: Evaluation | None = None
    memories: dict[int, dict[str, Tensor]] = {}

    def evaluate_now() -> Evaluation:
        world.layout.write(model, coordinator.released)
        measure_statistics(model, setup.node.records.x, setup.node.holdings.rows)
        return evaluate(model, world.dataset.test, world.dataset.space, world.loss)

    def program(nodes: Nodes) -> None:
        nonlocal latest
        cohorts = setup.briefing.cohorts()
        for _ in range(state.rounds):
            next(cohorts)
        for round in range(state.rounds + 1, rounds + 1):
            began = time.perf_counter()
            cohort = next(cohorts)
            diagnostics = coordinator.play(cohort, nodes.exchange)
            tally.seconds.append(time.perf_counter() - began)
            tally.total.add(diagnostics)
            train_loss = finite(diagnostics.loss / diagnostics.records) if diagnostics.records else None
            line = RoundLine(round, len(cohort), tally.seconds[-1], train_loss, checksum=_checksum(coordinator.weights))
            line = replace(line, bytes_up=diagnostics.bytes_up, bytes_down=diagnostics.bytes_down)
            if round == rounds or (every and round % every == 0):
                latest = evaluate_now()
                line = replace(line, **latest.figures, epsilon=finite(plan.epsilon(coordinator.ledger)))
            on_round(line)
        memories.update(nodes.memories())

    run_in_process(server_app(program), client_app(setup.node), world.config.nodes, state.nodes.records)
    evaluation, guarantee = latest or evaluate_now(), plan.guarantee(coordinator.ledger)
    outcome = Trained(model, guarantee, setup.node, setup.server, memories, evaluation=evaluation)
    return outcome, Summary(
        **evaluation.figures,
        rounds=rounds,
        stopped_by_budget=rounds < world.config.rounds,
        round_seconds=statistics.median(tally.seconds) if tally.seconds else None,
        seconds=time.perf_counter() - started,
        bytes_up=tally.total.bytes_up,
        bytes_down=tally.total.bytes_down,
        privacy=outcome.guarantee,
        federation=Federation(
            clients=plan.work.clients,
            cohort=plan.work.cohort,
            records=int(plan.work.sizes.sum()),
            test_records=len(world.dataset.test),
            parameters=world.layout.size,
            secure_aggregation=coordinator.terms.secure,
            engine=setup.node.engine.description,
        ),
        events=dict(tally.total.events),
        notes=setup.notes,
        parties=setup.groups,
        data_notes=list(world.dataset.notes),
        versions=versions(),
    )


def _checksum(weights: Tensor) -> int:
    """The sum of their bits. It notices an accident, and a hash would slow a fast round."""
    return int(weights.numpy(force=True).view(np.uint32).sum(dtype=np.uint32))
