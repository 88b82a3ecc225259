"""The commands that need torch."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fedpriv.cli.budget import show_budgets
from fedpriv.cli.display import progress_bar, show_result
from fedpriv.cli.overrides import parse
from fedpriv.cli.sweep import resume_sweep, sweep
from fedpriv.errors import UserError
from fedpriv.experiment.audit.command import audit
from fedpriv.experiment.budget import budget
from fedpriv.experiment.compare import compare
from fedpriv.experiment.launch import run
from fedpriv.experiment.replay import attack
from fedpriv.experiment.resumption import resume
from fedpriv.results import Result
from fedpriv.results.folder import JOBS

_REJECTED = 3  # a claim by the audit, or an expectation by the run


def dispatch(options: Namespace, arguments: Sequence[str]) -> int:
    """Gives the exit status."""
    if options.command == "budget":
        settings = _checked(parse(arguments))
        settings.pop("out", None)  # so that the keys of a run can be pasted as they are
        show_budgets(budget(**settings))
        return 0
    if options.command == "compare":
        out = [each for each in arguments if each.startswith("out=")]
        show_result(compare(*(each for each in arguments if each not in out), **parse(out)))
        return 0
    if options.command == "attack":
        return _REJECTED * bool(_shown(partial(attack, options.folder), parse(arguments)).unmet)
    start, results = audit if options.command == "audit" else run, list[Result]()
    if options.command == "resume" and (Path(options.folder).expanduser() / JOBS).exists():
        resume_sweep(options.folder, parse(arguments), lambda call, settings: results.append(_shown(call, settings)))
    elif options.command == "resume":
        results.append(_shown(partial(resume, options.folder), parse(arguments)))
    elif options.multirun:
        # Each job is checked before any runs, and its audit.* keys need the choice that they belong to.
        chosen = ["audit=canaries"] * (options.command == "audit")
        results = sweep([*chosen, *arguments], partial(_shown, start))
    else:
        results.append(_shown(start, parse(arguments)))
    audits = (each.summary.audit for result in results for each in result.runs)
    is_rejected = any(found is not None and found.rejected for found in audits)
    return _REJECTED * (is_rejected or any(result.unmet for result in results))


def _shown(start: Callable[..., Result], settings: dict[str, Any]) -> Result:
    with progress_bar() as progress:
        result = start(progress=progress, **_checked(settings))
    show_result(result)
    return result


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    if "progress" in settings:
        raise UserError("progress: there is no such key. The bar is shown only in a terminal.")
    return settings
