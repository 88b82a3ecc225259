"""`runtime=flower`. Ray takes seconds to start, so only two tests start it, and each checks much."""

import pickle
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import psutil
import pytest
import torch
from federations import prepared, small
from loopback import confine, is_gone, listening, until
from torch.testing import assert_close

import fedpriv
from fedpriv import UserError
from fedpriv.experiment.state import State
from fedpriv.experiment.training import train
from fedpriv.flower import run_in_process, server_app, simulation


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    confine(monkeypatch, tmp_path / "home")
    return tmp_path / "home"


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


def test_two_nodes_go_on_from_a_local_state_and_ctrl_c_leaves_nothing(home):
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
        seen["hosts"] = listening(started)
        seen["folder"] = Path(next(each for each in started if each.parent() == psutil.Process()).cmdline()[-1])
        assert seen["folder"].is_dir()

    with pytest.raises(KeyboardInterrupt):
        train(remote.setup, stop_after(3, look), remote)
    assert_close(remote.setup.coordinator.weights, local.setup.coordinator.weights)
    assert [len(node) for node in seen["kept"]] == [6, 6]
    assert_close(seen["kept"], local.nodes.state_dict())
    assert seen["hosts"] == {"127.0.0.1"}
    until(lambda: all(map(is_gone, seen["processes"])), 10)
    assert not seen["folder"].exists()
    assert [each.name for each in home.iterdir()] == ["ray_bootstrap_config.yaml"]


def test_one_node_matches_local_and_a_mistake_on_it_is_a_user_error():
    weights = {}

    def run(runtime):
        setup = prepared(privacy="local", client=Counting(from_round=3), runtime=runtime)
        train(setup, lambda line: weights.update({(runtime, line.round): setup.coordinator.weights.clone()}))

    run("local")
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # as the classes of a script are
    try:
        with pytest.raises(UserError, match=r"^client: it changed its own attributes"):
            run("flower")
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert_close(weights["flower", 2], weights["local", 2])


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
            return simulation.client_app(pickle.loads(parcel) if is_fresh else setup.node)(message, context)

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
        app = simulation._worker_app(node, {"client": node.behavior.groups[0].behavior}, torch.get_num_threads())
        cohort = next(setup.briefing.cohorts())
        run_in_process(server_app(lambda nodes: setup.coordinator.play(cohort, nodes.exchange)), app, 1)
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
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UserError, match=r"pip install 'fedpriv\[ray\]'"):
        fedpriv.run(**small(runtime="flower"), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
