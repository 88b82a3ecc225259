"""Running a scenario, from the first check to the report."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment.keys.scenario import Scenario, read_scenario
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.crew import Crew
from fedpriv.experiment.running.job import Job
from fedpriv.experiment.running.workers import WorkerError
from fedpriv.experiment.staging.shelf import Shelf
from fedpriv.results import Result, Run
from fedpriv.results.files import WriteError, held
from fedpriv.results.folder import TABLE, Folder, check_unused, how_to_resume, is_begun, new_folder
from fedpriv.results.sheet import write_sheet

_WORTH_A_FORK = 4  # tiny runs, which are mostly their reports


def run(*, out: str | os.PathLike[str] | None = None, progress: Progress | None = None, **settings: Any) -> Result:
    """Run one federation or a scenario, and write it to the new folder `out`.

    The settings are the command line's keys. A choice is a typed object, a name, or a dict with its `name`:

        fedpriv.run(clients=1000, cohort=200, model="linear", privacy=fedpriv.Central(epsilon=2))
    """
    scenario = read_scenario(settings)
    return launch(scenario, new_folder(out, scenario.name), Shelf(), progress or Progress())


def launch(scenario: Scenario, path: Path, shelf: Shelf, progress: Progress) -> Result:
    result = planned(scenario, path)
    jobs = set_up_all(scenario, result.runs, shelf)
    with working_on(path):
        check_unused(path)  # should another run have come between
        if not scenario.is_single:
            Folder.create(path, scenario.describe())
        carry_out(scenario, result, jobs, progress)
    return result


def planned(scenario: Scenario, path: Path) -> Result:
    cells = [(arm, repeat) for arm in scenario.arms for repeat in range(scenario.repeats)]
    runs = (Run(path if scenario.is_single else path / arm / str(repeat), arm, repeat) for arm, repeat in cells)
    return Result(path, tuple(runs))


def set_up_all(scenario: Scenario, runs: Iterable[Run], shelf: Shelf) -> dict[Run, Job]:
    """All at once, so that a mistake in the last arm costs no training."""
    threads, jobs = _crew(scenario).threads, {}
    for run in runs:
        try:
            jobs[run] = Job.of(scenario.config(run.arm, run.repeat), shelf, threads)
        except UserError as error:
            if len(scenario.arms) == 1:
                raise
            raise UserError(f"{error} (In arm {run.arm}.)") from error
    return jobs


@contextmanager
def working_on(path: Path) -> Iterator[None]:
    """Holds the folder. Whatever stops the work from outside gets a note on how to go on."""
    try:
        with held(path):
            yield
    except (KeyboardInterrupt, WriteError, WorkerError) as error:
        if is_begun(path):
            error.__notes__ = [how_to_resume(path)]  # in place of that of a folder inside it
        raise


def carry_out(scenario: Scenario, result: Result, jobs: dict[Run, Job], progress: Progress) -> None:
    """Whatever is still missing of `result`. It empties `jobs` as it goes, to free their memory."""

    def holding(run: Run, to_the_end: bool = True) -> AbstractContextManager[None]:
        """An arm's folder can be resumed on its own, so it has a lock of its own."""
        return nullcontext() if scenario.is_single else held(run.folder, to_the_end)

    def complete(run: Run, progress: Progress) -> None:
        folder = Folder(run.folder)
        with holding(run):
            if not folder.has_summary:
                progress.start(scenario.label(run.arm, run.repeat), jobs[run].setup.briefing.rounds)
                jobs.pop(run).play(folder, progress)
            folder.drop_checkpoint()
            if not (own := Result(run.folder, (run,))).report.exists():
                write_report(own)

    for run in jobs:  # all first, so that an arm that has not begun cannot change unnoticed either
        with holding(run, to_the_end=False):
            jobs[run].begin(Folder(run.folder), scenario.about_arm(run.arm))
    for note in dict.fromkeys(note for job in jobs.values() for note in job.notes):
        progress.note(note)
    crew = _crew(scenario).fitting(job.origin.threads for job in jobs.values())
    if scenario.workers is None and len(jobs) < _WORTH_A_FORK and all(job.is_tiny for job in jobs.values()):
        crew = Crew(1, crew.threads)
    crew.do([partial(complete, run) for run in result.runs], progress)
    if not scenario.is_single:
        progress.stage("writing the report")
        write_sheet(result.folder / TABLE, result.table)
        write_report(result)


def write_report(result: Result) -> None:
    from fedpriv import report  # so that round 1 does not wait for it

    report.write_report(result)


def _crew(scenario: Scenario) -> Crew:
    return Crew.of(len(scenario.arms) * scenario.repeats, scenario.workers, [*scenario.arms.values()])
