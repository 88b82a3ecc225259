"""The process that holds Flower's Simulation Runtime, and passes messages between it and the run that started it.

It is a process of its own because Flower and Ray read their switches on import, take over signals, and run the server
on a thread that Ctrl-C does not reach.
"""

import os
import pickle
import shutil
import signal
import sys
import threading
import time
import traceback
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


@dataclass(frozen=True)
class Launch:
    nodes: int
    cluster: str | None  # the address of a Ray that is already running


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
            code = next((code for code, kind in RAISED.items() if isinstance(error, kind)), 0)
            return Message(Error(code, str(error) if code else traceback.format_exc()), reply_to=message)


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

    # What `flwr run` itself calls. Its public wrapper, `run_simulation`, is deprecated.
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.telemetry import EventType

    run = Connection(int(descriptor))
    launch: Launch = run.recv()
    if launch.cluster is None:
        ray.init("local", num_cpus=launch.nodes, num_gpus=0, include_dashboard=False, _temp_dir=folder)
    else:
        ray.init(launch.cluster, runtime_env={"env_vars": {"PYTHONPATH": os.environ["PYTHONPATH"]}})
    _run_simulation(
        launch.nodes,
        EventType.FLWR_SIMULATION_RUN_LEAVE,
        client_app=_Courier(ray.put(run.recv_bytes())),
        server_app=_forward(run, launch.nodes),
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
    )
