"""`runtime=flower`. Ray takes seconds to start, so only one test does so by default, and it checks much."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cloudpickle
import psutil
import pytest
import torch
from elsewhere import elsewhere
from federations import prepared, small, trained
from loopback import confine, free_port, is_gone, kill, listening, needs_servers, until
from torch.testing import assert_close

import fedpriv
from fedpriv import UserError
from fedpriv.experiment.keys import devices
from fedpriv.experiment.running.state import State
from fedpriv.experiment.running.training import train
from fedpriv.flower import client_app, run_in_process, server_app, simulation
from fedpriv.flower.relay import Launch
from fedpriv.flower.worker import Worker


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    confine(monkeypatch, tmp_path / "home")
    return tmp_path / "home"


@pytest.fixture
def one_core():
    allowed = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(allowed[:1])
    yield allowed[:1]
    psutil.Process().cpu_affinity(allowed)


@pytest.fixture
def cluster(monkeypatch):
    """A Ray that claims six CPUs and a GPU."""
    port, sizes = free_port(), ("--num-cpus=6", "--num-gpus=1", "--object-store-memory=200000000")
    with TemporaryDirectory(dir="/tmp") as folder:
        command = ["ray", "start", "--head", "--block", "--include-dashboard=false", "--node-ip-address=127.0.0.1"]
        head = psutil.Popen([*command, f"--port={port}", f"--temp-dir={folder}", *sizes])
        try:
            until(lambda: any(each.name() == "raylet" for each in head.children()))
            monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{port}")
            yield head
        finally:
            kill(head)


def workers_among(processes):
    return [each for each in processes if not is_gone(each) and "ClientAppActor" in " ".join(each.cmdline())]


@dataclass
class Counting:
    """A client that keeps its state where it should not."""

    turns: int = 0
    from_round: int = 1

    def start(self, briefing):
        return self

    def plays(self, clients):
        return clients

    def act(self, turn):
        self.turns += turn.round >= self.from_round


def stop_after(round, then=lambda: None):
    def on_round(line):
        if line.round == round:
            then()
            raise KeyboardInterrupt

    return on_round


def test_two_nodes_go_on_from_a_local_state_and_ctrl_c_leaves_nothing(home, one_core):
    algorithm = {"name": "dssgd", "download": 0.5, "schedule": "asynchronous"}
    settings = {"algorithm": algorithm, "privacy": "distributed", "secure_aggregation": "protocol", "nodes": 2}
    local, remote = (State.of(prepared(**settings, rounds=4, runtime=each)) for each in ("local", "flower"))
    with pytest.raises(KeyboardInterrupt):
        train(local.setup, stop_after(1), local)
    remote.load_state_dict(pickle.loads(pickle.dumps(local.state_dict())))
    with pytest.raises(KeyboardInterrupt):
        train(local.setup, stop_after(3), local)

    before, seen = set(psutil.Process().children(recursive=True)), {}

    def look():
        seen["kept"] = remote.nodes.state_dict()
        seen["processes"] = started = set(psutil.Process().children(recursive=True)) - before
        seen["hosts"], seen["workers"] = listening(started), workers_among(started)
        assert all(each.cpu_affinity() == one_core for each in started)
        seen["folder"] = Path(next(each for each in started if each.parent() == psutil.Process()).cmdline()[-1])
        assert seen["folder"].is_dir()

    with pytest.raises(KeyboardInterrupt):
        train(remote.setup, stop_after(3, look), remote)
    assert_close(remote.setup.coordinator.weights, local.setup.coordinator.weights)
    assert [len(node) for node in seen["kept"]] == [6, 6]
    assert_close(seen["kept"], local.nodes.state_dict())
    assert seen["hosts"] == {"127.0.0.1"} and len(seen["workers"]) == 1
    until(lambda: all(map(is_gone, seen["processes"])), 10)
    assert not seen["folder"].exists()
    assert [each.name for each in home.iterdir()] == ["ray_bootstrap_config.yaml"]


@needs_servers
@pytest.mark.parametrize(("nodes", "gpus"), [(1, 0), (2, 1)])
def test_a_cluster_matches_local_with_a_worker_for_each_node_and_outlives_the_run(cluster, monkeypatch, nodes, gpus):
    launch, weights = replace(simulation.launch_for(nodes, torch.device("cpu")), gpus=gpus), {}
    monkeypatch.setattr(simulation, "launch_for", lambda *_: launch)

    def run(runtime):
        def on_round(line):
            weights[runtime, line.round] = setup.coordinator.weights.clone()
            if runtime == "flower":
                assert len(workers_among(cluster.children(recursive=True))) == nodes
                assert listening(cluster.children(recursive=True)) == {"127.0.0.1"}
                assert free_gpus(os.environ["RAY_ADDRESS"]) == 1 - gpus

        setup = prepared(privacy="local", client=Counting(from_round=2), runtime=runtime, nodes=nodes)
        train(setup, on_round)

    run("local")
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as the classes of a script are
    try:
        with pytest.raises(UserError, match=r"^client: it changed its own attributes"):
            run("flower")
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert_close(weights["flower", 1], weights["local", 1])
    until(lambda: not workers_among(cluster.children(recursive=True)), 60)
    assert free_gpus(os.environ["RAY_ADDRESS"]) == 1


def free_gpus(address):
    program = f"import ray; ray.init({address!r}); print(ray.available_resources().get('GPU', 0))"
    return float(subprocess.check_output([sys.executable, "-c", program]).split()[-1])


@pytest.mark.parametrize(
    ("machines", "workers", "gpus", "started", "each"),
    [
        ([{"CPU": 64}], 2, 0, 2, (32, 0)),
        ([{}, {"CPU": 8}, {"CPU": 4}], 3, 0, 3, (4, 0)),
        ([{"CPU": 4, "GPU": 1}], 100, 0, 4, (1, 0)),
        ([{"CPU": 3, "GPU": 1}], 3, 1, 3, (1, 0.3333)),
        ([{"CPU": 64}, {"CPU": 16, "GPU": 4}], 4, 1, 4, (4, 1)),
    ],
)
def test_flower_starts_about_a_worker_a_node_and_they_share_the_gpus(machines, workers, gpus, started, each):
    share = Launch(workers, workers, gpus, "cluster").share(machines)
    assert (share["num_cpus"], share["num_gpus"]) == each
    usable = [machine for machine in machines if "CPU" in machine and ("GPU" in machine or not gpus)]
    fitting = [min(machine[key[4:7].upper()] // size for key, size in share.items() if size) for machine in usable]
    assert sum(fitting) == started


def test_a_cluster_without_a_gpu_is_refused_for_a_run_on_one():
    with pytest.raises(UserError, match="device=cpu"):
        Launch(2, 2, 1, "cluster").share([{"CPU": 8}])


@pytest.mark.parametrize("privacy", ["local", "distributed"])
def test_a_worker_trains_on_the_device_at_the_precision_of_the_run(monkeypatch, privacy):
    expected = trained(privacy=privacy, nodes=2)
    with elsewhere() as gpu:
        monkeypatch.setattr(devices, "resolve", lambda name: gpu.device)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        setup = prepared(privacy=privacy, nodes=2)
        worker = Worker(setup.node, {}, torch.get_num_threads())
        torch.backends.cudnn.allow_tf32 = True  # as in a fresh process
        play_on(worker(), setup, rounds=3)
    assert gpu.work.total() and not torch.backends.cudnn.allow_tf32
    assert_close(setup.coordinator.weights, expected, atol=1e-4, rtol=0)


def play_on(app, setup, rounds):
    def program(nodes):
        for cohort in islice(setup.briefing.cohorts(), rounds):
            setup.coordinator.play(cohort, nodes.exchange)

    run_in_process(server_app(program), app, setup.world.config.nodes)


def test_ray_is_kept_to_this_machine_whatever_the_environment_says(monkeypatch, tmp_path):
    switches = ("FLWR_TELEMETRY_ENABLED", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    for name in switches:
        monkeypatch.setenv(name, "1")
    environment = simulation.environment(tmp_path, cluster=None)
    assert [environment[name] for name in switches] == ["0"] * 3
    assert environment["HOME"] == environment["FLWR_HOME"] == str(tmp_path)
    assert (tmp_path / "ray_bootstrap_config.yaml").exists()


@pytest.mark.parametrize("client", ["gradient_ascent", "passive_membership", "vigilant"])
def test_our_clients_keep_no_state_that_a_fresh_worker_would_lack(client):
    def played(is_fresh):
        setup, found = prepared(client=client, algorithm="fedavg"), {}
        parcel, state = cloudpickle.dumps(setup.node), State.of(setup)

        def app(message, context):
            return client_app(pickle.loads(parcel) if is_fresh else setup.node)(message, context)

        def program(nodes):
            for _, cohort in zip(range(3), setup.briefing.cohorts(), strict=False):
                setup.coordinator.play(cohort, nodes.exchange)
            found.update(nodes.memories())

        run_in_process(server_app(program), app, 1, state.nodes.records)
        return setup.coordinator.weights, found

    assert_close(played(is_fresh=True), played(is_fresh=False), equal_nan=True)


def test_a_script_that_only_reads_its_briefing_is_not_taken_to_keep_state():
    class Doubling(fedpriv.ScriptedClient):
        def act(self, turn):
            return 2 * turn.train(turn.weights)

    def play(client):
        setup = prepared(client=client, privacy="local")
        node = pickle.loads(cloudpickle.dumps(setup.node))
        play_on(Worker(node, {"client": node.behavior.groups[0].behavior}, torch.get_num_threads())(), setup, rounds=1)
        return setup.coordinator.ledger.rounds

    assert play(Doubling()) == 1
    with pytest.raises(UserError, match="changed its own attributes"):
        play(Counting())


def test_what_cannot_travel_is_refused_before_a_folder_is_made(tmp_path, monkeypatch):
    class Saving(Counting):
        def state_dict(self):
            return torch.tensor(self.turns)

    class Locked(Counting):
        def start(self, briefing):
            self.lock = threading.Lock()
            return self

    for client, reason in ((Saving(), "state of its own"), (Locked(), "cannot be pickled")):
        with pytest.raises(UserError, match=reason):
            fedpriv.run(**small(client=client, runtime="flower"), out=tmp_path / "run")
    with socket.socket() as deaf, monkeypatch.context() as patch:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("RAY_ADDRESS", f"127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(UserError, match="RAY_ADDRESS: nothing answers"):
            fedpriv.run(**small(runtime="flower"), out=tmp_path / "run")
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match=r"pip install 'fedpriv\[ray\]'"):
        fedpriv.run(**small(runtime="flower"), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
