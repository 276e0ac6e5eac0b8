"""The records that carry a page's messages, each as a tree of fields like a message's."""

from typing import NamedTuple

from tlsreplay.analysis.view import Field
from tlsreplay.protocol.keys.secrets import Epoch
from tlsreplay.report.dtls import fragment_fields
from tlsreplay.report.verdicts import counted
from tlsreplay.sides import Side
from tlsreplay.transport.dtls import records as dtls
from tlsreplay.transport.events import Fragment, ReceivedRecord
from tlsreplay.transport.stream.records import HEADER_BYTES
from tlsreplay.wire.registry import CONTENT_TYPES, DTLS_CONTENT_TYPES, HANDSHAKE, VERSIONS


class _Shape(NamedTuple):
    """All that a record's layout depends on. Offsets count from its start."""

    header: bytes
    body: int
    trailer: int
    size: int
    is_protected: bool
    packet_header: int
    fragments: tuple[Field, ...]  # of a DTLS handshake


class Records:
    """Lists each record once, however many messages it holds. Records alike share a layout."""

    def __init__(self, streams: dict[Side, bytes]) -> None:
        self._streams = streams
        self._numbers: dict[tuple[Side, int, int], int] = {}
        self._shapes: dict[_Shape, int] = {}
        self.bounds: list[tuple[int, int, int]] = []  # in the sender's stream, and the layout

    def layouts(self) -> list[Field | None]:
        return [_layout(shape) for shape in self._shapes]

    def piece(self, sender: Side, fragment: Fragment) -> tuple[int, int, int]:
        """A part of a message: its record's number, and its bounds in the sender's stream."""
        record, start, end = fragment
        first, last = (min(record.body + offset, record.end) for offset in (start, end))
        return self._number(sender, record), first, last

    def _number(self, sender: Side, record: ReceivedRecord) -> int:
        key = sender, record.start, record.end
        if key not in self._numbers:
            self._numbers[key] = len(self.bounds)
            shape = _shape(record, self._streams[sender])
            layout = self._shapes.setdefault(shape, len(self._shapes))
            self.bounds.append((record.start, record.end, layout))
        return self._numbers[key]


def _shape(record: ReceivedRecord, stream: bytes) -> _Shape:
    size, body = record.end - record.start, record.body - record.start
    header = stream[record.start : record.body - len(record.plain.nonce)]
    trailer = min(body + len(record.plain.compressed or record.plain.data), size)
    is_protected = record.epoch is not Epoch.PLAINTEXT
    has_fragments = record.form and record.plain.content_type == HANDSHAKE
    fragments = fragment_fields(record.plain.data, body) if has_fragments else ()
    return _Shape(header, body, trailer, size, is_protected, record.packet_header, fragments)


def _layout(shape: _Shape) -> Field | None:
    """None for bytes with no header, as in a prelude."""
    header, body, trailer, size, is_protected, packet_header, fragments = shape
    if packet_header:  # its fields are those of the packet's own entry
        bounds = ("header", 0, packet_header), ("ciphertext", packet_header, trailer)
        spans = (_opaque(*span) for span in (*bounds, ("tag", trailer, size)))
        return Field("Packet", "bytes", counted(size, "byte"), children=tuple(spans), end=size)
    if not header:
        return None
    content = _opaque("ciphertext" if is_protected else "content", body, trailer)
    rest = (
        _opaque("explicit_nonce", len(header), body),
        content._replace(children=fragments),
        _opaque("trailer", trailer, size),
    )
    parts = _header(header) + [part for part in rest if part.start < part.end]
    kinds = [part.text for part in parts if part.name == "content_type"]
    text = ", ".join([*kinds, counted(size, "byte")])
    return Field("Record", "bytes", text, children=tuple(parts), end=size)


def _header(header: bytes) -> list[Field]:
    """The fields of a TLS or DTLS record's header. Any other header is one field."""
    if len(header) >= dtls.HEADER_BYTES and header[0] in DTLS_CONTENT_TYPES.names:
        return _dtls_header(header)
    if header[0] & 0xE0 == dtls.UNIFIED:
        return _unified_header(header)
    if len(header) != HEADER_BYTES or header[0] not in CONTENT_TYPES.names:
        return [_opaque("header", 0, len(header))]
    version, length = int.from_bytes(header[1:3]), int.from_bytes(header[3:])
    return [
        Field("content_type", "number", CONTENT_TYPES.name(header[0]), start=0, end=1),
        Field("record_version", "number", VERSIONS.name(version), start=1, end=3),
        Field("length", "number", str(length), start=3, end=HEADER_BYTES),
    ]


def _dtls_header(header: bytes) -> list[Field]:
    end = len(header) - 2
    return [
        Field("content_type", "number", DTLS_CONTENT_TYPES.name(header[0]), start=0, end=1),
        Field(
            "record_version", "number", VERSIONS.name(int.from_bytes(header[1:3])), start=1, end=3
        ),
        _number("epoch", header, 3, 5),
        _number("sequence_number", header, 5, 11),
        *([_opaque("connection_id", 11, end)] if end > 11 else []),
        _number("length", header, end, end + 2),
    ]


def _unified_header(header: bytes) -> list[Field]:
    end = len(header) - (2 if header[0] & dtls.HAS_LENGTH else 0)
    start = end - (2 if header[0] & dtls.LONG_SEQUENCE else 1)
    return [
        Field("flags", "number", f"epoch bits {header[0] & dtls.EPOCH_BITS:02b}", start=0, end=1),
        *([_opaque("connection_id", 1, start)] if start > 1 else []),
        _opaque("encrypted_sequence_number", start, end),
        *([_number("length", header, end, end + 2)] if end < len(header) else []),
    ]


def _number(name: str, header: bytes, start: int, end: int) -> Field:
    return Field(name, "number", str(int.from_bytes(header[start:end])), start=start, end=end)


def _opaque(name: str, start: int, end: int) -> Field:
    return Field(name, "bytes", counted(end - start, "byte"), start=start, end=end)
