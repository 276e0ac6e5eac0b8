"""Flows to text, byte for byte as Go's crypto/tls tests write them, and that exact form back.

Full rows all have one width, so both directions work on columns and never loop over bytes.
"""

import struct
from binascii import hexlify
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from tlsreplay import limits
from tlsreplay.formats.transcript import ROW_BYTES, Flow
from tlsreplay.sides import CLIENT, SERVER, peer_of

_BLANK_ROW = b" " * 60 + b"|" + b" " * ROW_BYTES + b"|\n"
_WIDTH = len(_BLANK_ROW)
_BLOCK_ROWS = 1024  # few enough to stay in the processor's cache
# For each byte of a row: where its first digit stands, and where its letter does.
_COLUMNS = [(i, 10 + 3 * i + (i >= 8), 61 + i) for i in range(ROW_BYTES)]
_DIGITS = hexlify(bytes(range(256)))
_HIGH_DIGIT, _LOW_DIGIT = _DIGITS[::2], _DIGITS[1::2]
PRINTABLE = bytes(byte if 32 <= byte <= 126 else ord(".") for byte in range(256))

_Block = tuple[bytes, int, bytes]  # the text before it, its offset in its flow, and its bytes


def write(flows: Iterable[Flow]) -> Iterator[bytes]:
    """The text of a transcript, in pieces."""
    step = _BLOCK_ROWS * ROW_BYTES
    blocks: list[_Block] = []
    size = 0
    for number, flow in enumerate(flows, 1):
        for offset in range(0, len(flow.data) or 1, step):
            data = flow.data[offset : offset + step]
            blocks.append((_header(number, flow) if offset == 0 else b"", offset, data))
            size += len(data) + ROW_BYTES
            if size >= step:
                yield _text(blocks)
                blocks, size = [], 0
    yield _text(blocks)


def _header(number: int, flow: Flow) -> bytes:
    return f">>> Flow {number} ({flow.sender} to {peer_of(flow.sender)})\n".encode()


def readable_start(flows: Sequence[Flow]) -> Sequence[Flow]:
    """As much of the flows as fits in a file that is within the limits of the reader."""
    size, lines = limits.FILE_BYTES, limits.LINES
    for index, flow in enumerate(flows[: limits.FLOWS]):
        size, lines = size - len(_header(index + 1, flow)), lines - 1
        rows, room = -(-len(flow.data) // ROW_BYTES), min(size // _WIDTH, lines)
        if rows > room:
            part = [Flow(flow.sender, flow.data[: room * ROW_BYTES])] if room > 0 else []
            return [*flows[:index], *part]
        size, lines = size - rows * _WIDTH, lines - rows
    return flows[: limits.FLOWS]


def read_exact(text: bytes) -> list[Flow] | None:
    """The flows of a file that is just what `write` would give for them, as most files are.

    None also if it has a long flow, which `read_exact_rows` reads with less memory.
    """
    flows, start = list[Flow](), 0
    while start < len(text) and len(flows) < limits.FLOWS:
        end = text.find(b"\n>>> ", start, start + limits.MIB) + 1 or len(text)
        header, _, rows = text[start : min(end, start + limits.MIB)].partition(b"\n")
        if end - start > limits.MIB or not (data := _bytes_in(rows)):
            return None
        flows.append(Flow(SERVER if header.endswith(b"client)") else CLIENT, data))
        start = end
    start = 0
    for piece in write(flows):
        if not text.startswith(piece, start):
            return None
        start += len(piece)
    return flows if start == len(text) else None


def read_exact_rows(text: bytes, start: int, end: int) -> bytes | None:
    """The bytes of a flow if `text[start:end]` is just what `write` would give for them."""
    blocks = []
    step = _BLOCK_ROWS * _WIDTH
    for position in range(start, end, step):
        rows = text[position : min(position + step, end)]
        data = _bytes_in(rows)
        if _text([(b"", (position - start) // _WIDTH * ROW_BYTES, data)]) != rows:
            return None
        blocks.append(data)
    return b"".join(blocks)


def _bytes_in(rows: bytes) -> bytes:
    """Empty unless each row has only hex digits and spaces where its bytes should stand."""
    digits = b"".join([rows[i : i + 48] for i in range(10, len(rows), _WIDTH)])
    try:
        return bytes.fromhex(digits.decode("ascii"))
    except ValueError:
        return b""


def _text(blocks: Sequence[_Block]) -> bytes:
    """A column costs much the same at any height, so short flows are filled in together."""
    # A bytearray takes a slice from another without copying it first.
    whole, out = bytearray(), bytearray()
    for _, offset, data in blocks:
        count = len(data) // ROW_BYTES
        whole += data[: count * ROW_BYTES]
        out += memoryview(_blank_block(offset))[: count * _WIDTH]
    for i, digit, letter in _COLUMNS if whole else ():
        column = whole[i::ROW_BYTES]
        out[digit::_WIDTH] = column.translate(_HIGH_DIGIT)
        out[digit + 1 :: _WIDTH] = column.translate(_LOW_DIGIT)
        out[letter::_WIDTH] = column.translate(PRINTABLE)
    parts: list[bytes | memoryview] = []
    rows = memoryview(out)
    for header, offset, data in blocks:
        count, left = divmod(len(data), ROW_BYTES)
        parts += header, rows[: count * _WIDTH]
        rows = rows[count * _WIDTH :]
        if left:
            parts.append(_short_row(data[-left:], offset + count * ROW_BYTES))
    return b"".join(parts)


def _short_row(data: bytes, offset: int) -> bytes:
    halves = hexlify(data[:8], " "), hexlify(data[8:], " ")
    return b"%08x  %-25b%-25b|%b|\n" % (offset, *halves, data.translate(PRINTABLE))


@lru_cache(maxsize=64)
def _blank_block(offset: int) -> bytearray:
    """Rows that hold nothing but their offsets. Not to be changed."""
    starts = range(offset, offset + _BLOCK_ROWS * ROW_BYTES, ROW_BYTES)
    digits = hexlify(struct.pack(f">{_BLOCK_ROWS}I", *starts))
    block = bytearray(_BLANK_ROW * _BLOCK_ROWS)
    for i in range(8):
        block[i::_WIDTH] = digits[i::8]
    return block
