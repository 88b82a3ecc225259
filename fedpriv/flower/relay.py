"""The process that holds Flower's Simulation Runtime, and passes messages between it and the run that started it.

It is a process of its own because Flower and Ray read their switches on import, take over signals, and run the server
on a thread that Ctrl-C does not reach.
"""

import math
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import psutil
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from fedpriv.errors import RunError, UserError
from fedpriv.flower.grid import gather

RAISED = {100: UserError, 101: RunError}  # by the code of an error reply, beyond Flower's own

_POLL_SECONDS = 0.002
_GPU_PARTS = 10_000  # Ray counts no finer


@dataclass(frozen=True)
class Launch:
    nodes: int
    workers: int  # how many processes should share them
    gpus: int  # those that the run sees, if it trains on them, or else 0
    cluster: str | None  # the address of a Ray that is already running

    def share(self, machines: Sequence[Mapping[str, float]]) -> dict[str, float]:
        """What each worker reserves. Flower starts as many as fit, so it is the most with which enough of them do."""
        usable = [each for each in machines if each.get("CPU", 0) >= 1 and (not self.gpus or each.get("GPU"))]
        if not usable:
            raise UserError(
                f"RAY_ADDRESS: that cluster has no machine with a CPU{' and a GPU' * bool(self.gpus)} for workers. "
                f"Add one{', or use device=cpu' * bool(self.gpus)}."
            )
        cores = [int(each["CPU"]) for each in usable]
        enough = (size for size in range(max(cores), 0, -1) if sum(each // size for each in cores) >= self.workers)
        size = next(enough, 1)
        if not self.gpus:
            return {"num_cpus": size, "num_gpus": 0}
        crowd = max(math.ceil(each["CPU"] // size / each["GPU"]) for each in usable)  # the most workers on one GPU
        return {"num_cpus": size, "num_gpus": _GPU_PARTS // crowd / _GPU_PARTS}


def end_descendants(process: psutil.Process) -> None:
    """Each is stopped before its own children are listed, so that it cannot start one that would be missed."""
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            child.suspend()
            end_descendants(child)
            child.kill()


class _Courier(ClientApp):
    """Flower pickles the app with every message, so this one holds only a reference to the real one."""

    def __init__(self, parcel: Any) -> None:
        super().__init__()
        self._parcel = parcel

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            return _unpacked(self._parcel)(message, context)
        except Exception as error:
            return Message(_as_error(error), reply_to=message)


def _as_error(error: Exception) -> Error:
    code = next((code for code, kind in RAISED.items() if isinstance(error, kind)), 0)
    return Error(code, str(error) if code else traceback.format_exc())


@cache
def _unpacked(parcel: Any) -> ClientApp:
    import ray

    try:
        app: ClientApp = pickle.loads(ray.get(parcel))()
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"runtime: a Ray worker cannot load the clients ({error}). Install the same fedpriv, and your own modules, "
            "on every machine of the cluster."
        ) from error
    return app


def _forward(run: Connection, nodes: int) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        while len(ids := sorted(grid.get_node_ids())) < nodes:  # they register while this thread starts
            time.sleep(_POLL_SECONDS)
        while True:
            messages = [Message(content, ids[index], kind) for index, kind, content in run.recv()]
            run.send(
                [each.error if each.has_error() else each.content for each in gather(grid, messages, _POLL_SECONDS)]
            )

    return app


def _leave_with_the_run(folder: str) -> None:
    """A run that is killed cannot clean up, but its end of this pipe closes."""
    os.read(sys.stdin.fileno(), 1)
    end_descendants(psutil.Process())
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main() -> None:
    descriptor, folder = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the run, which then ends this process
    threading.Thread(target=_leave_with_the_run, args=(folder,), daemon=True).start()
    import ray

    # Private, but what `flwr run` itself ends in. Of the public ways in, `run_simulation` and `start_simulation` are
    # deprecated. `run_simulation_process` and `flwr run` take an app only as files, through a detached SuperLink.
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.telemetry import EventType

    run = Connection(int(descriptor))
    launch: Launch = run.recv()
    parcel = run.recv_bytes()  # before Ray starts, since the run can time out only once it has sent this
    if launch.cluster is None:
        ray.init("local", num_cpus=launch.workers, num_gpus=launch.gpus, include_dashboard=False, _temp_dir=folder)
    else:
        ray.init(launch.cluster, runtime_env={"env_vars": {"PYTHONPATH": os.environ["PYTHONPATH"]}})
    clients = _Courier(ray.put(parcel))
    del parcel  # it holds all the records
    machines = ray.nodes()  # type: ignore[no-untyped-call]
    try:
        share = launch.share([machine["Resources"] for machine in machines if machine["Alive"]])
    except UserError as error:
        run.recv()
        run.send([_as_error(error)])
        return
    _run_simulation(
        launch.nodes,
        EventType.FLWR_SIMULATION_RUN_LEAVE,
        client_app=clients,
        server_app=_forward(run, launch.nodes),
        backend_config={"client_resources": {**share}},
    )
