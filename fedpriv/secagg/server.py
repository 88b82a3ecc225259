"""The server's side of one aggregation. It holds public keys, sealed mail and the shares that clients revealed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from fedpriv.secagg.graph import Graph
from fedpriv.secagg.mail import PAIR_MASKS, SELF_MASK, Ask, Letters, Mail, Request, Stage, Words
from fedpriv.secagg.primitives import KEY_BYTES, KeyPair, add_masks, combine


@dataclass(frozen=True, eq=False)
class Aggregation:
    """After `open`, send each client its inbox with the model, add up the masked vectors, and `unmask` the sum."""

    graph: Graph
    ask: Ask
    keys: Letters
    inboxes: Mail  # of the clients that shared their secrets

    @staticmethod
    def open(graph: Graph, ask: Ask) -> "Aggregation":
        answers = ask(Request(Stage.KEYS, graph.threshold, {client: {} for client in graph.neighbors}))
        keys = {client: letters[client] for client, letters in answers.items()}
        rosters = {client: {peer: keys[peer] for peer in graph.neighbors[client] if peer in keys} for client in keys}
        sealed = ask(Request(Stage.SHARES, graph.threshold, rosters))
        inboxes = {
            client: {peer: sealed[peer][client] for peer in sealed[client] if peer in sealed} for client in sealed
        }
        return Aggregation(graph, ask, keys, inboxes)

    def unmask(self, total: Words, bindings: Mapping[int, bytes]) -> bool:
        """Take the masks off `total`, in place. `bindings` has an entry for each client whose vector is in it.

        False if too many clients have gone. If they went before this stage, no share is even asked for.
        """
        if len(bindings) < self.graph.quorum:
            return False
        wanted = {
            client: {peer: SELF_MASK if peer in bindings else PAIR_MASKS for peer in (client, *self.inboxes[client])}
            for client in bindings
        }
        answers = self.ask(Request(Stage.UNMASKING, self.graph.threshold, wanted))
        shares = defaultdict[int, list[bytes]](list)
        for letters in answers.values():
            for owner, share in letters.items():
                shares[owner].append(share)
        owners = {owner for letters in wanted.values() for owner in letters}
        if len(answers) < self.graph.quorum or any(len(shares[owner]) < self.graph.threshold for owner in owners):
            return False

        for owner in owners:
            secret = combine(shares[owner][: self.graph.threshold])
            if owner in bindings:
                add_masks(total, [(secret, False)], bindings[owner])
                continue
            pair = KeyPair(secret)
            for peer in self.inboxes[owner].keys() & bindings.keys():  # whose masks this dropout left uncancelled
                add_masks(total, [(pair.agree(self.keys[peer][KEY_BYTES:]), owner < peer)], bindings[peer])
        return True
