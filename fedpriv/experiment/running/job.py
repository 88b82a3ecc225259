"""One run, from its set-up to its summary."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fedpriv.experiment.games.base import Finding
from fedpriv.experiment.games.theft import sightings
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.resolve import describe
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.breakdown import break_down
from fedpriv.experiment.running.journal import Journal
from fedpriv.experiment.running.origin import Origin
from fedpriv.experiment.running.state import State
from fedpriv.experiment.running.training import train
from fedpriv.experiment.running.workers import threads
from fedpriv.experiment.staging.setup import Setup, set_up
from fedpriv.experiment.staging.shelf import Shelf
from fedpriv.experiment.staging.world import World
from fedpriv.results.folder import CONFIG, ORIGIN, UPDATES, Folder
from fedpriv.results.recording import write_recording
from fedpriv.results.summary import Summary

if TYPE_CHECKING:
    from fedpriv.experiment.audit.procedure import Auditor


@dataclass(frozen=True, eq=False)
class Job:
    setup: Setup
    auditor: "Auditor | None"
    origin: Origin

    @staticmethod
    def of(config: Config, shelf: Shelf, threads: int) -> "Job":
        """Refuses whatever can be refused before round 1."""
        world = World(config, shelf.load(config))
        setup, auditor = set_up(world), None
        if config.audit is not None:
            from fedpriv.experiment.audit.procedure import Auditor  # slow to import

            auditor = Auditor.of(setup, config.audit)
        return Job(setup, auditor, Origin.of(world, shelf.digests(world.dataset), threads))

    @property
    def notes(self) -> list[str]:
        setup = self.setup
        return [*setup.world.dataset.notes, *setup.notes, f"Engine: {setup.node.engine.description}"]

    @property
    def is_tiny(self) -> bool:
        """Whether it takes about as long as a worker takes to start, a fifth of a second."""
        setup, work = self.setup, self.setup.node.plan.work
        if self.auditor or setup.world.config.secure or any(member.is_active for member in setup.running):
            return False
        records = work.rounds * work.cohort * float((work.batches * work.steps).mean())
        return work.rounds <= 20 and records * work.dimension < 1e8

    def begin(self, folder: Folder, about: dict[str, str]) -> None:
        """Binds the folder to this run, unless it is bound already."""
        if not (folder.path / CONFIG).exists():
            Folder.create(folder.path, ({"about": about} if about else {}) | describe(self.setup.world.config))
        if not folder.is_started:
            folder.make_checkpoint_folder()
            self.origin.write(folder.path / ORIGIN)

    def play(self, folder: Folder, progress: Progress) -> None:
        with threads(self.origin.threads):
            setup, state = self.setup, State.of(self.setup)
            journal = Journal(folder, state, progress)
            journal.restore()
            outcome, summary = train(setup, journal.add, state)
            folder.write_model(outcome.model)
            folder.write_digest(self.origin.train)
            if setup.recorder.seen:
                write_recording(folder.path / UPDATES, sightings(setup.recorder, setup.node))
            progress.stage("scoring each client")
            folder.write_breakdown(break_down(setup, outcome))
            progress.stage("attacking")
            findings = {name: finding for game in setup.games for name, finding in game.score(outcome).items()}
            audit = None if self.auditor is None else self.auditor.run(progress.stage)
            finish(folder, replace(summary, audit=audit, seconds=journal.seconds), findings)


def finish(folder: Folder, summary: Summary, findings: Mapping[str, Finding]) -> None:
    for name, finding in findings.items():
        folder.write_attack(name, finding.arrays)
    folder.finish(replace(summary, attacks={name: finding.metrics for name, finding in findings.items()}))
