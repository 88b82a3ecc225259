"""Writing so that a kill, a power cut or a full disk leaves every file whole, and one process at a time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from fedpriv.errors import RunError, UserError

LOCK, _DRAFT = ".lock", ".draft-"


class WriteError(RunError):
    """What was written before is intact, so the run can go on once there is room."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise WriteError(f"Cannot write {path} ({getattr(error, 'strerror', None) or error}).") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` once all of it is on the disk."""
    draft = path.with_name(_DRAFT + path.name)
    with writing(path):
        try:
            yield draft
            sync(draft)
            move(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")


def move(source: Path, target: Path) -> None:
    source.replace(target)
    if os.name == "posix":  # Windows cannot open a folder
        sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_leftover(path: Path) -> bool:
    """Whether a killed process may have left it, with nothing in it to keep."""
    return path.name == LOCK or path.name.startswith(_DRAFT)


@contextmanager
def held(folder: Path, to_the_end: bool = True) -> Iterator[None]:
    """Makes the folder, and keeps other processes from writing to it. The system frees it if this one is killed."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / LOCK, timeout=0))
        except Timeout as error:
            raise UserError(f"{folder} is being written by another run. Wait for that one, or stop it.") from error
        except OSError as error:
            raise UserError(f"out: cannot write to {folder} ({error.strerror}). Choose another folder.") from error
        yield
    if to_the_end:  # any sooner, two that come next could each lock a file of their own
        (folder / LOCK).unlink(missing_ok=True)
