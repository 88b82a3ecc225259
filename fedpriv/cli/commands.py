"""The commands that need torch."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from fedpriv.cli.budget import show_budgets
from fedpriv.cli.display import progress_bar, show_result
from fedpriv.cli.overrides import parse
from fedpriv.cli.sweep import sweep
from fedpriv.errors import UserError
from fedpriv.experiment.budget import budget
from fedpriv.experiment.launch import run
from fedpriv.experiment.replay import attack


def dispatch(options: Namespace, arguments: Sequence[str]) -> None:
    if options.command == "run" and options.multirun:
        sweep(arguments, _run)
        return
    settings = parse(arguments)
    if "progress" in settings:
        raise UserError("progress: there is no such key. The bar is shown only in a terminal.")
    if options.command == "run":
        _run(settings)
    elif options.command == "budget":
        settings.pop("out", None)  # so that the keys of a run can be pasted as they are
        show_budgets(budget(**settings))
    else:
        with progress_bar() as progress:
            result = attack(options.folder, progress=progress, **settings)
        show_result(result)


def _run(settings: dict[str, Any]) -> None:
    with progress_bar() as progress:
        result = run(progress=progress, **settings)
    show_result(result)
