"""The named choices in `conf/` and the shipped scenarios. It imports no torch, so that listing them is instant."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

from fedpriv.errors import UserError

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # a wheel, or a checkout

GROUPS = (
    *("data", "features", "partition", "model", "algorithm", "privacy"),
    *("server", "client", "observer", "defense", "audit"),
)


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


def suggest(wrong: str, known: list[str]) -> str:
    close = get_close_matches(wrong, known, 1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(known)}."
