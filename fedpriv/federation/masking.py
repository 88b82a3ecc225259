"""A wave's messages as the vectors that the masking protocol sums."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fedpriv.federation.messages import Order, Reply
from fedpriv.privacy.plan import Plan
from fedpriv.privacy.workload import Ints
from fedpriv.secagg import Host, Words

_SPARE_BITS = 6  # beyond the ring's, which let the experimenter count the coordinates that wrap


@dataclass(frozen=True, eq=False)
class Vector:
    """A message's integers, and after them twice the votes on an adaptive clip, which must be hidden too."""

    words: Words

    @staticmethod
    def zero(plan: Plan) -> "Vector":
        assert plan.ring_bits is not None, "only integers can be masked"
        return Vector(np.zeros(len(plan.zero()) + 1, np.uint32 if plan.ring_bits + _SPARE_BITS <= 32 else np.uint64))

    @staticmethod
    def of(masked: Tensor) -> "Vector":
        """From a sum of covered replies. They are signed only because torch cannot add unsigned words."""
        return Vector(masked.numpy().view(f"u{masked.element_size()}"))

    def cover(self, reply: Reply) -> Reply:
        """The reply with these masks on it."""
        plain = np.append(reply.total.numpy(force=True), round(2 * reply.votes)).astype(self.words.dtype)
        return replace(reply, total=torch.from_numpy((plain + self.words).view(self._signed)), votes=0.0)

    def read(self) -> tuple[Tensor, float]:
        """The sum of the messages and of the votes, once the masks are off."""
        values = torch.from_numpy(self.words.view(self._signed)).long()
        return values[:-1], int(values[-1]) / 2

    @property
    def _signed(self) -> str:
        return f"i{self.words.itemsize}"


def bindings(order: Order, bind: bool) -> dict[int, bytes]:
    """What each client's masks depend on beside its keys: with `bind`, the model that it was sent (Pasquini et al.)."""
    found: dict[int, bytes] = {}
    for each in order.assignments:
        if len(each.clients):
            digest = hashlib.sha256(each.weights.numpy(force=True).tobytes()).digest() if bind else b""
            found |= dict.fromkeys(each.clients.tolist(), digest)
    return found


def mask(plan: Plan, order: Order, present: Ints, host: Host, bind: bool) -> tuple[Vector, Ints]:
    """The sum of these clients' masks, and those of them that got this far and do not refuse."""
    assert order.request is not None
    vector, inboxes, bound = Vector.zero(plan), order.request.mail, bindings(order, bind)
    asked = [client for client in present.tolist() if client in inboxes]
    masked = [client for client in asked if host.members[client].mask(inboxes[client], bound[client], vector.words)]
    return vector, np.array(masked, np.int64)
