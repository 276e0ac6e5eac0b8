"""ChaCha8Rand (c2sp.org/chacha8rand), the generator behind Go's seeded test randomness.

cryptography has ChaCha with 20 rounds only.
"""

import struct
from functools import cache

_CONSTANTS = struct.unpack("<4I", b"expand 32-byte k")
_QUARTER_ROUNDS = [(i, 4 + i, 8 + i, 12 + i) for i in range(4)] + [
    (i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4) for i in range(4)
]
_MASK = 0xFFFFFFFF
_OUTPUT_BYTES = 992  # of each iteration's 1024; the rest is the next key


def _block(key: tuple[int, ...], counter: int) -> list[int]:
    x = [*_CONSTANTS, *key, counter, 0, 0, 0]
    for a, b, c, d in _QUARTER_ROUNDS * 4:
        for total, addend, mixed, bits in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
            x[total] = (x[total] + x[addend]) & _MASK
            word = x[mixed] ^ x[total]
            x[mixed] = (word << bits | word >> 32 - bits) & _MASK
    # Unlike ChaCha itself, only the key is added back.
    x[4:12] = [(word + added) & _MASK for word, added in zip(x[4:12], key, strict=True)]
    return x


@cache
def _iteration(number: int) -> bytes:
    key = struct.unpack("<8I", _iteration(number - 1)[_OUTPUT_BYTES:] if number else bytes(32))
    blocks = [_block(key, counter) for counter in range(16)]
    words = [block[i] for at in (0, 4, 8, 12) for i in range(16) for block in blocks[at : at + 4]]
    return struct.pack("<256I", *words)


def stream(size: int) -> bytes:
    """The first `size` bytes for a seed of zeros."""
    count = -(-size // _OUTPUT_BYTES)
    return b"".join(_iteration(number)[:_OUTPUT_BYTES] for number in range(count))[:size]
