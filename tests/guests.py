"""A small Flower app, whose parts a test can change."""

from dataclasses import dataclass, field
from functools import partial

import torch
from federations import Blobs
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

import fedpriv
from fedpriv.experiment.keys.scenario import read_scenario
from fedpriv.experiment.staging.setup import set_up
from fedpriv.experiment.staging.world import World

BLOBS = Blobs().load()


def network():
    return nn.Sequential(nn.Linear(8, 24), nn.ReLU(), nn.Linear(24, 3))


@dataclass
class Guest:
    """Client `i` holds `4 + 2i` records."""

    network: object = network
    optimizer: object = field(default_factory=lambda: partial(torch.optim.SGD, lr=0.1))
    loss: object = nn.functional.cross_entropy
    batch_size: int = 4
    epochs: int = 1
    augment: object = lambda x: x
    after: object = lambda model, message, context: None
    examples: object = len
    mods: tuple = ()

    def records(self, context, part=BLOBS.train):
        client = context.node_config["partition-id"]
        rows = slice(12 * client, 12 * client + 4 + 2 * client)
        return part.x[rows], part.y[rows]

    def loaded(self, message):
        model = self.network()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        return model

    def train(self, message, context):
        model, (x, y) = self.loaded(message), self.records(context)
        optimizer = self.optimizer(model.parameters())
        for _ in range(self.epochs):
            for rows in torch.randperm(len(y)).split(self.batch_size):
                optimizer.zero_grad()
                self.loss(model(self.augment(x[rows])), y[rows]).backward()
                optimizer.step()
        self.after(model, message, context)
        metrics = MetricRecord({"num-examples": self.examples(y), "secret": float(x.sum())})
        return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)

    def evaluate(self, message, context):
        x, y = self.records(context, BLOBS.test)
        self.loss(self.loaded(message)(x), y)
        return Message(RecordDict(), reply_to=message)

    def app(self):
        app = ClientApp()
        app.train(mods=list(self.mods))(self.train)
        app.evaluate()(self.evaluate)
        return app


def hosting(guest=None, anyway=False, **settings):
    algorithm = fedpriv.FlowerApp(app=(guest or Guest()).app(), attack_anyway=anyway)
    return {"algorithm": algorithm, "clients": 4, "rounds": 2, "seed": 0} | settings


def hosted(guest=None, **settings):
    config = read_scenario(hosting(guest, **settings)).config("run", 0)
    return set_up(World(config, config.load()))
