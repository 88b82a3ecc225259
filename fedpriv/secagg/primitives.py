"""X25519, HKDF-SHA256, AES-GCM and AES-CTR from `cryptography`, and Shamir's shares from `shamirs`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import shamirs
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedpriv.secagg.mail import Words

SECRET_BYTES = 16
KEY_BYTES = 32
PRIME = 2**130 - 5  # above every secret
_INDEX_BYTES, _VALUE_BYTES = 4, 17
SHARE_BYTES = _INDEX_BYTES + _VALUE_BYTES


class KeyPair:
    """Grown from a short secret, so that sharing the secret shares the key."""

    def __init__(self, secret: bytes) -> None:
        self._private = X25519PrivateKey.from_private_bytes(_derive(secret, b"key pair"))

    @property
    def public(self) -> bytes:
        return self._private.public_key().public_bytes_raw()

    def agree(self, public: bytes) -> bytes:
        return _derive(self._private.exchange(X25519PublicKey.from_public_bytes(public)), b"agreement")


def seal(key: bytes, sender: int, plain: bytes) -> bytes:
    """A key serves one letter each way, so the sender is nonce enough. It also keeps a letter from being sent back."""
    return AESGCM(key).encrypt(sender.to_bytes(12), plain, None)


def unseal(key: bytes, sender: int, sealed: bytes) -> bytes:
    """Raises `InvalidTag` for a letter that was changed or misdelivered."""
    return AESGCM(key).decrypt(sender.to_bytes(12), sealed, None)


def add_masks(total: Words, seeds: Iterable[tuple[bytes, bool]], binding: bytes) -> None:
    """Add each seed's key stream to `total`, or subtract it where its flag is false. Another binding, other streams."""
    zeros, stream = bytes(total.nbytes), np.empty_like(total)
    for seed, positive in seeds:
        cipher = Cipher(algorithms.AES(_derive(seed, b"mask" + binding)), modes.CTR(bytes(16)))
        cipher.encryptor().update_into(zeros, stream.data.cast("B"))
        (np.add if positive else np.subtract)(total, stream, out=total)


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    shares = shamirs.shares(int.from_bytes(secret), max(count, 2), PRIME, threshold)  # it deals no fewer than two
    return [share.index.to_bytes(_INDEX_BYTES) + share.value.to_bytes(_VALUE_BYTES) for share in shares[:count]]


def combine(shares: Sequence[bytes]) -> bytes:
    """Lagrange's formula at zero. The library's own inverts each factor apart, which would be most of a round."""
    points = {int.from_bytes(share[:_INDEX_BYTES]): int.from_bytes(share[_INDEX_BYTES:]) for share in shares}
    weighted = (y * pow(x * math.prod(k - x for k in points if k != x), -1, PRIME) for x, y in points.items())
    return (math.prod(points) * sum(weighted) % PRIME).to_bytes(SECRET_BYTES)


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), KEY_BYTES, None, purpose).derive(secret)
