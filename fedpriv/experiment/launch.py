"""Running a scenario, from the first check to the report."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import torch

from fedpriv.errors import UserError
from fedpriv.experiment.audit.procedure import Auditor
from fedpriv.experiment.breakdown import break_down
from fedpriv.experiment.games.base import Finding
from fedpriv.experiment.games.theft import sightings
from fedpriv.experiment.journal import Journal
from fedpriv.experiment.origin import Origin
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.resolve import describe
from fedpriv.experiment.scenario import Scenario, read_scenario
from fedpriv.experiment.setup import Setup, World, set_up
from fedpriv.experiment.shelf import Shelf
from fedpriv.experiment.state import State
from fedpriv.experiment.training import train
from fedpriv.report import write_report
from fedpriv.results import Result, Run
from fedpriv.results.files import WriteError, held, write_text
from fedpriv.results.folder import CONFIG, ORIGIN, TABLE, UPDATES, Folder, check_unused, how_to_resume, is_begun
from fedpriv.results.recording import write_recording
from fedpriv.results.summary import Summary


@dataclass(frozen=True, eq=False)
class Job:
    setup: Setup
    origin: Origin


def run(*, out: str | os.PathLike[str] | None = None, progress: Progress | None = None, **settings: Any) -> Result:
    """Run one federation or a scenario, and write it to the new folder `out`.

    The settings are the command line's keys. A choice is a typed object, a name, or a dict with its `name`:

        fedpriv.run(clients=1000, cohort=200, model="linear", privacy=fedpriv.Central(epsilon=2))
    """
    scenario = read_scenario(settings)
    path = fresh_folder(Path("runs"), scenario.name) if out is None else Path(out).expanduser()
    check_unused(path)
    result = planned(scenario, path)
    jobs = set_up_all(scenario, result.runs)
    with working_on(path):
        check_unused(path)  # should another run have come between
        if not scenario.is_single:
            Folder.create(path, scenario.describe())
        carry_out(scenario, result, jobs, progress or Progress())
    return result


def fresh_folder(parent: Path, name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name}"
    candidates = (parent / (f"{stem}-{number}" if number else stem) for number in count())
    return next(path for path in candidates if not path.exists())


def planned(scenario: Scenario, path: Path) -> Result:
    cells = [(arm, repeat) for arm in scenario.arms for repeat in range(scenario.repeats)]
    runs = (Run(path if scenario.is_single else path / arm / str(repeat), arm, repeat) for arm, repeat in cells)
    return Result(path, tuple(runs))


def set_up_all(scenario: Scenario, runs: Iterable[Run]) -> dict[Run, Job]:
    """All at once, so that a mistake in the last arm costs no training."""
    shelf, jobs = Shelf(), {}
    for run in runs:
        config = scenario.config(run.arm, run.repeat)
        try:
            setup = set_up(world := World(config, shelf.load(config)))
            if config.audit is not None:
                Auditor.of(setup, config.audit)
        except UserError as error:
            if len(scenario.arms) == 1:
                raise
            raise UserError(f"{error} (In arm {run.arm}.)") from error
        jobs[run] = Job(setup, Origin.of(world, shelf.digests(world.dataset)))
    return jobs


@contextmanager
def working_on(path: Path) -> Iterator[None]:
    """Holds the folder. Whatever stops the work from outside gets a note on how to go on."""
    try:
        with held(path):
            yield
    except (KeyboardInterrupt, WriteError) as error:
        if is_begun(path):
            error.__notes__ = [how_to_resume(path)]  # in place of that of a folder inside it
        raise


def carry_out(scenario: Scenario, result: Result, jobs: dict[Run, Job], progress: Progress) -> None:
    """Whatever is still missing of `result`. It empties `jobs` as it goes, to free their memory."""
    for run, job in jobs.items():  # all first, so that an arm that has not begun cannot change unnoticed either
        with _holding(run, result, to_the_end=False):
            _begin(Folder(run.folder), job, scenario.about_arm(run.arm))
    told: set[str] = set()
    for run in result.runs:
        with _holding(run, result):
            if not Folder(run.folder).has_summary:
                job = jobs.pop(run)
                label = run.arm if scenario.repeats == 1 else f"{run.arm} {run.repeat}"
                progress.start(label, job.setup.briefing.rounds)
                for note in _notes(job.setup):
                    if note not in told:
                        told.add(note)
                        progress.note(note)
                with _threads(job.origin.threads):
                    _run_one(job, Folder(run.folder), progress)
            Folder(run.folder).drop_checkpoint()
            if not (own := Result(run.folder, (run,))).report.exists():
                write_report(own)
    if not scenario.is_single:
        write_text(result.folder / TABLE, result.table.to_csv(index=False, lineterminator="\n"))
        progress.stage("writing the report")
        write_report(result)


def _holding(run: Run, result: Result, to_the_end: bool = True) -> AbstractContextManager[None]:
    """An arm's folder can be resumed on its own, so it has a lock of its own."""
    return nullcontext() if run.folder == result.folder else held(run.folder, to_the_end)


def _begin(folder: Folder, job: Job, about: dict[str, str]) -> None:
    if not (folder.path / CONFIG).exists():
        Folder.create(folder.path, ({"about": about} if about else {}) | describe(job.setup.world.config))
    if not folder.is_started:
        folder.make_checkpoint_folder()
        job.origin.write(folder.path / ORIGIN)


def _notes(setup: Setup) -> list[str]:
    return [*setup.world.dataset.notes, *setup.notes, f"Engine: {setup.node.engine.description}"]


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _run_one(job: Job, folder: Folder, progress: Progress) -> None:
    setup, state = job.setup, State.of(job.setup)
    journal = Journal(folder, state, progress)
    journal.restore()
    outcome, summary = train(setup, journal.add, state)
    folder.write_model(outcome.model)
    folder.write_digest(job.origin.train)
    if setup.recorder.seen:
        write_recording(folder.path / UPDATES, sightings(setup.recorder, setup.node))
    progress.stage("scoring each client")
    folder.write_breakdown(break_down(setup, outcome))
    progress.stage("attacking")
    findings = {name: finding for game in setup.games for name, finding in game.score(outcome).items()}
    if (settings := setup.world.config.audit) is not None:
        summary = replace(summary, audit=Auditor.of(setup, settings).run(progress.stage))
    finish(folder, replace(summary, seconds=journal.seconds), findings)


def finish(folder: Folder, summary: Summary, findings: Mapping[str, Finding]) -> None:
    for name, finding in findings.items():
        folder.write_attack(name, finding.arrays)
    folder.finish(replace(summary, attacks={name: finding.metrics for name, finding in findings.items()}))
