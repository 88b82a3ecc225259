"""The `workers` key: how many runs go side by side, and with how many threads each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

import torch

from fedpriv.experiment.keys import devices
from fedpriv.experiment.keys.config import Config
from fedpriv.experiment.progress import Progress
from fedpriv.experiment.running.origin import is_foreign
from fedpriv.experiment.running.workers import can_fork, side_by_side
from fedpriv.experiment.staging import guest

_Result = TypeVar("_Result")
_SCRIPTS = ("server", "client", "observer", "parties", "defense", "algorithm", "aggregator", "privacy")


@dataclass(frozen=True)
class Crew:
    workers: int
    threads: int  # of each

    @staticmethod
    def of(tasks: int, wanted: int | None, configs: Sequence[Config]) -> "Crew":
        """By default a worker for each core that torch would use, unless a run holds a script of the user's.

        What a script keeps in a worker is lost to its owner, and to the runs in other workers.
        """
        cores = torch.get_num_threads()
        if tasks < 2 or not (can_fork() and all(map(_can_move, configs))):
            return Crew(1, cores)
        from joblib import cpu_count  # which knows the affinity and a container's quota, and is slow to import

        shared = min(cores, cpu_count())
        workers = min(tasks, wanted or (1 if any(map(_has_scripts, configs)) else shared))
        return Crew(1, cores) if workers == 1 else Crew(workers, max(1, shared // workers))

    def fitting(self, threads: Iterable[int]) -> "Crew":
        """For runs that may have begun with more threads each, and must keep them."""
        most = max([self.threads, *threads])
        return Crew(max(1, self.workers * self.threads // most), most)

    def do(
        self,
        tasks: Sequence[Callable[[Progress], _Result]],
        progress: Progress,
        done: Callable[[_Result], None] = lambda result: None,
    ) -> None:
        if self.workers > 1:  # once, and not in each worker and then here
            for module in ("fedpriv.report", "pandas", "matplotlib.figure", "matplotlib.backends.backend_svg"):
                import_module(module)
        side_by_side(tasks, self.workers, progress, done)


def _can_move(config: Config) -> bool:
    return config.runtime == "local" and config.device != "cuda" and devices.resolve(config.device).type == "cpu"


def _has_scripts(config: Config) -> bool:
    return guest.is_hosting(config) or any(is_foreign(getattr(config, key)) for key in _SCRIPTS)
