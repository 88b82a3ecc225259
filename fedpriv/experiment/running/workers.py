"""Doing tasks side by side, in forked processes.

A fork starts in milliseconds and shares all that this process holds: the imports, the data, the calibrated plans, and
a user's lambdas and notebook classes. Only events, results and errors are pickled, on their way back.
"""

import ctypes
import gc
import io
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch
from threadpoolctl import threadpool_limits

from fedpriv.errors import RunError
from fedpriv.experiment.progress import Progress
from fedpriv.results.summary import RoundLine

_Result = TypeVar("_Result")
_Ending = tuple[Any, BaseException | None]  # a task's result, or its error
_OMP_PAUSE_HARD = 2  # from omp.h


class WorkerError(RunError):
    """A worker died, as when the system runs out of memory."""


def can_fork() -> bool:
    """macOS's libraries do not survive a fork, and nor does autograd once it has seen a GPU."""
    is_main = multiprocessing.parent_process() is None  # or else the cores are already being shared out
    return sys.platform == "linux" and is_main and not torch.accelerator.is_available() and bool(_openmp_pause())


def _openmp_pause() -> Any:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Of torch, and of the BLAS under NumPy and SciPy."""
    before = torch.get_num_threads()
    with ExitStack() as stack:
        if count != before:
            stack.enter_context(threadpool_limits(count, "blas"))
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(count)
        yield


def side_by_side(
    tasks: Sequence[Callable[[Progress], _Result]], workers: int, progress: Progress, done: Callable[[_Result], None]
) -> None:
    """Calls `done` with each result, in order, and raises the first error in that order. One worker is this process."""
    if min(workers, len(tasks)) < 2:
        for task in tasks:
            done(task(progress))
        return
    _openmp_pause()(_OMP_PAUSE_HARD)  # ends OpenMP's threads, for which a forked process would wait for ever
    with ExitStack() as stack:
        idle = [_Worker(tasks, progress, stack) for _ in tasks[:workers]]
        busy: dict[Any, tuple[_Worker, int]] = {}
        endings: dict[int, _Ending] = {}
        waiting = list(reversed(range(len(tasks))))
        for turn in range(len(tasks)):
            while turn not in endings:
                while idle and waiting:
                    worker, number = idle.pop(), waiting.pop()
                    busy[worker.pipe] = worker, number
                    worker.give(number)
                for pipe in wait(list(busy)):
                    if ending := busy[pipe][0].listen():
                        worker, number = busy.pop(pipe)
                        endings[number] = ending
                        idle.append(worker)
                        if ending[1] is not None:
                            waiting.clear()
            result, error = endings.pop(turn)
            if error is not None:
                raise error
            done(result)


class _Worker:
    """As its parent sees it. It is killed when `stack` ends, which is safe since every file is written whole."""

    def __init__(self, tasks: Sequence[Callable[[Progress], object]], progress: Progress, stack: ExitStack) -> None:
        self._progress, self._lane = progress, progress
        self.pipe, theirs = multiprocessing.Pipe()
        stack.enter_context(self.pipe)
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=(tasks, theirs))
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])  # until it can be cleaned up
        try:
            with theirs:
                self._process.start()
            stack.callback(self._process.join)
            stack.callback(self._process.kill)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def give(self, number: int) -> None:
        self._lane = self._progress.lane()
        with suppress(OSError):  # `listen` will find that it has died
            self.pipe.send(number)

    def listen(self) -> _Ending | None:
        """Takes one message. The last of a task is its ending."""
        try:
            kind, *content = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            death = f"A worker died with status {self._process.exitcode}. If memory ran out, lower `workers`."
            kind, content = "ending", [None, WorkerError(death), None]
        if kind in ("stdout", "stderr"):
            getattr(sys, kind).write(*content)
        elif kind != "ending":
            getattr(self._lane, kind)(*content)
        else:
            self._progress.close_lane(self._lane)
            result, error, trace = content
            if trace:
                error.__cause__ = Exception(f"in a worker:\n{trace}")
            return result, error
        return None


def _serve(tasks: Sequence[Callable[[Progress], object]], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
    threading.Thread(target=_die_with_parent, daemon=True).start()
    gc.freeze()  # a collection would copy every page that it shares with the parent
    threadpool_limits(1)  # a task may raise that with `threads`, but only torch's OpenMP is ready for more
    torch.set_num_threads(1)
    relay = _Relay(pipe)
    sys.stdout, sys.stderr = _Stream(relay, "stdout"), _Stream(relay, "stderr")  # the parent owns the terminal
    while True:
        task = tasks[pipe.recv()]
        try:
            relay.send("ending", task(relay), None, None)
        except BaseException as error:
            relay.send("ending", None, _portable(error), traceback.format_exc())


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    try:
        copy: BaseException = pickle.loads(pickle.dumps(error))
    except Exception:  # a user's own kind may be local, or hold anything
        return RuntimeError(repr(error))
    return copy


class _Relay(Progress):
    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._lock = pipe, threading.RLock()  # any thread may print

    def send(self, *message: object) -> None:
        with self._lock:
            self._pipe.send(message)

    def start(self, label: str, rounds: int) -> None:
        self.send("start", label, rounds)

    def round(self, line: RoundLine) -> None:
        self.send("round", line)

    def stage(self, activity: str) -> None:
        self.send("stage", activity)

    def note(self, text: str) -> None:
        self.send("note", text)


class _Stream(io.TextIOBase):
    def __init__(self, relay: _Relay, name: str) -> None:
        self._relay, self._name = relay, name

    def write(self, text: str) -> int:
        self._relay.send(self._name, text)
        return len(text)
