"""A scenario: shared settings, named arms that differ from them, and repeats.

Settings travel one way. `read_scenario` makes three layers for each arm: the file's, the arm's and the caller's.
`resolve` makes a `Config` of them, with `choose` for each group of keys, and `choices` checks and builds each object.
"""

import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal

from fedpriv.errors import UserError
from fedpriv.experiment.keys import catalog, choices
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.resolve import describe, resolve
from fedpriv.rng import Key
from fedpriv.settings import Count, Index
from fedpriv.yamlfile import read_yaml

_ONLY_ARM = "run"
_About = dict[Literal["title", "question", "needs", "takes", "note", "remark"], str]


@dataclass(frozen=True)
class Scenario:
    name: str
    about: dict[str, str]
    arms: dict[str, Config]
    remarks: dict[str, str]  # shown beside an arm's results, such as a published figure
    repeats: int
    seed: int
    workers: int | None  # the most runs at a time; by default one for each core
    is_single: bool  # one run, which goes straight into the output folder

    def config(self, arm: str, repeat: int) -> Config:
        """Arms of one repeat share their partition, initial model and public cohorts, and no noise."""
        config, root = self.arms[arm], Key.from_seed(self.seed)
        if self.is_single:
            return replace(config, seed=self.seed)
        shared = root.child("federation", repeat).seed() if config.federation_seed is None else config.federation_seed
        return replace(config, seed=root.child(f"arm {arm}", repeat).seed(), federation_seed=shared)

    def label(self, arm: str, repeat: int) -> str:
        return self.name if self.is_single else arm if self.repeats == 1 else f"{arm} {repeat}"

    def about_arm(self, arm: str) -> dict[str, str]:
        return self.about | self._remark(arm)

    def _remark(self, arm: str) -> dict[str, str]:
        return {"remark": self.remarks[arm]} if self.remarks[arm] else {}

    def describe(self) -> dict[str, Any]:
        arms = {name: describe(config) for name, config in self.arms.items()}
        for name, settings in arms.items():
            del settings["seed"]
            settings |= self._remark(name)
        cap = {"workers": self.workers} if self.workers else {}  # so that a resume keeps to it
        return {"about": self.about, "seed": self.seed, "repeats": self.repeats, **cap, "arms": arms}


def read_scenario(overrides: Mapping[str, Any]) -> Scenario:
    """From the caller's settings, which may name a `scenario`, define or select `arms`, and ask for `repeats`."""
    given = dict(overrides)
    path = _locate(given.pop("scenario", None))
    written = read_yaml(path) if path else {}
    about = choices.checked("about", _About, written.pop("about", {}))
    about |= choices.checked("about", _About, given.pop("about", {}))
    repeats = choices.checked("repeats", Count, given.pop("repeats", written.pop("repeats", 1)))
    seed = choices.checked("seed", Index | None, given.pop("seed", written.pop("seed", None)))
    workers = choices.checked("workers", Count | None, given.pop("workers", written.pop("workers", None)))
    if "out" in written:
        raise UserError(f"out: {path} sets it, but a folder is written only once. Give out= when you run the scenario.")
    defined, wanted = written.pop("arms", None), given.pop("arms", None)
    if isinstance(wanted, Mapping):
        defined, wanted = wanted, None

    if path is not None and (written.get("import_from") or _has_modules(path.parent, [written, defined, given])):
        written["import_from"] = _folder(path.parent, written.get("import_from") or ".")
    if given.get("import_from") is not None:
        given["import_from"] = _folder(Path(), given["import_from"])

    shared, caller, arms = Layer.of(written), Layer.of(given), _arm_layers(defined)
    remarks = {name: choices.checked("remark", str, arm.settings.pop("remark", "")) for name, arm in arms.items()}
    try:
        configs = {name: resolve([shared, arm, caller]) for name, arm in arms.items()}
    except UserError as error:
        if "needs" in about and str(error).startswith("data.path: this choice needs it"):
            raise UserError(f"data.path: this scenario needs {about['needs']}.") from error
        raise
    for layer in (caller, shared, *arms.values()):
        layer.check_all_taken()
    return Scenario(
        name=path.stem if path else _ONLY_ARM,
        about=about,
        arms=_select(configs, wanted),
        remarks=remarks,
        repeats=repeats,
        seed=secrets.randbits(128) if seed is None else seed,
        workers=workers,
        is_single=defined is None and repeats == 1,
    )


def _locate(scenario: object) -> Path | None:
    if scenario is None:
        return None
    path = Path(scenario if isinstance(scenario, os.PathLike) else str(scenario)).expanduser()
    return path if path.is_file() else catalog.find("scenario", str(scenario))


def _has_modules(folder: Path, settings: object) -> bool:
    """Whether any `_target_` among these nested settings lies in this folder."""
    if isinstance(settings, list):
        return any(_has_modules(folder, each) for each in settings)
    items = settings.items() if isinstance(settings, Mapping) else ()
    return any(
        PathFinder.find_spec(str(value).partition(".")[0], [str(folder)]) is not None
        if str(key).endswith("_target_")
        else _has_modules(folder, value)
        for key, value in items
    )


def _folder(start: Path, relative: object) -> str:
    """In full, so that the run can be resumed or attacked from anywhere."""
    return str((start / Path(str(relative)).expanduser()).resolve())


def _arm_layers(defined: object) -> dict[str, Layer]:
    if defined is None:
        return {_ONLY_ARM: Layer({})}
    arms = choices.checked("arms", dict[str, dict[str, Any] | None], defined)
    if not arms or len({name.lower() for name in arms}) < len(arms):
        raise UserError("arms: give at least one, with names that differ by more than case.")
    for name, settings in arms.items():
        if not re.fullmatch(r"\w[\w.+-]{0,99}", name) or name.endswith((".yaml", ".csv", ".html")):
            raise UserError(f"arms: {name!r} cannot name a folder. Use letters, digits and - _ . +, a letter first.")
        if "seed" in (settings or {}):
            raise UserError(f"arms: {name} sets a seed, but arms must not share noise. Set `seed` for the scenario.")
    return {name: Layer.of(settings or {}) for name, settings in arms.items()}


def _select(configs: dict[str, Config], wanted: object) -> dict[str, Config]:
    if wanted is None:
        return configs
    names = choices.checked("arms", list[str], wanted if isinstance(wanted, list | tuple) else [wanted])
    for name in names or [""]:
        if name not in configs:
            raise UserError(f"arms: the scenario has no arm {name!r}. {catalog.suggest(name, list(configs))}")
    return {name: configs[name] for name in names}
