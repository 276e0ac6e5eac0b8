"""The framing of DTLS records (RFC 6347 §4.1, RFC 9146 §4, RFC 9147 §4)."""

from typing import NamedTuple

from tlsreplay.wire.codec import DecodeError, Reader
from tlsreplay.wire.registry import APPLICATION_DATA, TLS12, DtlsVersion, code_of

HEADER_BYTES = 13
TLS12_CID = 25
# The bits in the first byte of a unified header, which encrypted DTLS 1.3 records have.
UNIFIED, HAS_ID, LONG_SEQUENCE, HAS_LENGTH, EPOCH_BITS = 0x20, 0x10, 0x08, 0x04, 0x03

_CONTENT_TYPES = range(20, 32)  # RFC 9147 §14
_DTLS = 0xFE  # the first byte of every version


class Number(NamedTuple):
    epoch: int
    sequence: int


class HeaderForm(NamedTuple):
    """What the sender of a record chose for its header."""

    number: Number
    connection_id: bytes = b""
    flags: int = LONG_SEQUENCE | HAS_LENGTH  # of a unified header

    def plain(self, content_type: int, version: int, length: int) -> bytes:
        numbered = self.number.epoch.to_bytes(2) + self.number.sequence.to_bytes(6)
        start = bytes([content_type]) + version.to_bytes(2)
        return start + numbered + self.connection_id + length.to_bytes(2)

    @property
    def short_sequence(self) -> bytes:
        return self.number.sequence.to_bytes(6)[-2 if self.flags & LONG_SEQUENCE else -1 :]

    def unified(self, sequence: bytes, length: int) -> bytes:
        has_id = HAS_ID if self.connection_id else 0
        first = UNIFIED | has_id | self.flags | self.number.epoch & EPOCH_BITS
        size = length.to_bytes(2) if self.flags & HAS_LENGTH else b""
        return bytes([first]) + self.connection_id + sequence + size


class EpochField(NamedTuple):
    """What a header says of its epoch. A unified one has only the two lowest bits."""

    is_unified: bool
    value: int


CLEAR = EpochField(False, 0)


class Record(NamedTuple):
    content_type: int  # as the header has it
    version: int
    fragment: bytes
    header: bytes
    sequence: bytes  # in a unified header, one or two encrypted bytes
    connection_id: bytes


def epoch_field(data: bytes, start: int) -> EpochField:
    """That of the record at `start`. Raises DecodeError if no record can start so."""
    head = data[start : start + HEADER_BYTES]
    if head[0] & 0xE0 == UNIFIED:
        return EpochField(True, head[0] & EPOCH_BITS)
    if len(head) < HEADER_BYTES or head[0] not in _CONTENT_TYPES or head[1] != _DTLS:
        raise DecodeError(start, f"not a DTLS record: its header would be {head.hex(' ')}")
    return EpochField(False, int.from_bytes(head[3:5]))


def has_connection_id(first_byte: int) -> bool:
    return bool(first_byte & HAS_ID) if first_byte & UNIFIED else first_byte == TLS12_CID


def read_record(data: bytes, start: int, ids: list[bytes]) -> Record:
    """No header has the length of a connection id, so `ids` has those that may be in use."""
    reader, first = Reader(data, start + 1), data[start]

    def connection_id() -> bytes:
        if not has_connection_id(first):
            return b""
        if not ids:
            raise DecodeError(start, "has a connection id, but none was negotiated")
        used = next((each for each in ids if data.startswith(each, reader.position)), ids[0])
        return reader.take(len(used))

    if first & UNIFIED:
        content_type, version, cid = APPLICATION_DATA, code_of(DtlsVersion(TLS12)), connection_id()
        sequence = reader.take(2 if first & LONG_SEQUENCE else 1)
        size = (
            int.from_bytes(reader.take(2)) if first & HAS_LENGTH else reader.end - reader.position
        )
    else:
        content_type, version = first, int.from_bytes(reader.take(2))
        sequence, cid = reader.take(8)[2:], connection_id()
        size = int.from_bytes(reader.take(2))
    header, left = data[start : reader.position], reader.end - reader.position
    if size > left:
        raise DecodeError(start, f"declares {size} bytes, and its datagram has {left} left")
    return Record(content_type, version, reader.take(size), header, sequence, cid)
