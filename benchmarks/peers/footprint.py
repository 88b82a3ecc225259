"""The memory that processes hold, from Linux's /proc."""

import re
from collections.abc import Iterable
from pathlib import Path


def peak_bytes(process: int | str = "self") -> int:
    """The most that one process has held at a time. The kernel keeps it, so no spike is missed."""
    return _figures(process, "status")["VmHWM"]


def forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def joint_bytes(processes: Iterable[int]) -> int:
    """What they hold now, with each page counted once.

    Libraries count as in the process that has most of them loaded. Their proportional share would shrink whenever
    another program uses the same ones.
    """
    own, libraries = 0, 0
    for process in processes:
        shares = _figures(process, "smaps_rollup")
        own += shares.get("Pss_Anon", 0) + shares.get("Pss_Shmem", 0)
        libraries = max(libraries, _figures(process, "status").get("RssFile", 0))
    return own + libraries


def _figures(process: int | str, file: str) -> dict[str, int]:
    try:
        text = Path(f"/proc/{process}/{file}").read_text()
    except (FileNotFoundError, ProcessLookupError):  # it has just ended
        return {}
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
