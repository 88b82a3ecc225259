"""`fedpriv run -m`: a job for each combination that Hydra's sweeper finds. Job N writes to the folder N."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override
from pydantic import TypeAdapter, ValidationError

from fedpriv.cli.bar import progress_bar, show
from fedpriv.cli.endings import Failure, attempt, results_of
from fedpriv.cli.launchers import launch_through_hydra
from fedpriv.cli.overrides import parse, parse_one
from fedpriv.errors import UserError
from fedpriv.experiment.keys.scenario import Scenario, read_scenario
from fedpriv.experiment.launch import launch, working_on
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.resumption import go_on, written_scenario
from fedpriv.experiment.running.crew import Crew
from fedpriv.experiment.running.origin import MAY_CHANGE
from fedpriv.experiment.running.workers import threads
from fedpriv.experiment.staging.shelf import Shelf
from fedpriv.results import Result, load
from fedpriv.results.files import write_text
from fedpriv.results.folder import JOBS, Folder, check_unused, is_begun, new_folder

_Job = Scenario | Result | Failure  # still to run, finished, or beyond help


def sweep(arguments: Sequence[str]) -> list[Result]:
    """Keys that start with `hydra` go to Hydra, whose launcher then runs the jobs."""
    out = parse([each for each in arguments if each.startswith("out=")]).get("out")
    folder = new_folder(out, "sweep").absolute()
    overrides = [parse_one(each) for each in arguments if not each.startswith("out=")]
    ours = [each for each in overrides if not each.is_hydra_override()]
    combinations = BasicSweeper.split_arguments(ours, max_batch_size=None)[0]
    scenarios = [read_scenario(parse(each)) for each in combinations]  # a mistake in the last should cost no training
    with working_on(folder):
        check_unused(folder)  # should another run have come between
        if all(map(_keeps_the_order, overrides)):
            write_text(folder / JOBS, json.dumps(combinations, indent=2) + "\n")
        return _run_jobs(folder, scenarios) if ours == overrides else launch_through_hydra(folder, overrides)


def resume_sweep(folder: Path, settings: dict[str, Any]) -> list[Result]:
    """The jobs that have begun go on, and the others run."""
    if fixed := settings.keys() - set(free := (*MAY_CHANGE, "workers")):
        raise UserError(f"{min(fixed)}: a sweep cannot change. Give only {', '.join(free)}.")
    try:
        combinations = TypeAdapter(list[list[str]]).validate_json((folder / JOBS).read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"{folder / JOBS} is damaged. Restore it, or resume each job's folder.") from error

    def read(path: Path, combination: list[str]) -> Scenario | Result:
        if Folder(path).is_finished:
            return load(path)
        first = parse(combination)
        if is_begun(path):
            return written_scenario(path, {"workers": first.get("workers")} | settings)
        return read_scenario(first | settings)

    with working_on(folder):
        jobs = [attempt(n, partial(read, folder / str(n), each)) for n, each in enumerate(combinations)]
        return _run_jobs(folder, jobs)


def _run_jobs(folder: Path, jobs: Sequence[_Job]) -> list[Result]:
    scenarios = [job for job in jobs if isinstance(job, Scenario)]
    configs = [config for scenario in scenarios for config in scenario.arms.values()]
    crew = Crew.of(len(jobs), min((each.workers for each in scenarios if each.workers), default=None), configs)
    endings: list[Result | Failure] = []

    def run_job(number: int, progress: Progress) -> Result | Failure:
        if not isinstance(job := jobs[number], Scenario):
            return job
        start: Callable[..., Result] = go_on if is_begun(path := folder / str(number)) else launch
        with threads(crew.threads):
            return attempt(number, partial(start, replace(job, name=f"job {number}"), path, shelf.copy(), progress))

    def done(ending: Result | Failure) -> None:
        endings.append(ending)
        if isinstance(ending, Result):
            with bar.paused():
                show(ending)

    with progress_bar() as bar:
        shelf = Shelf.shared_by(configs)
        crew.do([partial(run_job, number) for number in range(len(jobs))], bar, done)
    return results_of(endings)


def _keeps_the_order(override: Override) -> bool:
    """Whether job N is still the Nth combination, in the folder N. Otherwise only single jobs can be resumed."""
    moves = override.key_or_group.startswith(("hydra.sweep.", "hydra.sweeper.params", "hydra/sweeper"))
    return not (moves or getattr(override.value(), "shuffle", False))
