"""Bugs to plant in the product's code. Each takes pytest's `monkeypatch`."""

import math
from dataclasses import replace

import torch

from fedpriv.engine import cohort
from fedpriv.federation.node import Node
from fedpriv.privacy import plan
from fedpriv.privacy.channel import GaussianChannel
from fedpriv.privacy.placements import Private
from fedpriv.privacy.workload import Ledger
from fedpriv.rng import Key


def half_the_noise(patch):
    normal = GaussianChannel._normal
    patch.setattr(GaussianChannel, "_normal", lambda self, std, key: normal(self, std / 2, key))


def no_clipping(patch):
    sums = cohort._clipped_sums
    patch.setattr(plan, "clip_scales", lambda norms, clip: torch.ones_like(norms))
    patch.setattr(cohort, "_clipped_sums", lambda records, clip, rates: sums(records, math.inf, rates))


def noise_reused_across_rounds(patch):
    child = Key.child

    def without_the_round(self, purpose, *numbers):
        return child(self, purpose, *numbers[purpose in ("noise", "pooled noise") :])

    patch.setattr(Key, "child", without_the_round)


def weights_by_record_count(patch):
    """They average 1, so only clients that are larger than the rest exceed the sensitivity."""
    patch.setattr(Private, "_summing_weights", lambda self, work: work.sizes / work.sizes.mean())


def ledger_reset_each_round(patch):
    charge = Ledger.charge

    def afresh(self, cohort):
        self.rounds, self.turns[:] = 0, 0
        charge(self, cohort)

    patch.setattr(Ledger, "charge", afresh)


def turns_reset_each_round(patch):
    """The rounds are still counted, so the mechanism is sound and only its claim is wrong."""
    charge = Ledger.charge

    def afresh(self, cohort):
        self.turns[:] = 0
        charge(self, cohort)

    patch.setattr(Ledger, "charge", afresh)


def norm_leaves_out_the_last_layer(patch):
    sums = cohort._clipped_sums

    def partly(records, clip, rates):
        last = max(name for name in records if name.endswith("weight"))
        clipped, broken = sums({name: each for name, each in records.items() if name != last}, clip, rates)
        return clipped | sums({last: records[last]}, math.inf, rates)[0], broken

    patch.setattr(cohort, "_clipped_sums", partly)


def no_pooled_noise(patch):
    """Only the clients that the server watches still add theirs."""
    send = Node._send

    def without(self, node, shift, clients):
        return send(self, node, replace(shift, order=replace(shift.order, pooled=shift.order.pooled[:0])), clients)

    patch.setattr(Node, "_send", without)


def noise_shared_by_all_clients(patch):
    child = Key.child

    def without_the_client(self, purpose, *numbers):
        return child(self, purpose, *(numbers[:1] if purpose == "noise" else numbers))

    patch.setattr(Key, "child", without_the_client)


def scaled_noise(where, factor):
    def bug(patch):
        normal = GaussianChannel._normal

        def partly(self, std, key):
            noise = normal(self, std, key)
            noise[where] *= factor
            return noise

        patch.setattr(GaussianChannel, "_normal", partly)

    return bug
