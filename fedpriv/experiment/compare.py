"""One report over runs that have finished."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import StrictBool

from fedpriv.errors import UserError
from fedpriv.experiment.keys.choices import checked
from fedpriv.experiment.keys.own import IN_PYTHON
from fedpriv.report import write_report
from fedpriv.report.settings import assignments, differing, public_settings
from fedpriv.results import Result, Run
from fedpriv.results.folder import DIGEST, TABLE, Folder, new_folder
from fedpriv.results.result import results_under
from fedpriv.results.sheet import write_sheet

_MOST_KEYS = 3  # in an arm's name


def compare(
    *folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, show_records: bool | None = None
) -> Result:
    """Write a report and a table over runs, scenarios and sweeps. Runs that differ only in seed count as repeats.

    `show_records` says whether the page may show training records. By default the runs' own settings do.
    """
    show_records = checked("show_records", StrictBool | None, show_records)
    if not folders:
        raise UserError("compare: name at least one folder of a finished run, scenario or sweep.")
    path = new_folder(out, "compare")
    found = [result for folder in folders for result in results_under(Path(folder).expanduser())]
    alike = _repeats({run.folder.resolve(): run for result in found for run in result.runs}.values())
    arms = zip(_names([repeats[0] for repeats in alike]), alike, strict=True)
    result = Result(path, tuple(replace(run, arm=name, repeat=n) for name, runs in arms for n, run in enumerate(runs)))

    about = found[0].about if len(found) == 1 else {"title": f"A comparison of {len(result.runs)} runs"}
    Folder.create(path, {"about": about})
    places = [f"./{os.path.relpath(run.folder.resolve(), path.resolve())}" for run in result.runs]
    write_sheet(path / TABLE, result.table.assign(folder=places))
    write_report(result, show_records)
    return result


def _repeats(runs: Iterable[Run]) -> list[list[Run]]:
    arms: dict[tuple[str, int], list[Run]] = {}
    seeds: Counter[tuple[str, int]] = Counter()
    for run in runs:
        # Settings cannot show that two paths held the same records, nor that two Python objects were alike.
        records = (run.folder / DIGEST).read_text("ascii")
        objects = IN_PYTHON in repr(run.config) and (run.folder if run.arm == "run" else run.folder.parent)
        kind = repr((public_settings(run.config), records, objects, sorted(run.summary.attacks)))
        seeds[kind, run.config["seed"]] += 1  # the same seed again is no repeat: it would feign a spread of zero
        arms.setdefault((kind, seeds[kind, run.config["seed"]]), []).append(run)
    return list(arms.values())


def _names(runs: Sequence[Run]) -> list[str]:
    """Their own names as arms, or else the few settings that tell them apart, or else numbers."""
    settings = [public_settings(run.config) for run in runs]
    keys = differing(settings)
    by_settings = [" ".join(assignments(each, keys)) for each in settings] if 0 < len(keys) <= _MOST_KEYS else []
    for names in ([run.arm for run in runs], by_settings):
        if len(set(names)) == len(runs):
            return names
    labels = (run.folder.resolve().name if run.arm == "run" else run.arm for run in runs)
    return [f"{number}: {label}" for number, label in enumerate(labels, 1)]
