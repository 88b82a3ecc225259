"""Reads the README and docs/, and runs their examples.

A block with title="NAME" is saved as that file. A page's other Python blocks run in order, and share their names. In a
shell block marked `run`, each command must exit with 0, and in one marked status=N, with N.
"""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import fedpriv
from fedpriv.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    options: dict[str, str]
    code: str

    @property
    def is_run(self):
        return "run" in self.options or "status" in self.options


def text_of(page):
    return PAGES[page].read_text("utf-8")


def prose_of(page):
    return _FENCE.sub("", text_of(page))


def blocks_of(page):
    return [
        Block(language, dict(each.partition("=")[::2] for each in shlex.split(options)), code)
        for language, options, code in _FENCE.findall(text_of(page))
    ]


def commands_in(code):
    """The arguments of each `fedpriv` command."""
    found = re.findall(r"^(?:\$ )?(?:\w+=\S+ )*fedpriv (.*)", code.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(each, comments=True) for each in found]


def write_files(page, folder, monkeypatch):
    """Saves the page's files in a folder, which becomes the current one."""
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    for block in blocks_of(page):
        if title := block.options.get("title"):
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(block.code, "utf-8")
            sys.modules.pop(Path(title).stem, None)


def run_examples(page, folder, monkeypatch):
    """Gives the names that the Python blocks defined."""
    monkeypatch.setattr("fedpriv.report.page.SECTIONS", ())  # the charts would be most of the time
    write_files(page, folder, monkeypatch)
    names = {"__name__": "__main__"}
    for block in blocks_of(page):
        if block.is_run:
            commands = commands_in(block.code)
            assert commands, block.code
            for arguments in commands:
                assert main(arguments) == int(block.options.get("status", 0)), arguments
        elif block.language == "python" and "title" not in block.options:
            exec(block.code, names)
    return names


def summaries_in(folder):
    return [run.summary for each in sorted((folder / "runs").iterdir()) for run in fedpriv.load(each).runs]
