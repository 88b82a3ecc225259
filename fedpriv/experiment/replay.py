"""Attacking a finished run: the updates that it recorded, or the model that it released."""

import copy
import os
import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedpriv.behaviors import Thief
from fedpriv.behaviors.targets import as_tuple
from fedpriv.errors import UserError
from fedpriv.experiment.games.applying import check_applies
from fedpriv.experiment.games.base import Finding, Outcome
from fedpriv.experiment.games.scripts import scored_as
from fedpriv.experiment.games.theft import check_start_is_known, steal
from fedpriv.experiment.keys import own
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.expect import check_expectations
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.resolve import describe, resolve
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.job import finish
from fedpriv.experiment.staging import cast, guest
from fedpriv.experiment.staging.setup import Setup, set_up
from fedpriv.experiment.staging.world import World
from fedpriv.foreign import blaming
from fedpriv.report import write_report
from fedpriv.results import Result, Run, load
from fedpriv.results.files import held, replacing
from fedpriv.results.folder import BREAKDOWN, CONFIG, DIGEST, MODEL, ROUNDS, UPDATES, Folder, digest, new_folder
from fedpriv.results.recording import Sighting, read_recording


def attack(
    folder: str | os.PathLike[str],
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Result:
    """Attack a finished run, and write a new run folder with the same model.

    `server`, by default `inversion`, attacks the recorded updates; `observer` attacks the released model instead.
    `data.path` may say where the data has moved, and `device` where to compute.
    """
    started = time.perf_counter()
    source = _only_run(folder)
    role, original, config = _configure(source, Layer.of(settings))
    member = cast.plain(role, getattr(config, role))
    name = member.name
    path = new_folder(out, name, source.folder / "replays")
    world = World(original, original.load())
    if digest(world.dataset.train) != (source.folder / DIGEST).read_text("ascii").strip():
        raise UserError("data: these are not the records that the run trained on. Point data.path at the original.")

    (progress or Progress()).stage(name)
    check_expectations(config, world.dataset.space, member.attacks)
    setup = set_up(world)
    if role == "server":
        guest.check_attacker(setup.stage, role, config.server)
        findings = {name: _attack_updates(source, setup, config.server, name)}
    else:
        model = copy.deepcopy(world.model).eval()
        model.load_state_dict(source.state_dict())
        game = scored_as(member, member.choice, world.pose(member, replace(setup.stage, settled=True)))
        findings = game.score(Outcome(model, source.summary.privacy, setup.node, setup.server, {}))

    result = Result(path, (Run(path),))
    with held(path):
        # With the original settings, which are the ones that made the model and its federation.
        written = Folder.create(path, describe(replace(original, expect=config.expect)))
        written.write_replay({role: describe(config)[role]})
        for file in (ROUNDS, MODEL, DIGEST, BREAKDOWN):
            if file != BREAKDOWN or (source.folder / file).exists():  # an older folder has none
                with replacing(path / file) as draft:
                    shutil.copyfile(source.folder / file, draft)
        finish(written, replace(source.summary, seconds=time.perf_counter() - started), findings)
        write_report(result)
    return result


def _configure(source: Run, given: Layer) -> tuple[str, Config, Config]:
    """Who attacks; the run's own configuration; and the same with that attacker."""
    role = "observer" if given.settings.keys() & {"observer", "observer._target_"} else "server"
    objects = [key for key in (*own.KEYS, "defense", "privacy") if own.IN_PYTHON in source.config.get(key, ())]
    again = ["data.path", "device", *objects]
    for key in given.settings:
        if key.partition(".")[0] not in (role, "expect") and key not in again:
            raise UserError(
                f"{key}: a finished run cannot change. Give a server or an observer, expect, data.path, device or out."
            )
    for key in objects:
        if key not in given.settings:
            raise UserError(
                f"{key}: that run's {key} was a Python object. Give it again: fedpriv.attack(..., {key}=...)."
            )
    written = {key: value for key, value in source.config.items() if key not in ("about", "expect")}
    moved = Layer({key: value for key, value in given.settings.items() if key in again})
    original = resolve([Layer.of(written), moved])
    config = resolve([Layer.of(written | {"server": "inversion", "observer": "none", "parties": {}}), given])
    given.check_all_taken()
    if getattr(config, role) is None:
        raise UserError("observer: none attacks nothing. `fedpriv list` shows the others.")
    return role, original, config


def _attack_updates(source: Run, setup: Setup, thief: object, name: str) -> Finding:
    if not isinstance(thief, Thief):
        raise UserError("server: this behavior cannot use recorded updates. Use server=inversion or server=readout.")
    check_applies("server", name, thief, setup.stage.space)
    sighted = _select(read_recording(source.folder / UPDATES), thief)
    check_start_is_known(thief, setup.stage, any(each.seen.round > 1 for each in sighted))
    prior, key = setup.stage.prior(), setup.world.own_key("server")
    for recipe in {each.seen.recipe for each in sighted}:
        thief.check(prior, recipe)
    first = sighted[0].seen
    was_there = any(type(member.choice) is type(thief) for member in setup.running)
    if not was_there and thief.craft(first.weights, prior, first.recipe, key) is not None:
        raise UserError(
            f"server: {name} sends its victims crafted weights, so it must be there during training. "
            f"Use `fedpriv run scenario={source.folder / CONFIG} server={name}`."
        )
    with blaming("server", thief):
        return steal(thief, sighted, setup.stage.train, prior, key)


def _only_run(folder: str | os.PathLike[str]) -> Run:
    first = load(folder).runs[0]
    if first.folder != Path(folder):
        raise UserError(f"{folder} holds a whole scenario. Give one of its runs, such as {first.folder}.")
    return first


def _select(recorded: list[Sighting], thief: Thief) -> list[Sighting]:
    chosen = recorded
    if thief.rounds is not None:
        rounds, kept = as_tuple(thief.rounds), {each.seen.round for each in chosen}
        _require("server.rounds", "round", rounds, kept)
        chosen = [each for each in chosen if each.seen.round in rounds]
    if thief.victims is not None:
        kept = {client for each in chosen for client in each.seen.clients}
        if isinstance(thief.victims, int) and thief.victims > len(kept):
            raise UserError(
                f"server.victims: {thief.victims} victims, but {len(kept)} clients were recorded. Lower it."
            )
        victims = tuple(sorted(kept)[: thief.victims]) if isinstance(thief.victims, int) else thief.victims
        _require("server.victims", "client", victims, kept)
        chosen = [each for each in chosen if set(victims).intersection(each.seen.clients)]
    return chosen


def _require(key: str, noun: str, wanted: tuple[int, ...], kept: set[int]) -> None:
    missing = sorted(set(wanted) - kept)
    if missing or not wanted:
        shown = ", ".join(map(str, sorted(kept)[:10])) + (" ..." if len(kept) > 10 else "")
        cause = f"{noun} {missing[0]} was not recorded" if missing else "the list is empty"
        raise UserError(f"{key}: {cause}. Choose from {shown}, or repeat the run with other `record` settings.")
