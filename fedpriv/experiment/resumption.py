"""`fedpriv.resume`: going on with a run or a scenario that was stopped."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment.keys import own
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.scenario import Scenario, read_scenario
from fedpriv.experiment.launch import carry_out, planned, set_up_all, working_on
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.origin import Origin
from fedpriv.experiment.staging.shelf import Shelf
from fedpriv.results import Result, load
from fedpriv.results.folder import CONFIG, JOBS, ORIGIN, REPLAY, Folder, how_to_resume
from fedpriv.yamlfile import read_yaml

_OBJECT = re.compile(r"<\w+>|.*\.<locals>\..*")  # how `config.yaml` shows what it cannot hold


def resume(folder: str | os.PathLike[str], /, *, progress: Progress | None = None, **settings: Any) -> Result:
    """Finish a run or a scenario, with the results that it would have had without the break.

    Give again whatever was a Python object, as it was given to `run`. `data.path` may say where the data has moved.
    Any other setting must be as it was.
    """
    path, progress = Path(folder).expanduser(), progress or Progress()
    if Folder(path).is_finished:
        progress.note(f"{path} is finished, and stays as it is.")
        return load(path)
    return go_on(written_scenario(path, settings), path, Shelf(), progress)


def written_scenario(path: Path, settings: Mapping[str, Any]) -> Scenario:
    """That of an unfinished folder, with what is given again."""
    if (path / JOBS).exists():
        raise UserError(f"{path} holds a sweep, which only the command line runs. {how_to_resume(path)}")
    if not (path / CONFIG).exists():
        raise UserError(f"{path} is not a run: it has no {CONFIG}. Give the folder that was its `out`.")
    if (path / REPLAY).exists():
        raise UserError(f"{path} holds an attack on a finished run, which spent no privacy. Repeat `fedpriv attack`.")
    return _scenario(read_yaml(path / CONFIG), settings)


def go_on(scenario: Scenario, path: Path, shelf: Shelf, progress: Progress) -> Result:
    result = planned(scenario, path)
    with working_on(path):
        jobs = set_up_all(scenario, [run for run in result.runs if not Folder(run.folder).has_summary], shelf)
        for run, job in jobs.items():
            if Folder(run.folder).is_started:
                origin = Origin.read(run.folder / ORIGIN)
                origin.check(job.origin, run.folder)
                jobs[run] = replace(job, origin=origin)
        carry_out(scenario, result, jobs, progress)
    return result


def _scenario(written: dict[str, Any], settings: Mapping[str, Any]) -> Scenario:
    given = Layer.of(settings).settings
    if needless := given.keys() & {"scenario", "out"}:
        raise UserError(f"{min(needless)}: the run's folder already says it. Leave it out.")
    given = {key: value for key, value in given.items() if value is not None or key not in ("seed", "workers")}
    if not isinstance(written.get("seed"), int):
        raise UserError(f"seed: the run's {CONFIG} has lost it. Restore that file.")
    about, arms, own_arms = written.pop("about", {}), written.pop("arms", None), given.pop("arms", {})
    if not isinstance(own_arms, Mapping) or own_arms.keys() - (arms or {}).keys():
        raise UserError("arms: a resume goes on with all of the run's arms and no other. Leave it out.")
    if given.pop("repeats", repeats := written.get("repeats", 1)) != repeats:
        raise UserError(f"repeats: the run has {repeats}, and cannot change. Leave it out.")
    if arms is None:
        return replace(read_scenario(_kept(written, given) | given), about=about)
    for name, arm in arms.items():
        again = Layer.of(own_arms.get(name) or {}).settings
        arms[name] = _kept(arm, again | given) | again
    return replace(read_scenario({**written, "arms": arms, **given}), about=about)


def _kept(written: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The written settings, less those of the objects that are given again."""
    kept = {}
    for key, value in Layer.of(written).settings.items():
        parts = key.split(".")
        depth = 3 if parts[0] == "parties" else 1  # a party's behavior is a choice of its own
        group, name = ".".join(parts[:depth]), ".".join(parts[depth:])
        is_argument = group in own.KEYS and name not in ("", *own.MARKERS)
        source = given.get(group)
        if key in given or not (isinstance(source, str | None) or (is_argument and own.supplied(group, source))):
            continue
        if name == own.IN_PYTHON or (name and isinstance(value, str) and _OBJECT.fullmatch(value)):
            raise UserError(
                f"{key}: this was a Python object, which a folder cannot hold. "
                f"Give it again, as in fedpriv.resume(folder, {parts[0]}=...)."
            )
        kept[key] = value
    return kept
