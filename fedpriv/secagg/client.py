"""A client's side of one aggregation. Where it answers None it refuses, and so counts as a dropout."""

import secrets
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag

from fedpriv.secagg.mail import PAIR_MASKS, SELF_MASK, Letters, Mail, Request, Stage, Words
from fedpriv.secagg.primitives import KEY_BYTES, SECRET_BYTES, SHARE_BYTES, KeyPair, add_masks, seal, split, unseal


def _fresh() -> bytes:
    """From the operating system, so that no replayed round meets the same masks. No result depends on them."""
    return secrets.token_bytes(SECRET_BYTES)


@dataclass(repr=False)
class Member:
    """All of it is secret. Each stage is answered once and in order, so no mask ever covers two vectors."""

    client: int
    threshold: int
    done: Stage = Stage.KEYS
    sealing_secret: bytes = field(default_factory=_fresh)  # never shared, so a dropout's mail stays sealed
    pair_secret: bytes = field(default_factory=_fresh)
    self_secret: bytes = field(default_factory=_fresh)
    roster: Letters = field(default_factory=dict)  # the neighbors' public keys for masks
    seals: Letters = field(default_factory=dict)
    shares: Letters = field(default_factory=dict)  # of both secrets of each neighbor, and of its own

    def keys(self) -> Letters:
        return {self.client: KeyPair(self.sealing_secret).public + KeyPair(self.pair_secret).public}

    def share(self, roster: Letters) -> Letters | None:
        if not self._enter(Stage.SHARES) or self.client in roster or len(roster) + 1 < self.threshold:
            self._quit()
            return None
        sealing = KeyPair(self.sealing_secret)
        self.seals = {peer: sealing.agree(keys[:KEY_BYTES]) for peer, keys in roster.items()}
        self.roster = {peer: keys[KEY_BYTES:] for peer, keys in roster.items()}
        halves = (split(secret, len(roster) + 1, self.threshold) for secret in (self.self_secret, self.pair_secret))
        self.shares[self.client], *theirs = map(b"".join, zip(*halves, strict=True))
        return {peer: seal(self.seals[peer], self.client, both) for peer, both in zip(roster, theirs, strict=True)}

    def mask(self, inbox: Letters, binding: bytes, vector: Words) -> bool:
        """Add its masks to `vector`: one of its own, and one that each neighbor in `inbox` will cancel."""
        if not self._enter(Stage.UPDATE) or len(inbox) + 1 < self.threshold or not self._open(inbox):
            self._quit()
            return False
        pair = KeyPair(self.pair_secret)
        seeds = [(pair.agree(self.roster[peer]), self.client < peer) for peer in inbox]
        add_masks(vector, [(self.self_secret, True), *seeds], binding)
        return True

    def reveal(self, wanted: Letters) -> Letters | None:
        """A share of one secret of each client, and never of the other: the two together would strip its masks."""
        delivered = {client for client, secret in wanted.items() if secret == SELF_MASK}
        is_sound = wanted.keys() <= self.shares.keys() and self.client in delivered and len(delivered) >= self.threshold
        if not self._enter(Stage.UNMASKING) or not is_sound or not set(wanted.values()) <= {SELF_MASK, PAIR_MASKS}:
            self._quit()
            return None
        return {
            client: self.shares[client][:SHARE_BYTES] if client in delivered else self.shares[client][SHARE_BYTES:]
            for client in wanted
        }

    def _open(self, inbox: Letters) -> bool:
        try:
            self.shares |= {peer: unseal(self.seals[peer], peer, sealed) for peer, sealed in inbox.items()}
        except (InvalidTag, KeyError):
            return False
        return True

    def _enter(self, stage: Stage) -> bool:
        is_next, self.done = stage == self.done + 1, stage
        return is_next

    def _quit(self) -> None:
        self.done = Stage.UNMASKING


@dataclass
class Host:
    """The clients of one node, in the aggregation that is under way."""

    members: dict[int, Member] = field(default_factory=dict)

    def answer(self, request: Request) -> Mail:
        if request.stage == Stage.KEYS:
            self.members = {client: Member(client, request.threshold) for client in request.mail}
            return {client: member.keys() for client, member in self.members.items()}
        act = Member.share if request.stage == Stage.SHARES else Member.reveal
        answers = {client: act(self.members[client], letters) for client, letters in request.mail.items()}
        return {client: letters for client, letters in answers.items() if letters is not None}
