"""The named choices in `conf/` and the shipped scenarios. It imports no torch, so that listing them is instant."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

import yaml

from fedpriv.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[2]
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # a wheel, or a checkout

GROUPS = (
    *("data", "features", "partition", "model", "algorithm", "privacy"),
    *("server", "client", "observer", "defense", "audit"),
)
_AGGREGATORS = {  # Flower's strategies, which `Aggregator` finds by their class names
    "fedavg": "Flower's own weighted mean.",
    "fedavgm": "The mean, with momentum on the server.",
    "fedadam": "The mean, with Adam on the server.",
    "fedyogi": "The mean, with Yogi on the server.",
    "fedadagrad": "The mean, with Adagrad on the server.",
    "fedmedian": "Each coordinate's median. It and those below read single updates: no central DP or secure sum.",
    "fedtrimmedavg": "Each coordinate's mean without its extremes.",
    "krum": "The update nearest to its neighbors.",
    "multikrum": "The mean of several that Krum picks.",
    "bulyan": "Krum's picks, then a trimmed mean.",
}


@cache
def files(group: str) -> dict[str, Path]:
    """The YAML file of each name in a group of choices, or in `scenario`."""
    folder = _ROOT / "scenarios" if group == "scenario" else _ROOT / "conf" / group
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find(group: str, name: str) -> Path:
    if name not in files(group):
        kind = "file or shipped scenario" if group == "scenario" else "choice"
        raise UserError(f"{group}: there is no {kind} {name!r}. {suggest(name, list(files(group)))}")
    return files(group)[name]


def description(path: Path) -> str:
    """A file's first line is a comment that says what it is."""
    return path.read_text("utf-8").partition("\n")[0].lstrip("# ")


def descriptions(key: str) -> dict[str, str]:
    """What each named choice of a key is."""
    return _AGGREGATORS if key == "aggregator" else {name: description(path) for name, path in files(key).items()}


def about(path: Path) -> dict[str, str]:
    """What a shipped scenario says of itself: its `title` and `question`, the data that it `needs`, what it `takes`."""
    return dict(yaml.safe_load(path.read_bytes())["about"])  # `read_yaml` would make the listing slow


def suggest(wrong: str, known: list[str]) -> str:
    close = get_close_matches(wrong, known, 1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."
