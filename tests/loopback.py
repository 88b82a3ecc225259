"""Keeping Ray and Flower's servers to this machine, and out of the user's home."""

import os
import socket
import sysconfig
import time
from contextlib import suppress

import psutil
import pytest

from fedpriv.flower.relay import end_descendants

needs_servers = pytest.mark.skipif(
    not os.environ.get("FEDPRIV_TEST_SUPERNODES"),
    reason="It starts a cluster or SuperNodes, which takes minutes in all. Set FEDPRIV_TEST_SUPERNODES=1.",
)


def confine(monkeypatch, home):
    """For every process that the test starts."""
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")  # or Ray asks cloud metadata services
    settings = {
        "HOME": str(home),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    for name in ("RAY_ADDRESS", "FLWR_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(processes):
    hosts = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            hosts |= {each.laddr.ip for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    return {host.removeprefix("::ffff:") for host in hosts}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        end_descendants(process)
        process.kill()
        process.wait()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
