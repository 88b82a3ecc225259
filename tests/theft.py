"""A client's update and an attack on it, for the tests of the analytic attacks."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from fedpriv.attacks.guess import Reconstruction
from fedpriv.behaviors.defenses import TopK
from fedpriv.data import Mnist5k
from fedpriv.engine import Group, Layout, Rule, engine_for
from fedpriv.federation.defense import simulate
from fedpriv.federation.views import Prior, SeenUpdate
from fedpriv.rng import Key
from fedpriv.scoring.reconstruction import match, summarize
from fedpriv.space import Space

KEY = Key.from_seed(31)


@cache
def digits():
    data = Mnist5k().load()
    order = KEY.generator().permutation(len(data.train))
    return data.space, data.train.x[order], data.train.y[order]


@cache
def table(classes):
    """Continuous columns whose units differ a hundredfold."""
    y = torch.from_numpy(KEY.child("y").generator().integers(classes, size=1500))
    x = KEY.child("x").normal(1500, 24) + KEY.child("means").normal(classes, 24)[y]
    return Space((24,), classes), x * torch.logspace(-1, 1, 24) + 0.5, y


@cache
def colours():
    """Random 8-bit images, normalised differently in each channel."""
    space = Space((3, 8, 8), 4, is_image=True, mean=(0.4, 0.5, 0.6), std=(0.2, 0.25, 0.3))
    pixels = torch.from_numpy(KEY.child("pixels").generator().integers(256, size=(800, 3, 8, 8))) / 255
    return space, space.encode(pixels), torch.arange(800) % 4


@dataclass
class Theft:
    """The first 400 records are the attacker's, and the victim has some of the rest."""

    prior: Prior
    x: torch.Tensor
    y: torch.Tensor

    @staticmethod
    def on(data, build):
        space, x, y = data
        with KEY.child("model").as_torch_default():
            model = build(space)
        return Theft(Prior(model, space, x[:400], y[:400]), x[400:], y[400:])

    @property
    def weights(self):
        return Layout.of(self.prior.model).read(self.prior.model)

    def seen(self, attack, recipe, clients=1):
        """The mean of the updates of `clients` that share the recipe's records."""
        attack.check(self.prior, recipe)
        crafted = attack.craft(self.weights, self.prior, recipe, KEY.child("craft"))
        sent = self.weights if crafted is None else crafted
        steps = (np.arange(recipe.steps * recipe.batch_size) % recipe.records).reshape(recipe.steps, clients, -1)
        groups = [Group(list(steps[:, client]), KEY.child("client", client)) for client in range(clients)]
        engine = engine_for(self.prior.model, self.x[:2], "loop")
        chunks = engine.train(sent, self.x, self.y, groups, Rule(recipe.lr, recipe.record_clip))
        updates = torch.cat([chunk.full() for chunk in chunks])
        if recipe.keep < 1:
            updates = simulate(TopK(recipe.keep), updates, KEY)
        if recipe.update_clip is not None:
            updates *= (recipe.update_clip / updates.norm(dim=1, keepdim=True)).clamp(max=1)
        update = updates.mean(0) + recipe.noise * KEY.child("noise").normal(len(sent))
        return SeenUpdate(0, tuple(range(clients)), sent, update, recipe)

    def score(self, guess, records):
        summary = summarize([match(guess, self.x[:records], self.y[:records], self.prior)])
        assert summary["non_finite"] == 0
        return summary

    def run(self, attack, recipe, clients=1):
        (guess,) = attack.reconstruct([self.seen(attack, recipe, clients)], self.prior, KEY.child("attack"))
        if recipe.record_clip is not None:  # the attack takes the batch for a Poisson sample, and a run would cut it
            guess = Reconstruction(guess.x[: recipe.records], guess.y[: recipe.records])
        return self.score(guess, recipe.records)
