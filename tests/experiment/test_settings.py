from pathlib import Path

import pytest

import fedpriv
from fedpriv import UserError
from fedpriv.experiment.keys import catalog, choices
from fedpriv.experiment.keys.layers import Layer
from fedpriv.experiment.keys.resolve import describe, resolve
from fedpriv.experiment.keys.scenario import read_scenario

SCENARIO = """
rounds: 7
privacy.epsilon: 4
privacy.delta: 1e-6
model: {name: mlp, hidden: [5]}
arms:
  plain:
  central: {privacy: central, rounds: 9}
  local: {privacy: {name: local, unit: instance}}
"""


@pytest.fixture
def scenario(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text(SCENARIO)
    return path


def test_the_caller_beats_the_arm_and_the_arm_beats_the_scenario(scenario):
    arms = read_scenario({"scenario": scenario}).arms
    assert [config.rounds for config in arms.values()] == [7, 9, 7]
    assert arms["plain"].privacy == fedpriv.NoPrivacy()
    assert arms["local"].privacy == fedpriv.Local(unit="instance", epsilon=4, delta=1e-6)

    arms = read_scenario({"scenario": scenario, "rounds": 2, "privacy.epsilon": 1, "model": "linear"}).arms
    assert {(config.rounds, config.model) for config in arms.values()} == {(2, fedpriv.Linear())}
    assert arms["central"].privacy.epsilon == 1


def test_an_object_brings_all_of_its_own_settings(scenario):
    arms = read_scenario({"scenario": scenario, "privacy": fedpriv.Central(noise_multiplier=1)}).arms
    assert arms["local"].privacy == fedpriv.Central(noise_multiplier=1)


def test_arms_and_repeats_share_a_federation_but_no_noise(scenario):
    read = read_scenario({"scenario": scenario, "repeats": 2, "seed": 5})
    configs = [read.config(arm, repeat) for repeat in range(2) for arm in read.arms]
    assert len({config.seed for config in configs}) == 6
    assert [config.federation_seed == configs[0].federation_seed for config in configs] == [True] * 3 + [False] * 3
    alone = read_scenario({"scenario": scenario, "seed": 5, "arms": ["local"]})
    assert (list(alone.arms), alone.config("local", 0)) == (["local"], configs[2])


def test_without_a_seed_each_run_draws_a_long_one():
    first, second = read_scenario({}).seed, read_scenario({}).seed
    assert first != second
    assert first.bit_length() > 90


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group in catalog.GROUPS for name in catalog.files(group)]
)
def test_every_choice_is_described_exported_and_survives_its_own_config(group, name):
    assert catalog.description(catalog.find(group, name)).endswith(".")
    factory = choices.named(group, name)
    assert factory is None or getattr(fedpriv, factory.__name__) is factory
    config = resolve([Layer.of({group: name, "data.path": Path("somewhere"), "observer.column": 0})])
    assert describe(config)[group]["name"] == name
    assert resolve([Layer.of(describe(config))]) == config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rounds: [", "cannot be read as YAML"),
        ("rounds: 1\nrounds: 2", "duplicate key"),
        ("", "is empty"),
        ("- rounds", "holds a list"),
        ("privacy.epsilom: 0.1\narms: {a: {privacy: local}}", "Did you mean privacy.epsilon"),
        ("privacy: ''", "there is no choice"),
        ("out: here", "out: "),
        ("privacy.epsilon: 1", "privacy=none has no such setting"),
        ("privacy: {name: local, clip: 1}\nprivacy.clip: 2", "given twice"),
        ("arms: {../up: {}}", "cannot name a folder"),
        ("arms: {=SUM(1): {}}", "cannot name a folder"),
        ("arms: {a: {}, A: {}}", "more than case"),
        ("arms: {a: {seed: 1}}", "must not share noise"),
        ("arms: {a: {privacy: local}, b: {privacy.clip: 2}}", "privacy=none has no such setting"),
    ],
)
def test_a_faulty_scenario_file_is_refused(scenario, text, message):
    scenario.write_text(text)
    with pytest.raises(UserError, match=message):
        read_scenario({"scenario": scenario})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_scenario_saved_on_windows_reads_the_same(scenario, encoding):
    clean = read_scenario({"scenario": scenario, "seed": 0})
    scenario.write_text(SCENARIO, encoding, newline="\r\n")
    assert read_scenario({"scenario": scenario, "seed": 0}) == clean


def test_typed_objects_are_checked_too():
    with pytest.raises(UserError, match=r"privacy\.epsilon: -1"):
        read_scenario({"privacy": fedpriv.Central(epsilon=-1)})
    with pytest.raises(UserError, match="model: a Central cannot serve"):
        read_scenario({"model": fedpriv.Central()})
