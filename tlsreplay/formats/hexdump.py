"""Flows to text, byte for byte as Go's crypto/tls tests write them, and that exact form back.

Full rows all have one width, so both directions work on columns and never loop over bytes.
"""

import struct
from binascii import hexlify
from collections.abc import Iterable, Iterator

from tlsreplay.formats.transcript import ROW_BYTES, Flow
from tlsreplay.sides import peer_of

_BLANK_ROW = b" " * 60 + b"|" + b" " * ROW_BYTES + b"|\n"
_WIDTH = len(_BLANK_ROW)
_HEX_COLUMNS = [10 + 3 * i + (i >= 8) + digit for i in range(ROW_BYTES) for digit in (0, 1)]
_ASCII_COLUMN = 61
_BLOCK_ROWS = 2048  # few enough to stay in the processor's cache
PRINTABLE = bytes(byte if 32 <= byte <= 126 else ord(".") for byte in range(256))


def write(flows: Iterable[Flow]) -> Iterator[bytes]:
    """The text of a transcript, in pieces."""
    step = _BLOCK_ROWS * ROW_BYTES
    for number, flow in enumerate(flows, 1):
        yield f">>> Flow {number} ({flow.sender} to {peer_of(flow.sender)})\n".encode()
        for offset in range(0, len(flow.data), step):
            yield _rows(flow.data[offset : offset + step], offset)


def read_exact_rows(text: bytes, start: int, end: int) -> bytes | None:
    """The bytes of a flow if `text[start:end]` is just what `write` would give for them."""
    blocks = []
    step = _BLOCK_ROWS * _WIDTH
    for position in range(start, end, step):
        rows = text[position : min(position + step, end)]
        digits = b"".join([rows[i : i + 48] for i in range(10, len(rows), _WIDTH)])
        try:
            data = bytes.fromhex(digits.decode("ascii"))
        except ValueError:
            return None
        if _rows(data, (position - start) // _WIDTH * ROW_BYTES) != rows:
            return None
        blocks.append(data)
    return b"".join(blocks)


def _rows(data: bytes, offset: int) -> bytes:
    count, left = divmod(len(data), ROW_BYTES)
    whole = data[: count * ROW_BYTES]
    out = bytearray(_BLANK_ROW * count)
    if count:
        starts = range(offset, offset + len(whole), ROW_BYTES)
        offsets = hexlify(struct.pack(f">{count}I", *starts))
        digits, letters = hexlify(whole), whole.translate(PRINTABLE)
        for i in range(8):
            out[i::_WIDTH] = offsets[i::8]
        for i, column in enumerate(_HEX_COLUMNS):
            out[column::_WIDTH] = digits[i :: 2 * ROW_BYTES]
        for i in range(ROW_BYTES):
            out[_ASCII_COLUMN + i :: _WIDTH] = letters[i::ROW_BYTES]
    if left:
        last = data[-left:]
        halves = hexlify(last[:8], " "), hexlify(last[8:], " ")
        out += b"%08x  %-25b%-25b|%b|\n" % (offset + len(whole), *halves, last.translate(PRINTABLE))
    return bytes(out)
