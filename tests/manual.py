"""Runs the examples of a page under docs/, in the current folder.

A block with title="NAME" is saved as that file. A shell block is one `fedpriv` command, which must exit with 0, or with
its status=N. The Python blocks share their names.
"""

import re
import shlex
import sys
from pathlib import Path

from fedpriv.cli import main

DOCS = Path(__file__).parents[1] / "docs"


def blocks_of(page):
    """Each one's language, options and code."""
    found = re.findall(r"```(\w*)([^\n]*)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    return [(kind, dict(each.split("=") for each in shlex.split(options)), code) for kind, options, code in found]


def run_examples(blocks, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    names, ran = {"__name__": "example"}, 0
    for kind, options, code in blocks:
        if "title" in options:
            Path(options["title"]).write_text(code, "utf-8")
            sys.modules.pop(Path(options["title"]).stem, None)
        elif kind in ("sh", "bash"):
            command, *arguments = shlex.split(code.replace("\\\n", ""))
            assert (command, main(arguments)) == ("fedpriv", int(options.get("status", 0))), code
        elif kind == "python":
            exec(code, names)
        ran += "title" not in options and kind in ("sh", "bash", "python")
    assert ran
