import pytest
import torch
from federations import Spy, play, prepared, small, trained
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp import ServerApp, strategy
from stops import assert_same, whole_and_killed
from torch.testing import assert_close

import fedpriv
from fedpriv import UserError
from fedpriv.flower import run_in_process

UNEVEN = {"partition": "dirichlet", "clients": 7, "algorithm": {"name": "fedavg", "batch_size": 500}}


def under_flower(setup, chosen):
    """The strategy's own loop, with clients that take the same step."""
    client, server, results, layout, node = ClientApp(), ServerApp(), [], setup.world.layout, setup.node

    @client.train()
    def train(message, context):
        weights, who = layout.join(message.content["arrays"].to_torch_state_dict()), context.node_config["partition-id"]
        task = weights.float(), node.records.x, node.records.y, [node.group(1, who)], node.plan.rule
        after = weights.double() - next(node.engine.train(*task)).full()[0]
        metrics = MetricRecord({"num-examples": int(node.holdings.sizes[who])})
        return Message(RecordDict({"arrays": ArrayRecord(layout.split(after)), "metrics": metrics}), reply_to=message)

    start = ArrayRecord(setup.world.model.state_dict())
    server.main()(lambda grid, context: results.append(chosen.start(grid, start, num_rounds=3)))
    run_in_process(server, client, nodes=7)
    return layout.join(results[0].arrays.to_torch_state_dict()).float()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FedAvgM", {"server_momentum": 0.9}),
        ("FedAdam", {"eta": 0.05}),
        ("FedYogi", {}),
        ("FedAdagrad", {}),
        ("FedMedian", {}),
        ("FedTrimmedAvg", {"beta": 0.3}),
        ("Krum", {"num_malicious_nodes": 1}),
        ("MultiKrum", {"num_malicious_nodes": 1, "num_nodes_to_select": 3}),
    ],
)
def test_a_strategy_gives_the_model_that_it_gives_in_flower(name, options):
    setup = prepared(**UNEVEN, aggregator={"name": name, **options}, nodes=2)
    expected = under_flower(setup, getattr(strategy, name)(fraction_evaluate=0, **options))
    play(setup)
    assert_close(setup.coordinator.weights, expected, atol=1e-4, rtol=0)
    assert (expected - trained(**UNEVEN)).abs().max() > 1e-3


def mean(updates, weights):
    return weights @ updates / weights.sum()


class OnMean:
    on_mean = True

    def __call__(self, updates, weights):
        (only,) = updates
        return only


@pytest.mark.parametrize("placement", ["central", "distributed"])
def test_a_rule_on_the_mean_gets_all_the_noise(placement):
    privacy = {"name": placement, "noise_multiplier": 1000}
    plain, ruled = (trained(privacy=privacy, aggregator=each, model="mlp", rounds=1) for each in (None, OnMean()))
    assert float(ruled.std()) == pytest.approx(float(plain.std()), rel=0.1) and plain.std() > 5


@pytest.mark.parametrize("unit", ["user", "instance"])
def test_under_local_dp_a_rule_gets_what_the_server_sees(unit):
    privacy = fedpriv.Local(unit=unit, noise_multiplier=1)
    setup = prepared(
        privacy=privacy, aggregator=lambda updates, weights: updates.median(0).values, server=Spy(), rounds=1
    )
    before = setup.coordinator.weights.clone()
    play(setup)
    seen = torch.stack([each.update for each in setup.server.seen])
    assert_close(before - setup.coordinator.weights, 0.1 * seen.median(0).values)


def test_a_rule_that_is_the_mean_changes_nothing_even_with_dropouts():
    settings = {"partition": "dirichlet", "threat": {"dropouts": 0.3}, "nodes": 3}
    assert_close(trained(**settings, aggregator=mean), trained(**settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aggregator": "fedmedian", "privacy": fedpriv.Central(noise_multiplier=1)}, "under central DP"),
        ({"aggregator": mean, "privacy": fedpriv.Distributed(noise_multiplier=1)}, "under distributed DP"),
        ({"aggregator": type("Mine", (strategy.FedAdam,), {}), "secure_aggregation": "ideal"}, "secure aggregation"),
        ({"aggregator": "krum", "algorithm": "dssgd"}, "DSSGD"),
        ({"aggregator": "fedadam", "algorithm.optimizer": "adam"}, "itself a server optimizer"),
        ({"aggregator": "krum", "aggregator.fraction_train": 0.5}, "Set cohort"),
        ({"aggregator": "krum", "aggregator.bad": 1}, "no argument bad"),
        ({"aggregator": "bulyan", "aggregator.num_malicious_nodes": 5}, "no model for 12 replies"),
        ({"aggregator": "krum", "client": "passive_membership"}, "others' mean"),
        ({"aggregator": "median"}, "Choose from fedavg"),
        ({"aggregator": strategy.FedProx(proximal_mu=1)}, "proximal-mu"),
        ({"aggregator": strategy.QFedAvg(0.1)}, "train_loss"),
        ({"aggregator": LegacyFedAvg}, "legacy"),
        ({"aggregator": strategy.DifferentialPrivacyServerSideFixedClipping}, "DP wrappers"),
    ],
)
def test_what_would_break_or_mislead_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        prepared(**settings)


def test_a_strategy_with_state_resumes(tmp_path):
    settings = small(aggregator={"name": "fedyogi", "eta": 0.1}, rounds=5, checkpoint_seconds=0)
    whole, broken = whole_and_killed(tmp_path, 4, **settings)
    assert_same(fedpriv.resume(broken), whole)
