"""`fedpriv run -m`: Hydra's sweeper and launcher, with a job for each combination."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, Quote, QuotedString
from pydantic import TypeAdapter, ValidationError

from fedpriv.cli.overrides import parse, parse_one
from fedpriv.errors import RunError, UserError
from fedpriv.experiment import launch
from fedpriv.experiment.launch import fresh_folder, working_on
from fedpriv.experiment.origin import MAY_CHANGE
from fedpriv.experiment.resumption import resume
from fedpriv.experiment.scenario import read_scenario
from fedpriv.results import Result
from fedpriv.results.files import write_text
from fedpriv.results.folder import JOBS, check_unused, is_begun

_QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]


def sweep(arguments: Sequence[str], run: Callable[[dict[str, Any]], None]) -> None:
    """Job N writes to the folder N under `out`. Keys that start with `hydra` go to Hydra."""
    out = parse([each for each in arguments if each.startswith("out=")]).get("out")
    folder = (fresh_folder(Path("runs"), "sweep") if out is None else Path(out).expanduser()).absolute()
    check_unused(folder)
    overrides = [parse_one(each) for each in arguments if not each.startswith("out=")]
    ours = [each for each in overrides if not each.is_hydra_override()]
    combinations = BasicSweeper.split_arguments(ours, max_batch_size=None)[0]
    for combination in combinations:
        read_scenario(parse(combination))  # a mistake in the last job should cost no training

    failures = _Failures()

    def job(_: object) -> None:
        context = HydraConfig.get()
        with failures.kept(context.job.num):
            run(parse([each.lstrip("+") for each in context.overrides.task]) | {"out": context.runtime.output_dir})

    argv = [
        *("fedpriv", "--multirun", *_QUIET),
        f"hydra.sweep.dir={QuotedString(str(folder), Quote.single).with_quotes()}",
        *(str(each.input_line) for each in overrides if each.is_hydra_override()),
        *(f"++{str(each.input_line).lstrip('+')}" for each in ours),
    ]
    with working_on(folder):
        check_unused(folder)  # should another run have come between
        if all(map(_keeps_the_order, overrides)):
            write_text(folder / JOBS, json.dumps(combinations, indent=2) + "\n")
        original, sys.argv = sys.argv, argv
        try:
            hydra.main(config_path=None, version_base="1.3")(job)()
        finally:
            sys.argv = original
        failures.check()


def resume_sweep(
    out: str, settings: dict[str, Any], show: Callable[[Callable[..., Result], dict[str, Any]], None]
) -> None:
    """One job after another: those that have begun go on, and the others run."""
    folder, failures = Path(out).expanduser(), _Failures()
    if fixed := settings.keys() - set(MAY_CHANGE):
        raise UserError(f"{min(fixed)}: a sweep cannot change. Give only {', '.join(MAY_CHANGE)}.")
    try:
        jobs = TypeAdapter(list[list[str]]).validate_json((folder / JOBS).read_bytes())
    except (OSError, ValidationError) as error:
        raise UserError(f"{folder / JOBS} is damaged. Restore it, or resume each job's folder.") from error
    with working_on(folder):
        for number, combination in enumerate(jobs):
            with failures.kept(number):
                if is_begun(path := folder / str(number)):
                    show(partial(resume, path), settings)
                else:
                    show(launch.run, parse(combination) | settings | {"out": path})
        failures.check()


def _keeps_the_order(override: Override) -> bool:
    """Whether job N is still the Nth combination, in the folder N. Otherwise only single jobs can be resumed."""
    moves = override.key_or_group.startswith(("hydra.sweep.", "hydra.sweeper.params", "hydra/sweeper"))
    return not (moves or getattr(override.value(), "shuffle", False))


@dataclass
class _Failures:
    """One job's failure stops no other. It is raised at the end, since Hydra would print a traceback."""

    _found: list[tuple[str, type[Exception]]] = field(default_factory=list)

    @contextmanager
    def kept(self, job: int) -> Iterator[None]:
        try:
            yield
        except (UserError, RunError) as error:
            self._found.append((f"Job {job}: {error}", type(error)))

    def check(self) -> None:
        if self._found:
            raise self._found[0][1]("\n".join(message for message, _ in self._found))
