"""Check that a wheel is whole, declares what it imports, and runs a scenario far from the checkout.

    python .ci/check_wheel.py dist/fedpriv-*.whl

It borrows this environment's dependencies, and so needs no network.
"""

import ast
import os
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from email import message_from_bytes
from importlib.metadata import packages_distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).resolve().parent.parent
PLACES = {"fedpriv": "fedpriv", "conf": "fedpriv/conf", "scenarios": "fedpriv/scenarios"}  # in the checkout and wheel
MARKERS = {"fedpriv/py.typed", "fedpriv/__init__.pyi"}
REDUCED = ("scenario=dp_placement", "rounds=2", "cohort=20", "arms=[none,central-user]", "out=run")


def missing_files(wheel: ZipFile) -> set[str]:
    sources = {
        f"{place}/{path.relative_to(CHECKOUT / folder).as_posix()}"
        for folder, place in PLACES.items()
        for path in (CHECKOUT / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    return (sources | MARKERS) - set(wheel.namelist())


def undeclared_imports(wheel: ZipFile) -> set[str]:
    """Those that neither the dependencies nor an extra for users name."""
    metadata = next(name for name in wheel.namelist() if name.endswith(".dist-info/METADATA"))
    requirements = map(Requirement, message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist"))
    declared = {canonicalize_name(each.name) for each in requirements if '"dev"' not in str(each.marker)}
    imported = {module for name in wheel.namelist() if name.endswith(".py") for module in imports(wheel.read(name))}
    providers = packages_distributions()
    return {
        module
        for module in imported - {"fedpriv", *sys.stdlib_module_names}
        if declared.isdisjoint(map(canonicalize_name, providers.get(module, ())))
    }


def imports(source: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield str(node.module).partition(".")[0]


def run_installed(wheel: Path, folder: Path) -> None:
    home = folder / "venv"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(*command: str | Path) -> None:
        subprocess.run(command, cwd=folder, env=environment, check=True)

    venv.create(home, symlinks=True)
    call(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--quiet", "--no-deps", wheel)
    # Python reads no .pth file in a folder that one names, so an editable install of the checkout stays out of reach.
    next(home.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(home / "bin/python", "-c", "import sys, fedpriv; assert fedpriv.__file__.startswith(sys.prefix)")
    call(home / "bin/fedpriv", "list", "defense")
    call(home / "bin/fedpriv", "run", *REDUCED)
    if not (folder / "run/report.html").is_file():
        sys.exit("The installed wheel wrote no report.")


def main(path: str) -> None:
    with ZipFile(path) as wheel:
        if missing := missing_files(wheel):
            sys.exit(f"{path} lacks {', '.join(sorted(missing))}.")
        if undeclared := undeclared_imports(wheel):
            sys.exit(f"{path} imports {', '.join(sorted(undeclared))}, which pyproject.toml does not declare.")
    with TemporaryDirectory() as folder:
        run_installed(Path(path).resolve(), Path(folder))
    print(f"{path} is whole, and runs outside the checkout.")


if __name__ == "__main__":
    main(*sys.argv[1:])
