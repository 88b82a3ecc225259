"""Flower's Simulation Runtime, on a Ray that is started for the run or on a cluster that `RAY_ADDRESS` names."""

import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import cloudpickle
import psutil
import torch
from flwr.app import Error, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from joblib import cpu_count

from fedpriv.errors import RunError, UserError
from fedpriv.federation.node import Node
from fedpriv.flower.grid import FIRST_NODE, InProcessGrid, serve
from fedpriv.flower.relay import RAISED, Launch, end_descendants
from fedpriv.flower.state import NodeStates
from fedpriv.flower.worker import Worker

Parcel = tuple[int, str, RecordDict]  # a node's index, a message's type and its content

_CONNECT_SECONDS, _START_SECONDS = 10, 600
# The thread that would keep a failed relay alive is Flower's, and it is no daemon.
_RELAY = """
import os, traceback
from fedpriv.flower.relay import main
try:
    main()
except BaseException:
    traceback.print_exc()
os._exit(1)
"""


def run_on_ray(server: ServerApp, node: Node, states: NodeStates, own: Mapping[str, object]) -> None:
    """The server runs in this thread. `own` has the user's objects among those of `node`, by their keys."""
    nodes = len(states.records)
    launch = launch_for(nodes, node.device)
    threads = 1 if launch.cluster else max(1, min(torch.get_num_threads(), cpu_count()) // launch.workers)
    with _relay(launch) as relay:
        relay.send_app(Worker(node, own, threads))
        relay.ask(
            [(index, f"{MessageType.QUERY}.load", kept) for index, kept in enumerate(states.records)], _START_SECONDS
        )
        with states.away(
            lambda: relay.ask([(index, f"{MessageType.QUERY}.save", RecordDict()) for index in range(nodes)])
        ):
            serve(server, _RelayGrid(relay, nodes))


def launch_for(nodes: int, device: torch.device) -> Launch:
    gpus = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    if cluster := _cluster():
        return Launch(nodes, nodes, gpus, cluster)
    return Launch(nodes, min(nodes, cpu_count()), gpus, None)  # each worker holds all the records


def check_cluster() -> None:
    """Ray would go on trying a wrong address for many minutes."""
    host, _, port = (_cluster() or "").removeprefix("ray://").rpartition(":")
    if not port.isdecimal():  # there is no cluster, or Ray is to find it
        return
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise UserError(
            f"RAY_ADDRESS: nothing answers at {_cluster()} ({error}). Start that cluster, or unset it for a local Ray."
        ) from error


def _cluster() -> str | None:
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") else address


def environment(folder: Path, cluster: str | None) -> dict[str, str]:
    """The relay's, which Ray's processes inherit. It also prepares `folder`."""
    settings = {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_HOME": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` it would upload the current folder
        "PYTHONPATH": os.pathsep.join(str(Path(each).absolute()) for each in sys.path),
    }
    if cluster is not None:
        return os.environ | settings
    # Without this file in its home, a Ray head asks cloud metadata services where it runs, usage statistics or not.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return os.environ | {
        **settings,
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_worker_niceness": "0",  # by default any other busy process starves them
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps it to loopback
        "RAY_AUTH_MODE": "token",  # which other users of this machine can reach
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }


@dataclass(frozen=True)
class _Relay:
    connection: Connection
    log: Path

    def send_app(self, build: Callable[[], ClientApp]) -> None:
        with self._alive():
            self.connection.send_bytes(cloudpickle.dumps(build))

    def send(self, parcels: Sequence[Parcel], timeout: float | None = None) -> list[RecordDict | Error]:
        """A `UserError` or `RunError` of a client is raised here, as it would be in one process."""
        with self._alive():
            self.connection.send(parcels)
            if not self.connection.poll(timeout):
                raise RunError(f"Ray's workers did not start in {timeout} s. On a cluster, all of it must be free.")
            answers: list[RecordDict | Error] = self.connection.recv()
        for answer in answers:
            if isinstance(answer, Error) and answer.code in RAISED:
                raise RAISED[answer.code](answer.reason)
        return answers

    def ask(self, parcels: Sequence[Parcel], timeout: float | None = None) -> list[RecordDict]:
        contents = []
        for answer in self.send(parcels, timeout):
            if isinstance(answer, Error):
                raise RunError(f"A Ray worker failed: {answer.reason}")
            contents.append(answer)
        return contents

    @contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            said = "\n".join(self.log.read_text(errors="replace").strip().splitlines()[-3:])
            raise RunError(f"Flower's Simulation Runtime has stopped. Its log ends:\n{said}") from error


class _RelayGrid(InProcessGrid):
    def __init__(self, relay: _Relay, nodes: int) -> None:
        super().__init__(ClientApp(), nodes)
        self._relay = relay

    def deliver(self, messages: Iterable[Message]) -> list[Message]:
        sent = list(messages)
        parcels = [(each.metadata.dst_node_id - FIRST_NODE, each.metadata.message_type, each.content) for each in sent]
        return [Message(answer, reply_to=each) for each, answer in zip(sent, self._relay.send(parcels), strict=True)]


@contextmanager
def _relay(launch: Launch) -> Iterator[_Relay]:
    # Not under TMPDIR, which is often too long for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="fedpriv-", dir=os.environ.get("RAY_TMPDIR", "/tmp")) as folder:
        (ours, theirs), log = Pipe(), Path(folder, "relay.log")
        with theirs, log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _RELAY, str(theirs.fileno()), folder],
                env=environment(Path(folder), launch.cluster),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        with ours, process:
            try:
                ours.send(launch)
                yield _Relay(ours, log)
            finally:
                with suppress(psutil.NoSuchProcess):
                    (family := psutil.Process(process.pid)).suspend()
                    end_descendants(family)
                process.kill()
