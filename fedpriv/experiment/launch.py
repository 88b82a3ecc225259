"""Running a scenario, from the first check to the report."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from fedpriv.errors import UserError
from fedpriv.experiment.audit.procedure import Auditor
from fedpriv.experiment.breakdown import break_down
from fedpriv.experiment.games.base import Finding
from fedpriv.experiment.games.theft import sightings
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.resolve import describe
from fedpriv.experiment.scenario import Scenario, read_scenario
from fedpriv.experiment.setup import Setup, World, set_up
from fedpriv.experiment.shelf import Shelf
from fedpriv.experiment.training import train
from fedpriv.report import write_report
from fedpriv.results import Result, Run
from fedpriv.results.folder import ROUNDS, TABLE, UPDATES, Folder, check_unused
from fedpriv.results.recording import write_recording
from fedpriv.results.summary import RoundLine, Summary


def run(*, out: str | os.PathLike[str] | None = None, progress: Progress | None = None, **settings: Any) -> Result:
    """Run one federation or a scenario, and write it to the new folder `out`.

    The settings are the command line's keys. A choice is a typed object, a name, or a dict with its `name`:

        fedpriv.run(clients=1000, cohort=200, model="linear", privacy=fedpriv.Central(epsilon=2))
    """
    scenario = read_scenario(settings)
    path = fresh_folder(Path("runs"), scenario.name) if out is None else Path(out).expanduser()
    check_unused(path)
    setups = _set_up_all(scenario)
    progress = progress or Progress()
    if scenario.is_single:
        ((arm, repeat), setup), *_ = setups.items()
        return Result(path, (_run_one(setup, Run(path, arm, repeat), scenario, progress),))

    Folder.create(path, scenario.describe())
    runs = [
        _run_one(setups.pop((arm, repeat)), Run(path / arm / str(repeat), arm, repeat), scenario, progress)
        for arm, repeat in list(setups)
    ]
    result = Result(path, tuple(runs))
    result.table.to_csv(path / TABLE, index=False)
    progress.stage("writing the report")
    write_report(result)
    return result


def fresh_folder(parent: Path, name: str) -> Path:
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name}"
    candidates = (parent / (f"{stem}-{number}" if number else stem) for number in count())
    return next(path for path in candidates if not path.exists())


def _set_up_all(scenario: Scenario) -> dict[tuple[str, int], Setup]:
    """All at once, so that a mistake in the last arm costs no training."""
    shelf, setups = Shelf(), {}
    for arm in scenario.arms:
        for repeat in range(scenario.repeats):
            config = scenario.config(arm, repeat)
            try:
                setups[arm, repeat] = set_up(World(config, shelf.load(config)))
                if config.audit is not None:
                    Auditor.of(setups[arm, repeat], config.audit)
            except UserError as error:
                if len(scenario.arms) == 1:
                    raise
                raise UserError(f"{error} (In arm {arm}.)") from error
    return setups


def _run_one(setup: Setup, run: Run, scenario: Scenario, progress: Progress) -> Run:
    started = time.perf_counter()
    about = scenario.about_arm(run.arm)
    folder = Folder.create(run.folder, ({"about": about} if about else {}) | describe(setup.world.config))
    (folder.path / ROUNDS).touch()
    progress.start(run.arm if scenario.repeats == 1 else f"{run.arm} {run.repeat}", setup.briefing.rounds)

    def on_round(line: RoundLine) -> None:
        folder.add_round(line)
        progress.round(line)

    outcome, summary = train(setup, on_round)
    folder.write_model(outcome.model)
    folder.write_digest(setup.world.dataset.train)
    if setup.recorder.seen:
        write_recording(folder.path / UPDATES, sightings(setup.recorder, setup.node))
    progress.stage("scoring each client")
    folder.write_breakdown(break_down(setup, outcome))
    progress.stage("attacking")
    findings = {name: finding for game in setup.games for name, finding in game.score(outcome).items()}
    if (settings := setup.world.config.audit) is not None:
        summary = replace(summary, audit=Auditor.of(setup, settings).run(progress.stage))
    finish(folder, replace(summary, seconds=time.perf_counter() - started), findings)
    write_report(Result(run.folder, (run,)))
    return run


def finish(folder: Folder, summary: Summary, findings: Mapping[str, Finding]) -> None:
    for name, finding in findings.items():
        folder.write_attack(name, finding.arrays)
    folder.finish(replace(summary, attacks={name: finding.metrics for name, finding in findings.items()}))
