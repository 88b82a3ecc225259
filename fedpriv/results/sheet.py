"""CSV files in which text stays text. A spreadsheet would run a cell that begins like a formula."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedpriv.results.files import replacing

if TYPE_CHECKING:
    import pandas as pd

# Apostrophes before a formula get one more, so that reading can tell which one to take off.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")
_NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}(,\d{3})+)(\.\d+)?(e[+-]?\d+)?%?", re.ASCII)


def write_sheet(path: Path, table: "pd.DataFrame", encoding: str = "utf-8") -> None:
    """A formula gets an apostrophe in front. Numbers stay as they are, negative ones too."""
    guarded = table.map(_guarded).rename(columns=_guarded)
    with replacing(path) as draft:
        # With another line ending, Python may leave a lone carriage return unquoted, which would begin a new row.
        guarded.to_csv(draft, index=False, encoding=encoding, lineterminator="\r\n")


def read_sheet(path: Path) -> "pd.DataFrame":
    """Every cell as the text that was written."""
    import pandas as pd  # slow to import

    return pd.read_csv(path, dtype=str, keep_default_na=False).map(_unguarded).rename(columns=_unguarded)


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
