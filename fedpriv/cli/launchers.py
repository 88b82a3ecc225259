"""A sweep under Hydra's own launchers and sweepers, such as joblib's and submitit's."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override, Quote, QuotedString
from pydantic import TypeAdapter

from fedpriv.cli.bar import progress_bar, show
from fedpriv.cli.endings import Failure, attempt, results_of
from fedpriv.cli.overrides import parse
from fedpriv.experiment.launch import run
from fedpriv.results import Result, load
from fedpriv.results.files import write_text

_QUIET = ["hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none"]
_ENDED = ".ended.json"
_ENDING: TypeAdapter[str | Failure] = TypeAdapter(str | Failure)  # the folder of a job that finished


def launch_through_hydra(folder: Path, overrides: Sequence[Override]) -> list[Result]:
    def job(_: object) -> None:
        """It may run in another process or on another machine, so it reports by a file."""
        context = HydraConfig.get()
        ending = attempt(context.job.num, partial(_run, context.overrides.task, context.runtime.output_dir))
        write_text(folder / f"{context.job.num}{_ENDED}", _ENDING.dump_json(ending).decode())

    argv = [
        *("fedpriv", "--multirun", *_QUIET),
        f"hydra.sweep.dir={QuotedString(str(folder), Quote.single).with_quotes()}",
        *(str(each.input_line) for each in overrides if each.is_hydra_override()),
        *(f"++{str(each.input_line).lstrip('+')}" for each in overrides if not each.is_hydra_override()),
    ]
    original, sys.argv = sys.argv, argv
    try:
        hydra.main(config_path=None, version_base="1.3")(job)()
    finally:
        sys.argv, endings = original, []
        for file in sorted(folder.glob(f"*{_ENDED}"), key=lambda file: int(file.name.removesuffix(_ENDED))):
            endings.append(_ENDING.validate_json(file.read_bytes()))
            file.unlink()
    return [load(each) for each in results_of(endings)]


def _run(arguments: Sequence[str], out: str) -> str:
    with progress_bar() as progress:
        result = run(progress=progress, out=out, **parse([each.lstrip("+") for each in arguments]))
    show(result)
    return out
