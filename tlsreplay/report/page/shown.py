"""The bytes and fields that the page shows of a message. In DTLS they have DTLS's header."""

from typing import NamedTuple

from tlsreplay.analysis.reading import Entry
from tlsreplay.analysis.view import Field, view
from tlsreplay.report.dtls import fragment_fields, fragment_header, header_fields
from tlsreplay.transport.dtls.fragments import HEADER_BYTES, TLS_HEADER_BYTES, fragment_of
from tlsreplay.transport.events import Fragment
from tlsreplay.wire import messages as m

_ADDED = HEADER_BYTES - TLS_HEADER_BYTES
_OFFSET_AND_LENGTH = 6  # the bytes of a header in which a message's fragments differ


class Shown(NamedTuple):
    data: bytes
    fields: tuple[Field, ...]
    parts: tuple[Fragment, ...]  # of records
    unsent: int = 0  # so many bytes after the first part are in no record
    has_dtls_header: bool = False

    def position(self, offset: int) -> int:
        """Of a byte of the encoded message."""
        return offset + _ADDED if self.has_dtls_header and offset >= TLS_HEADER_BYTES else offset


def shown(entry: Entry, original: Entry | None = None) -> Shown:
    plain = Shown(entry.message.encode(), view(entry.message).children, entry.event.fragments)
    header = fragment_header(entry)
    if not isinstance(entry.message, m.Repeat):
        return _as_one_fragment(plain, header["message_seq"]) if header else plain
    is_whole = header.get("length") == header.get("fragment_length")
    if original and is_whole and (first := shown(original)).data == plain.data:
        return plain._replace(fields=first.fields)
    fragments = fragment_fields(plain.data) if header else ()
    if len(fragments) == 1:
        fragments = fragments[0].children
    return plain._replace(fields=fragments or plain.fields)


def _as_one_fragment(plain: Shown, message_seq: int) -> Shown:
    """As RFC 6347 §4.2.6 hashes it. The headers of its real fragments are in its records."""
    data = fragment_of(plain.data, message_seq)
    (record, start, _), *body = plain.parts
    is_one = record.plain.data.startswith(data[:HEADER_BYTES], start)
    unsent = 0 if is_one else _OFFSET_AND_LENGTH
    parts = Fragment(record, start, start + HEADER_BYTES - unsent), *body
    whole = Shown(data, (), parts, unsent, has_dtls_header=True)

    def moved(field: Field) -> Field:
        start, end = (max(HEADER_BYTES, whole.position(at)) for at in (field.start, field.end))
        return field._replace(start=start, end=end, children=tuple(map(moved, field.children)))

    return whole._replace(fields=(*header_fields(data[:HEADER_BYTES]), *map(moved, plain.fields)))
