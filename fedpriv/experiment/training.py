"""Playing a run's rounds through the Flower apps."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import version

from torch import Tensor

from fedpriv.experiment.evaluation import Evaluation, evaluate
from fedpriv.experiment.games.base import Outcome
from fedpriv.experiment.setup import Setup
from fedpriv.federation.messages import Diagnostics
from fedpriv.flower import Nodes, client_app, run_in_process, server_app
from fedpriv.models import measure_statistics
from fedpriv.privacy.accounting import finite
from fedpriv.results.summary import Federation, RoundLine, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Trained(Outcome):
    evaluation: Evaluation  # of the released model, on the test set


@dataclass
class _Log:
    seconds: list[float] = field(default_factory=list)
    total: Diagnostics = field(default_factory=Diagnostics)
    memories: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    evaluation: Evaluation | None = None  # the latest


def train(setup: Setup, on_round: Callable[[RoundLine], None]) -> tuple[Trained, Summary]:
    """The summary has no attacks yet."""
    started = time.perf_counter()
    world, coordinator = setup.world, setup.coordinator
    plan, model, log = coordinator.terms.plan, copy.deepcopy(world.model).eval(), _Log()
    rounds = plan.work.rounds
    every = world.config.eval_every if world.config.eval_every is not None else math.ceil(rounds / 10)

    def evaluate_now() -> Evaluation:
        world.layout.write(model, coordinator.released)
        measure_statistics(model, setup.node.records.x, setup.node.holdings.rows)
        return evaluate(model, world.dataset.test, world.dataset.space, world.loss)

    def program(nodes: Nodes) -> None:
        cohorts = setup.briefing.cohorts()
        for round in range(1, rounds + 1):
            began = time.perf_counter()
            cohort = next(cohorts)
            diagnostics = coordinator.play(cohort, nodes.exchange)
            log.seconds.append(time.perf_counter() - began)
            log.total.add(diagnostics)
            train_loss = finite(diagnostics.loss / diagnostics.records) if diagnostics.records else None
            line = RoundLine(round, len(cohort), log.seconds[-1], train_loss)
            line = replace(line, bytes_up=diagnostics.bytes_up, bytes_down=diagnostics.bytes_down)
            if round == rounds or (every and round % every == 0):
                log.evaluation = evaluate_now()
                line = replace(line, **log.evaluation.figures, epsilon=finite(plan.epsilon(coordinator.ledger)))
            on_round(line)
        log.memories = nodes.memories()

    run_in_process(server_app(program), client_app(setup.node), world.config.nodes)
    evaluation, guarantee = log.evaluation or evaluate_now(), plan.guarantee(coordinator.ledger)
    outcome = Trained(model, guarantee, setup.node, setup.server, log.memories, evaluation=evaluation)
    return outcome, Summary(
        **evaluation.figures,
        rounds=rounds,
        stopped_by_budget=rounds < world.config.rounds,
        round_seconds=statistics.median(log.seconds) if log.seconds else None,
        seconds=time.perf_counter() - started,
        bytes_up=log.total.bytes_up,
        bytes_down=log.total.bytes_down,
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
        events=dict(log.total.events),
        notes=list(world.admitted.notes),
        versions={name: version(name) for name in ("fedpriv", "flwr", "torch", "numpy", "dp-accounting")},
    )
