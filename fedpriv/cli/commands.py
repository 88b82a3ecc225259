"""The commands that need torch. Each imports what it alone needs."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fedpriv.cli.bar import progress_bar, show
from fedpriv.cli.overrides import parse
from fedpriv.cli.sweep import resume_sweep, sweep
from fedpriv.errors import UserError
from fedpriv.experiment.audit.command import audit
from fedpriv.experiment.launch import run
from fedpriv.experiment.resumption import resume
from fedpriv.results import Result
from fedpriv.results.folder import JOBS

_REJECTED = 3  # a claim by the audit, or an expectation by the run
_OF_COMPARE = ("out", "show_records")


def dispatch(options: Namespace, arguments: Sequence[str]) -> int:
    """Gives the exit status."""
    if options.command == "budget":
        _budget(arguments)
        return 0
    if options.command == "compare":
        _compare(arguments)
        return 0
    if options.command == "attack":
        from fedpriv.experiment.replay import attack

        return _REJECTED * bool(_shown(partial(attack, options.folder), parse(arguments)).unmet)
    results = _resume(options.folder, parse(arguments)) if options.command == "resume" else _run(options, arguments)
    audits = (each.summary.audit for result in results for each in result.runs)
    is_rejected = any(found is not None and found.rejected for found in audits)
    return _REJECTED * (is_rejected or any(result.unmet for result in results))


def _run(options: Namespace, arguments: Sequence[str]) -> list[Result]:
    is_audit = options.command == "audit"
    if options.multirun:
        return sweep([*["audit=canaries"] * is_audit, *arguments])
    return [_shown(audit if is_audit else run, parse(arguments))]


def _resume(folder: str, settings: dict[str, Any]) -> list[Result]:
    if ((path := Path(folder).expanduser()) / JOBS).exists():
        return resume_sweep(path, settings)
    return [_shown(partial(resume, path), settings)]


def _budget(arguments: Sequence[str]) -> None:
    from fedpriv.cli.budget import show_budgets
    from fedpriv.experiment.budget import budget

    settings = parse(arguments)
    settings.pop("out", None)  # so that the keys of a run can be pasted as they are
    show_budgets(budget(**settings))


def _compare(arguments: Sequence[str]) -> None:
    from fedpriv.experiment.compare import compare

    # A folder's name may hold an equals sign.
    keys = [each for each in arguments if "=" in each and not Path(each).expanduser().is_dir()]
    if wrong := [each for each in keys if each.partition("=")[0] not in _OF_COMPARE]:
        raise UserError(f"{wrong[0]}: it is no folder, and compare's only keys are {' and '.join(_OF_COMPARE)}.")
    show(compare(*(each for each in arguments if each not in keys), **parse(keys)))


def _shown(start: Callable[..., Result], settings: dict[str, Any]) -> Result:
    if "progress" in settings:
        raise UserError("progress: there is no such key. The bar is shown only in a terminal.")
    with progress_bar() as progress:
        result = start(progress=progress, **settings)
    show(result)
    return result
