"""DTLS's handshake header as fields. The conversation sees every message with TLS's instead."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.view import Field, in_hex
from tlsreplay.transport.dtls.fragments import HEADER_BYTES, fragments_in
from tlsreplay.transport.events import Fragment, Unread
from tlsreplay.wire.codec import DecodeError
from tlsreplay.wire.registry import HANDSHAKE, HANDSHAKE_TYPES

_SIZES = {"msg_type": 1, "length": 3, "message_seq": 2, "fragment_offset": 3, "fragment_length": 3}


def fragment_header(entry: Entry) -> dict[str, int]:
    """That of the entry's first fragment in the file. Empty unless it is of a DTLS handshake."""
    record, start, _ = entry.event.fragments[0]
    is_open = record.form and entry.event.unread not in (Unread.RECORD, Unread.CIPHERTEXT)
    if not is_open or record.plain.content_type != HANDSHAKE:
        return {}
    fields = header_fields(record.plain.data[start : start + HEADER_BYTES])
    return {field.name: field.value for field in fields if isinstance(field.value, int)}


def header_fields(header: bytes, start: int = 0) -> Iterator[Field]:
    """RFC 6347 §4.2.2. `start` is the position that the first field gets."""
    for name, size in _SIZES.items():
        value, header = int.from_bytes(header[:size]), header[size:]
        text = HANDSHAKE_TYPES.name(value) if name == "msg_type" else str(value)
        yield Field(name, "number", text, value, start=start, end=start + size)
        start += size


def fragments_of(entry: Entry) -> Iterator[Field]:
    """The fragments from which an entry has bytes. Their positions are within their records."""
    parts: dict[int, list[Fragment]] = {}
    for part in entry.event.fragments if fragment_header(entry) else ():
        parts.setdefault(part.record.start, []).append(part)
    for _, own in sorted(parts.items()):
        for field in fragment_fields(own[0].record.plain.data):
            if any(start < field.end and field.start < end for _, start, end in own):
                yield field


@lru_cache(maxsize=8)  # each of a record's messages asks
def fragment_fields(content: bytes, start: int = 0) -> tuple[Field, ...]:
    """One for each fragment in a record's content, as far as that decodes."""
    found = []
    with suppress(DecodeError):
        for each in fragments_in(content):
            first, end = start + each.start, start + each.end
            header = header_fields(content[each.start : each.start + HEADER_BYTES], first)
            body = Field(
                "fragment", "bytes", in_hex(each.data), start=end - len(each.data), end=end
            )
            found.append(Field("Handshake", "struct", "", None, (*header, body), False, first, end))
    return tuple(found)
