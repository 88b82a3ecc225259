"""The apps of `flwr run`: in this process, where messages can be read and changed, and once on real SuperNodes."""

import copy
import json
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import psutil
import pytest
import torch
from federations import Blobs
from flwr.app import Context, Message, RecordDict
from flwr.cli.build import build_fab_from_files
from flwr.common.config import validate_config
from loopback import confine, free_port, kill, listening, needs_servers, until
from safetensors.torch import load_file
from torch.testing import assert_close

import fedpriv
from fedpriv import RunError, UserError, app
from fedpriv.experiment.deployed.site import Budget
from fedpriv.federation.messages import Assignment, Order
from fedpriv.flower import superlink, tickets
from fedpriv.flower.grid import FIRST_NODE, RUN, InProcessGrid, gather, identify
from fedpriv.flower.records import pack_order, unpack_order, unpack_reply

SHARED = "data=npz clients=3 model=linear federation_seed=0"
LOCAL = "privacy=local privacy.clip=0.01 privacy.noise_multiplier="
SIZE = 27  # of the model


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A file for each client with its own 40 records, and one with all."""
    monkeypatch.setattr(superlink, "POLL_SECONDS", 0)
    monkeypatch.setattr(tickets, "user_state_path", lambda name: tmp_path / "state")
    blobs = Blobs().load()
    for name, rows in {"all": slice(None), **{each: slice(40 * each, 40 * each + 40) for each in range(3)}}.items():
        train, test = {"x_train": blobs.train.x[rows], "y_train": blobs.train.y[rows]}, blobs.test
        np.savez(tmp_path / f"{name}.npz", **train, x_test=test.x, y_test=test.y)
    return tmp_path


def settings_of(data, name, more):
    return f"{SHARED} records=40 rounds=2 data.path={data / f'{name}.npz'} {more}"


def node_config(data, client, more):
    return {"client-id": client, "settings": settings_of(data, client, more), "ledger": str(data / f"ledger{client}")}


def turns_of(data, client):
    return json.loads((data / f"ledger{client}").read_text())["turns"]


class Wire(InProcessGrid):
    """Keeps every message and its reply. `is_dead` says which go unanswered."""

    def __init__(self, configs, is_dead=lambda client, message: False):
        super().__init__(app.client, len(configs))
        for context, config in zip(self._contexts.values(), configs, strict=True):
            context.node_config = config
        self.is_dead, self.log = is_dead, []
        identify()

    def push_messages(self, messages):
        for message in messages:
            name = message.metadata.__dict__["_message_id"] = next(self._ids)
            if not self.is_dead(message.metadata.dst_node_id - FIRST_NODE, message):
                self._replies[name] = self.deliver([message])[0]
                self.log.append((message, self._replies[name]))
        return [message.metadata.message_id for message in messages]

    def turns(self):
        return [(sent, reply) for sent, reply in self.log if sent.metadata.message_type == "train"]


def deploy(data, more, wire=None, out="run"):
    wire = wire or Wire([node_config(data, client, more) for client in range(3)])
    config = {"settings": settings_of(data, "all", more), "out": str(data / out), "timeout": 0.05}
    app.server(wire, Context(RUN, 1, {}, RecordDict(), config))
    return fedpriv.load(data / out), wire


def weights_of(folder):
    return load_file(folder / "model.safetensors")


def simulated(data, rounds):
    settings = {"data": {"name": "npz", "path": data / "all.npz"}, "clients": 3, "model": "linear", "rounds": rounds}
    return weights_of(fedpriv.run(**settings, federation_seed=0, out=data / "simulated").folder)


def ask(wire, **changes):
    """Sends client 0 an order that no honest server made."""
    everyone = np.array([0])
    order = replace(Order(1, (Assignment(torch.zeros(SIZE), everyone),), everyone[:0], everyone[:0]), **changes)
    return gather(wire, [Message(pack_order(order, 0), FIRST_NODE, "train")], 0)[0]


def test_without_noise_it_trains_the_model_of_a_simulation(data):
    expected = simulated(data, rounds=2)
    for sums in ("none", "protocol"):
        assert_close(weights_of(deploy(data, f"secure_aggregation={sums}", out=sums)[0].folder), expected)


@pytest.mark.parametrize("privacy", ["local", "central", "distributed"])
def test_under_dp_no_diagnostic_reaches_the_server_and_no_cohort_a_client(data, privacy):
    result, wire = deploy(data, f"privacy={privacy}")
    assert 1.9 < result.summary.privacy.epsilon <= 2 and result.report.exists()
    assert len(wire.turns()) == 6
    for sent, reply in wire.turns():
        order, diagnostics = unpack_order(sent.content)[0], unpack_reply(reply.content).diagnostics
        assert (diagnostics.loss, diagnostics.records, dict(diagnostics.events)) == (0, 0, {})
        assert len(order.clients) == 1 and not len(order.apart) and not len(order.pooled)
        assert (order.request is not None) == (privacy == "distributed")


@pytest.mark.parametrize(
    "more",
    [
        "privacy=local algorithm=fedavg records=[70,40,15]",  # a wrong count must not show as a failure
        "privacy=local privacy.unit=instance algorithm=fedavg records=[70,40,15]",
        "privacy=central privacy.clip_quantile=0.5 cohort=1 rounds=6",
        "algorithm=dssgd algorithm.download=0.5",
        "aggregator=fedmedian",
    ],
)
def test_other_mechanisms_run_with_no_client_lost(data, more):
    result, wire = deploy(data, more)
    assert wire.turns() and not any(reply.has_error() for _, reply in wire.log)
    assert "dropouts" not in result.summary.events


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pathspec")
def test_the_project_is_a_flower_app_that_ships_no_code():
    root = Path(__file__).parents[2]
    files = {name: root / name for name in ("pyproject.toml", "README.md", "fedpriv/app.py")}
    bundle = ZipFile(BytesIO(build_fab_from_files(files)[0]))
    assert sorted(bundle.namelist()) == [".info/CONTENT", "README.md", "pyproject.toml"]
    assert validate_config(tomllib.loads(bundle.read("pyproject.toml").decode()), project_dir=root)[0]


def test_a_client_adds_its_own_noise_anew_whatever_the_order_says(data):
    wire, me = Wire([node_config(data, 0, f"{LOCAL}1000 rounds=40")]), np.array([0])
    roles = [{}, {"sybils": me}, {"colluders": me}, {"pooled": me}] * 10
    sent = torch.stack([unpack_reply(ask(wire, **each).content).apart[0] for each in roles])
    assert len(sent.unique(dim=0)) == 40  # though the round is the same
    assert float(sent.std()) == pytest.approx(10, rel=0.15)


def test_a_client_keeps_its_own_clip(data):
    wire = Wire([node_config(data, 0, f"{LOCAL}0")])
    assert "do not allow the clip" in ask(wire, clip=100.0).error.reason
    assert float(unpack_reply(ask(wire).content).apart[0].norm()) == pytest.approx(0.01)


@pytest.mark.parametrize("weights", [torch.zeros(SIZE).half(), torch.zeros(1, SIZE)])
def test_a_client_trains_only_in_its_own_precision_and_shape(data, weights):
    reply = ask(Wire([node_config(data, 0, f"{LOCAL}1")]), assignments=(Assignment(weights, np.array([0])),))
    assert "27 float32 weights" in reply.error.reason


def test_central_dp_takes_no_credit_for_cohorts_that_the_traffic_shows(data):
    privacy = deploy(data, "privacy=central cohort=1 rounds=6")[0].summary.privacy
    assert (privacy.sampling_rate, privacy.steps) == (1, 2)


class Jitter(fedpriv.Defense):
    def transform(self, update, key, memory):
        return update + torch.randn_like(update)


def test_a_defense_draws_anew_though_each_process_starts_from_one_seed(data):
    wire, sent = Wire([node_config(data, 0, f"defense._target_={__name__}.Jitter")]), []
    for _ in range(2):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            sent.append(unpack_reply(ask(wire).content).apart[0])
    assert not torch.equal(*sent)


def test_a_budget_outlives_the_run_that_spent_it(data):
    deploy(data, "privacy=local")
    with pytest.raises(UserError, match=r"has spent 2 turn"):
        deploy(data, "privacy=local", out="again")
    assert "they are spent" in ask(Wire([node_config(data, 0, "privacy=local")])).error.reason


@pytest.mark.parametrize("change", ["rounds=9", "privacy.epsilon=8", "privacy.unit=instance", "records=30"])
def test_a_ledger_serves_only_the_settings_that_it_began_with(data, change):
    assert not ask(Wire([node_config(data, 0, "privacy=local")])).has_error()
    reason = ask(Wire([node_config(data, 0, f"privacy=local {change}")])).error.reason
    assert f"1 turn(s) under other settings ({change.partition('=')[0].partition('.')[0]})" in reason
    assert turns_of(data, 0) == 1


@pytest.mark.parametrize("text", ["", "0", '{"turns": -5, "settings": {}}'])
def test_a_damaged_ledger_grants_nothing(data, text):
    (data / "ledger0").write_text(text)
    assert "cannot be read" in ask(Wire([node_config(data, 0, "privacy=local")])).error.reason


def test_turns_that_come_at_once_get_no_more_than_the_budget(data):
    budget = Budget(5, {}, data / "ledger0")
    with ThreadPoolExecutor(8) as pool:
        refusals = [turn.exception() for turn in [pool.submit(budget.charge) for _ in range(8)]]
    assert refusals.count(None) == turns_of(data, 0) == 5


class Doubling(Wire):
    """Hands client 0 each message twice, each time with the same state, as Flower does if both come at once."""

    def __init__(self, configs):
        super().__init__(configs)
        self.seconds = []

    def deliver(self, messages):
        (message,), twin = messages, copy.deepcopy(self._contexts[FIRST_NODE])
        replies = super().deliver(messages)
        if message.metadata.dst_node_id == FIRST_NODE:
            self.seconds.append(app.client(copy.deepcopy(message), twin))
        return replies


def test_no_stage_of_a_secure_sum_is_answered_twice_under_the_same_secrets(data):
    more = "secure_aggregation=protocol rounds=1"
    wire = Doubling([node_config(data, client, more) for client in range(3)])
    assert_close(weights_of(deploy(data, more, wire)[0].folder), simulated(data, rounds=1))
    _, other_keys, *later = wire.seconds
    assert all(other_keys.content["mail"] != reply.content.get("mail") for _, reply in wire.log)
    assert ["one message at a time" in reply.error.reason for reply in later] == [True] * 3
    assert len(list(data.glob("state/tickets/*"))) == 1  # that of the keys which nobody used


def test_a_memory_cannot_be_set_back(data):
    more = "algorithm=dssgd algorithm.download=0.5"
    wire = Doubling([node_config(data, client, more) for client in range(3)])
    deploy(data, more, wire)
    assert [reply.has_error() for reply in wire.seconds] == [False, False, True]  # it remembers from its first turn on


def test_a_share_of_noise_is_sent_only_under_enough_masks(data, monkeypatch):
    assert "only masked" in ask(Wire([node_config(data, 0, "privacy=distributed")])).error.reason
    monkeypatch.setattr("fedpriv.secagg.graph.degree_and_threshold", lambda clients, tolerance: (2, 1))
    with pytest.raises(RunError, match="threshold of at least 3"):
        deploy(data, "privacy=distributed")


def test_a_node_needs_settings_and_a_ledger_of_its_own(data):
    for key in ("settings", "ledger", "client-id"):
        config = node_config(data, 0, "privacy=local")
        del config[key]
        assert key in ask(Wire([config])).error.reason


def test_the_text_of_an_error_stays_on_the_node(data):
    (data / "1.npz").write_text("not an archive")
    with pytest.raises(RunError, match=r"cannot take part: it failed, and the cause is in its own log\.$"):
        deploy(data, "privacy=local")


def test_other_settings_or_too_few_nodes_stop_it_before_round_1(data):
    configs = [node_config(data, client, f"privacy=local privacy.epsilon={2 + client}") for client in range(3)]
    with pytest.raises(UserError, match="privacy: client 1 has other settings"):
        deploy(data, "privacy=local privacy.epsilon=2", Wire(configs))
    with pytest.raises(RunError, match="Only 2 of 3"):
        deploy(data, "privacy=local", Wire(configs[:2]))
    assert not list(data.glob("ledger*")) and not (data / "run").exists()


@pytest.mark.parametrize(
    "setting", ["secure_aggregation=ideal", "server=readout", "audit=canaries", "threat.dropouts=0.1", "seed=1"]
)
def test_what_only_a_simulator_can_do_is_refused(data, setting):
    with pytest.raises(UserError, match=f"^{setting.partition('=')[0].partition('.')[0]}: .*(flwr run|simulation)"):
        deploy(data, setting)


@pytest.mark.parametrize("answered", [1, 2, 3, 4])
def test_a_node_that_dies_at_any_stage_is_a_counted_dropout_or_a_clear_error(data, answered):
    def run(more, out):
        def is_dead(client, message):
            return client == 2 and sum(sent.metadata.dst_node_id == FIRST_NODE + 2 for sent, _ in wire.log) >= answered

        wire = Wire([node_config(data, client, more) for client in range(3)], is_dead)
        return deploy(data, more, wire, out)[0].summary

    summary = run("secure_aggregation=protocol tolerance.dropouts=0.34", "tolerant")
    assert summary.events["dropouts"] == (1 if answered == 4 else 2) and summary.accuracy > 0.6
    assert "Client 2 dropped out in round 1: no reply within 0.05 s." in summary.notes
    with pytest.raises(RunError, match=r"Round 1: too few clients are left .* Client 2 dropped out"):
        run("secure_aggregation=protocol", "strict")


@pytest.fixture
def flwr_run(data, monkeypatch):
    """Runs the project on a SuperLink and three SuperNodes. `meanwhile` gets the nodes' processes."""
    confine(monkeypatch, data / "home")
    address, project, started = f"127.0.0.1:{(port := free_port())}", data / "project", []
    (data / "home/.flwr").mkdir()
    (data / "home/.flwr/config.toml").write_text(f'[superlink.test]\naddress = "{address}"\ninsecure = true\n')
    project.mkdir()
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(Path(__file__).parents[2] / name, project)

    def start(*command):
        started.append(psutil.Popen(list(map(str, command)), cwd=data))
        return started[-1]

    def run(more, timeout, meanwhile=lambda nodes: None):
        local, nodes = ("--insecure", "--host", "127.0.0.1", "--port"), []
        link = start("flower-superlink", *local, port)
        until(lambda: listening([link]))
        for client in range(3):
            config = " ".join(f"{key}={value!r}" for key, value in node_config(data, client, more).items())
            nodes.append(
                start("flower-supernode", *local, free_port(), "--superlink", address, "--node-config", config)
            )
        config = f"settings='{settings_of(data, 'all', more)}' out='{data / 'run'}' timeout={timeout}"
        command = start("flwr", "run", project, "test", "--stream", "--run-config", config)
        meanwhile(nodes)
        assert command.wait(600) == 0
        assert listening(psutil.Process().children(recursive=True)) == {"127.0.0.1"}
        return fedpriv.load(data / "run").summary

    yield run
    for process in started:
        kill(process)


@needs_servers
def test_flwr_run_sums_securely_on_three_supernodes(data, flwr_run):
    assert flwr_run("secure_aggregation=protocol rounds=1", timeout=300).federation.secure_aggregation
    assert_close(weights_of(data / "run"), simulated(data, rounds=1))


@needs_servers
def test_a_supernode_that_is_killed_is_counted_and_the_others_keep_their_ledgers(data, flwr_run):
    def meanwhile(nodes):
        until((data / "ledger2").exists, 300)
        kill(nodes[2])

    summary = flwr_run("privacy=local", timeout=90, meanwhile=meanwhile)
    assert summary.events["dropouts"] >= 1 and any("Client 2 dropped out" in note for note in summary.notes)
    assert [turns_of(data, client) for client in range(3)] == [2, 2, 1]
