"""The record layer's framing (RFC 8446 §5.1)."""

from typing import NamedTuple

from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import CONTENT_TYPES, HANDSHAKE, MAX_PLAINTEXT, SSL2

HEADER_BYTES = 5
MAX_CIPHERTEXT = MAX_PLAINTEXT + 2048
LARGEST_CONTENT = 0xFE00  # whose protected length still fits a header


class BadHeader(DecodeError):
    def __init__(self, offset: int, rule: str, reason: str) -> None:
        super().__init__(offset, reason)
        self.rule = rule


class Record(NamedTuple):
    content_type: int
    version: int
    fragment: bytes

    @property
    def header_size(self) -> int:
        return 2 if self.version == SSL2 else HEADER_BYTES

    def encode(self) -> bytes:
        if self.version == SSL2:
            return (0x8000 | len(self.fragment)).to_bytes(2) + self.fragment
        return header(self.content_type, self.version, len(self.fragment)) + self.fragment


def header(content_type: int, version: int, length: int) -> bytes:
    return (content_type << 32 | version << 16 | length).to_bytes(HEADER_BYTES)


def is_sslv2_hello(data: bytes) -> bool:
    return len(data) > 3 and data[0] >= 0x80 and data[2] == 1 and data[3] in (0, 3)


def read_record(data: bytes, start: int, *, first: bool = False) -> Record | None:
    """The record at `start`, or None until all of it is there. Only a `first` may be SSLv2's."""
    head = data[start : start + HEADER_BYTES]
    if len(head) < HEADER_BYTES:
        return None
    if first and is_sslv2_hello(head):
        content_type, version, size = HANDSHAKE, SSL2, int.from_bytes(head[:2]) & 0x7FFF
        start += 2
    else:
        content_type, version, size = head[0], head[1] << 8 | head[2], head[3] << 8 | head[4]
        if content_type not in CONTENT_TYPES.names or head[1] != 3:
            rule = "record-content-type" if head[1] == 3 else "record-header"
            raise BadHeader(start, rule, f"not a TLS record: its header would be {head.hex(' ')}")
        if size > MAX_CIPHERTEXT:
            raise BadHeader(
                start + 3, "record-size", f"a length of {size} is over TLS's {MAX_CIPHERTEXT}"
            )
        start += HEADER_BYTES
    if start + size > len(data):
        return None
    return Record(content_type, version, data[start : start + size])
