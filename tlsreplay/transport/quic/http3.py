"""Just enough of HTTP/3 for a real client or server to show that it went on (RFC 9114, RFC 9204).

Headers are written from QPACK's static table, and are never decoded.
"""

import re

from tlsreplay.wire.codec import DecodeError, Reader
from tlsreplay.wire.quic import varint, varints

_DATA, _HEADERS, _SETTINGS = 0x00, 0x01, 0x04
CONTROL_STREAM = varints(0, _SETTINGS, 0)
HEAD = b"HTTP/3\n"  # stands in the peer's data for the headers of its request or response
NO_ERROR = 0x100
_NO_DYNAMIC_TABLE = bytes(2)
_GET, _POST, _HTTPS, _OK = b"\xd1", b"\xd4", b"\xd7", b"\xd9"
_AUTHORITY, _PATH = b"\x50", b"\x51"  # each is followed by a value


def is_http3(protocol: bytes | None) -> bool:
    return protocol == b"h3"


def request(data: bytes, host: bytes) -> bytes:
    """What starts as `GET /path` is that request. Anything else is the body of a POST to /."""
    get = re.match(rb"GET (/\S*)", data)
    path, method = (get[1], _GET) if get else (b"/", _POST)
    fields = method + _HTTPS + _AUTHORITY + _string(host) + _PATH + _string(path)
    return _frame(_HEADERS, _NO_DYNAMIC_TABLE + fields) + (b"" if get else _frame(_DATA, data))


def response(data: bytes, is_first: bool) -> bytes:
    return _frame(_HEADERS, _NO_DYNAMIC_TABLE + _OK) * is_first + _frame(_DATA, data)


def content(data: bytes, is_first: bool) -> tuple[bytes, int]:
    """What the whole frames at the start of a stream's bytes say, and how long they are."""
    reader, parts, size = Reader(data), [], 0
    try:
        while True:
            kind, body = varint(reader), reader.take(varint(reader))
            if kind == _DATA:
                parts.append(body)
            elif kind == _HEADERS and is_first:
                parts.append(HEAD)
                is_first = False
            size = reader.position if not is_first else size
    except DecodeError:
        return b"".join(parts), size


def _frame(kind: int, body: bytes) -> bytes:
    return varints(kind, len(body)) + body


def _string(text: bytes) -> bytes:
    """RFC 7541 §5.1 and §5.2, with no Huffman code."""
    if len(text) < 0x7F:
        return bytes([len(text)]) + text
    size, prefix = len(text) - 0x7F, b"\x7f"
    while size >= 0x80:
        size, prefix = size >> 7, prefix + bytes([size & 0x7F | 0x80])
    return prefix + bytes([size]) + text
