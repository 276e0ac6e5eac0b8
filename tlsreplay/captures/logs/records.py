"""Record headers, as far as a log needs them."""

from tlsreplay.captures.recognition import starts_a_record
from tlsreplay.transport.dtls.records import HEADER_BYTES as DTLS_HEADER_BYTES
from tlsreplay.transport.stream.records import HEADER_BYTES

Bytes = bytes | bytearray


def record_size(data: Bytes) -> int | None:
    """That of the record which the data starts with, its header included."""
    if len(data) < HEADER_BYTES or not starts_a_record(bytes(data[:HEADER_BYTES])):
        return None
    return HEADER_BYTES + length_in(data)


def length_in(header: Bytes) -> int:
    return int.from_bytes(header[3:HEADER_BYTES])


def is_dtls_header(data: Bytes) -> bool:
    """Whether it is the header of a DTLS record, of any epoch, and no more."""
    return len(data) == DTLS_HEADER_BYTES and 20 <= data[0] < 32 and data[1] == 0xFE


def are_whole_records(data: Bytes) -> bool:
    end = 0
    while size := record_size(data[end : end + HEADER_BYTES]):
        end += size
    return end == len(data)


def is_header(data: Bytes, content_type: int | None = None) -> bool:
    """Whether it is a record's header and no more."""
    is_record = len(data) == HEADER_BYTES and record_size(data) is not None
    return is_record and content_type in (None, data[0])
