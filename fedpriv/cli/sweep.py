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
from fedpriv.results import Result, load
from fedpriv.results.files import write_text
from fedpriv.results.folder import JOBS, check_unused, is_begun

_QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
_ENDING = ".ended.json"

_Failure = tuple[str, bool]  # its message, and whether it is the user's mistake


@dataclass(frozen=True)
class _Ending:
    job: int
    folder: str
    failures: list[_Failure]


_ENDINGS = TypeAdapter(_Ending)


def sweep(arguments: Sequence[str], run: Callable[[dict[str, Any]], Result]) -> list[Result]:
    """Job N writes to the folder N under `out`. Keys that start with `hydra` go to Hydra."""
    out = parse([each for each in arguments if each.startswith("out=")]).get("out")
    folder = (fresh_folder(Path("runs"), "sweep") if out is None else Path(out).expanduser()).absolute()
    check_unused(folder)
    overrides = [parse_one(each) for each in arguments if not each.startswith("out=")]
    ours = [each for each in overrides if not each.is_hydra_override()]
    combinations = BasicSweeper.split_arguments(ours, max_batch_size=None)[0]
    for combination in combinations:
        read_scenario(parse(combination))  # a mistake in the last job should cost no training

    def job(_: object) -> None:
        """It may run in another process or on another machine, so it reports by a file."""
        context, failures = HydraConfig.get(), _Failures()
        with failures.kept(context.job.num):
            run(parse([each.lstrip("+") for each in context.overrides.task]) | {"out": context.runtime.output_dir})
        ending = _Ending(context.job.num, context.runtime.output_dir, failures.found)
        write_text(folder / f"{context.job.num}{_ENDING}", _ENDINGS.dump_json(ending).decode())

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
            endings = _take_endings(folder)
        _Failures([failure for ending in endings for failure in ending.failures]).check()
    return [load(ending.folder) for ending in endings]


def _take_endings(folder: Path) -> list[_Ending]:
    endings = []
    for file in folder.glob(f"*{_ENDING}"):
        endings.append(_ENDINGS.validate_json(file.read_bytes()))
        file.unlink()
    return sorted(endings, key=lambda ending: ending.job)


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

    found: list[_Failure] = field(default_factory=list)

    @contextmanager
    def kept(self, job: int) -> Iterator[None]:
        try:
            yield
        except (UserError, RunError) as error:
            self.found.append((f"Job {job}: {error}", isinstance(error, UserError)))

    def check(self) -> None:
        if self.found:
            raise (UserError if self.found[0][1] else RunError)("\n".join(message for message, _ in self.found))
