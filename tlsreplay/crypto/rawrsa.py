"""RSA with chosen padding (RFC 8017), which cryptography cannot do.

`pow` is not constant-time: this is for test keys only.
"""

from typing import Any

from cryptography.hazmat.primitives.asymmetric import rsa

from tlsreplay.crypto.hashing import digest, xor


def padding_size(public_key: Any, message_size: int) -> int:
    return int((public_key.key_size + 7) // 8 - 3 - message_size)


def encrypt(public_key: Any, message: bytes, padding: bytes) -> bytes:
    """§7.2.1. `padding` is `padding_size` bytes, none of them zero."""
    return encrypt_block(public_key, b"\0\2" + padding + b"\0" + message)


def encrypt_block(public_key: Any, block: bytes) -> bytes:
    """§5.1.1, for a block of the size of the modulus."""
    numbers = public_key.public_numbers()
    return int(pow(int.from_bytes(block), numbers.e, numbers.n)).to_bytes(len(block))


def sign_pss(private_key: Any, hash_name: str, hashed: bytes, salt: bytes) -> bytes:
    """§8.1.1 and §9.1.1."""
    bits = private_key.key_size - 1
    h = digest(hash_name, bytes(8) + hashed + salt)
    block = (b"\1" + salt).rjust((bits + 7) // 8 - len(h) - 1, b"\0")
    counters = range(len(block) // len(h) + 1)
    mask = b"".join(digest(hash_name, h + counter.to_bytes(4)) for counter in counters)
    encoded = int.from_bytes(xor(block, mask[: len(block)]) + h + b"\xbc") % (1 << bits)
    return sign_block(private_key, encoded.to_bytes(bits // 8 + 1))


def sign_block(private_key: Any, block: bytes) -> bytes:
    """§5.2.1, for a block of the size of the modulus."""
    key, encoded = private_key.private_numbers(), int.from_bytes(block)
    mod_p, mod_q = pow(encoded, key.dmp1, key.p), pow(encoded, key.dmq1, key.q)
    signature = mod_q + key.q * (key.iqmp * (mod_p - mod_q) % key.p)
    return int(signature).to_bytes(len(block))


def private_key(p: int, q: int, d: int, e: int) -> Any:
    """Raises ValueError. It is not validated, which takes 40 ms."""
    crt = rsa.rsa_crt_dmp1(d, p), rsa.rsa_crt_dmq1(d, q), rsa.rsa_crt_iqmp(p, q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, *crt, rsa.RSAPublicNumbers(e, p * q))
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)
