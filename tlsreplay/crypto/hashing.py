"""Hashes and HMAC by name."""

from collections.abc import Callable

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.hmac import HMAC

HASHES: dict[str, hashes.HashAlgorithm] = {
    kind.name: kind
    for kind in (
        hashes.MD5(),
        hashes.SHA1(),
        hashes.SHA224(),
        hashes.SHA256(),
        hashes.SHA384(),
        hashes.SHA512(),
    )
}
# Before TLS 1.2 the handshake is hashed with both, and the two digests are joined.
MD5_SHA1 = "md5+sha1"


def digest(name: str, data: bytes) -> bytes:
    return hashes.Hash.hash(HASHES[name], data)


def hmac(name: str, key: bytes, data: bytes) -> bytes:
    state = HMAC(key, HASHES[name])
    state.update(data)
    return state.finalize()


def hmac_with(name: str, key: bytes) -> Callable[[bytes], bytes]:
    """For many messages under one key, which is then set up only once."""
    keyed = HMAC(key, HASHES[name])

    def mac(data: bytes) -> bytes:
        state = keyed.copy()
        state.update(data)
        return state.finalize()

    return mac


def size_of(name: str) -> int:
    return HASHES[name].digest_size


def xor(left: bytes, right: bytes) -> bytes:
    return (int.from_bytes(left) ^ int.from_bytes(right)).to_bytes(len(left))


def ssl3_pads(hash_name: str) -> tuple[bytes, bytes]:
    size = 48 if hash_name == "md5" else 40
    return b"\x36" * size, b"\x5c" * size
