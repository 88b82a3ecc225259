"""The server of a deployed federation, from meeting its clients to the report."""

from dataclasses import replace
from pathlib import Path

from fedpriv.errors import RunError
from fedpriv.experiment.deployed.agreement import Agreement
from fedpriv.experiment.keys.resolve import describe
from fedpriv.experiment.running.state import Tally
from fedpriv.experiment.running.training import Course
from fedpriv.experiment.staging.setup import coordinator_for
from fedpriv.flower import Nodes
from fedpriv.flower.refusal import LOG
from fedpriv.flower.superlink import Sites
from fedpriv.report import write_report
from fedpriv.results import Result, Run
from fedpriv.results.folder import Folder, check_unused
from fedpriv.results.summary import RoundLine

_REHEARSAL = "The SuperNodes were simulated: they took their settings from the server, and kept no ledger."


def lead(agreement: Agreement, nodes: Nodes, out: Path, timeout: float) -> None:
    world, terms = agreement.world, agreement.terms
    config, plan, tally = world.config, terms.plan, Tally()
    check_unused(out)
    coordinator = coordinator_for(world, terms)
    sites = Sites(nodes.grid, terms, timeout)
    sites.meet(agreement.fingerprints)
    folder = Folder.create(out, describe(replace(config, seed=None)))

    def on_round(line: RoundLine) -> None:
        folder.add_round(line)
        figures = {name: getattr(line, name) for name in ("accuracy", "r2", "epsilon")}
        shown = "".join(f", {name} {value:.3g}" for name, value in figures.items() if value is not None)
        LOG.info("Round %s of %s: %s clients%s", line.round, plan.work.rounds, line.clients, shown)
        if tally.total.events["dropped_sums"]:  # nobody comes back, so later rounds would only spend the budget
            raise RunError(
                f"Round {line.round}: too few clients are left for the secure sum. {' '.join(sites.lost.values())} "
                "To go on without some, raise tolerance.dropouts."
            )

    course = Course(world, coordinator, tally)
    key = world.key if plan.sampler.is_secret else world.shared_key
    course.play(plan.sampler.cohorts(key.child("cohorts")), sites.exchange, on_round)
    summary = course.summary("each client on a SuperNode of its own")
    folder.write_model(course.model)
    folder.finish(replace(summary, notes=[*summary.notes, *sites.lost.values(), *[_REHEARSAL] * sites.are_simulated]))
    write_report(result := Result(out, (Run(out, "run", 0),)))
    LOG.info("The report is %s", result.report.absolute())
