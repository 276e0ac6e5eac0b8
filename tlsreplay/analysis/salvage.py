"""Recognise records in bytes that may start and stop anywhere. Nothing is decrypted or checked."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import Any, NamedTuple

from tlsreplay import limits
from tlsreplay.analysis.view import Field, field_of, view
from tlsreplay.crypto.suites import suite_of
from tlsreplay.formats.excerpt import Run
from tlsreplay.transport.dtls.records import HEADER_BYTES as DTLS_HEADER_BYTES
from tlsreplay.transport.stream.records import HEADER_BYTES, MAX_CIPHERTEXT
from tlsreplay.wire import messages as m
from tlsreplay.wire import registry
from tlsreplay.wire.codec import Context, DecodeError, Form, Nested, Node, Reader, Vector, Wire
from tlsreplay.wire.registry import ALERT, CHANGE_CIPHER_SPEC, HANDSHAKE, HANDSHAKE_TYPES

_HEADER = re.compile(rb"(?s)[\x14-\x17]\x03[\x00-\x03]..")
_DTLS_HEADER = re.compile(rb"(?s)[\x14-\x17]\xfe[\xfd\xff]\0(.)\0\0.{4}(..)")  # epoch, length
_DTLS_MESSAGE_HEADER = 12
_LEAST_SEALED = 8  # the shortest tag
_MESSAGE_HEADER = 4
_SEALED_OR_CONTINUED = "encrypted, or the rest of a message"


class Salvaged(NamedTuple):
    line: int
    offset: int  # in its flow
    name: str
    version: str  # its record's
    size: int  # as declared
    present: int
    fields: tuple[Field, ...] = ()
    remark: str = ""


class Excerpt(NamedTuple):
    run: Run
    found: list[Salvaged]
    missing: list[str]


class _Record(NamedTuple):
    start: int
    content_type: int
    version: int
    size: int
    body: bytes  # as much as there is
    header_size: int = HEADER_BYTES  # 0 for a message that a log shows without its record
    epoch: int = 0

    @property
    def is_dtls(self) -> bool:
        return self.version >> 8 == 0xFE

    @property
    def end(self) -> int:
        return self.start + self.header_size + self.size


def salvage(runs: Iterable[Run]) -> list[Excerpt]:
    excerpts = []
    chosen: Context | None = None
    for run in runs:
        # Only a flow header, or a log, says that a run belongs with the ServerHello above it.
        reading = _Reading(run, chosen if run.sender or run.messages else None)
        excerpts.append(Excerpt(run, list(reading.contents()), list(reading.missing())))
        chosen = reading.chosen
    return excerpts


class _Reading:
    def __init__(self, run: Run, chosen: Context | None) -> None:
        self.run, self.chosen = run, chosen
        self.data = b"".join(row.data for row in run.rows)
        if run.messages is None:
            is_dtls = _DTLS_HEADER.search(self.data) and not _HEADER.match(self.data)
            records = _dtls_records(self.data) if is_dtls else _records(self.data, run.offset == 0)
            self.records = list(islice(records, limits.MESSAGES))
        else:
            self.records = [
                _Record(start, content_type, version, size, self.data[start : start + size], 0)
                for start, content_type, version, size in run.messages
            ]

    def missing(self) -> Iterator[str]:
        if self.run.offset:
            yield f"the first {self.run.offset} bytes of the flow"
        position = 0
        for start, end in [*((r.start, r.end) for r in self.records), (len(self.data), 0)]:
            if start > position:
                size = start - position
                yield f"the record header for {size} bytes at line {self.line(position)}"
            position = end
        if self.records and (short := self.records[-1].end - len(self.data)) > 0:
            yield f"the last {short} bytes of the last record"

    def line(self, position: int) -> int:
        rows = self.run.rows
        return rows[bisect_right(rows, self.run.offset + position, key=lambda r: r.offset) - 1].line

    def contents(self) -> Iterator[Salvaged]:
        sealed, index = False, 0
        while index < len(self.records):
            record = self.records[index]
            kind, group = record.content_type, [record]
            is_sealed = record.epoch if record.is_dtls else sealed or not _is_clear(record)
            if record.header_size and is_sealed:
                unsure = kind == HANDSHAKE and not sealed and not record.is_dtls
                found = self._whole(record, f"{registry.CONTENT_TYPES.name(kind)} record")
                yield found._replace(remark=_SEALED_OR_CONTINUED if unsure else "encrypted")
            elif kind == HANDSHAKE and record.is_dtls:
                yield from self._dtls_messages(record)
            elif kind == HANDSHAKE:
                group = self._handshake_records(index)
                yield from self._messages(group)
            elif len(record.body) < record.size or (record.is_dtls and not _is_clear(record)):
                yield self._whole(record, registry.CONTENT_TYPES.name(kind))
            else:
                message = m.decode(kind, record.body, Context())
                yield self._whole(record, message.name)._replace(fields=view(message).children)
                # In TLS 1.3 a ClientHello in the clear may follow it.
                sealed = kind == CHANGE_CIPHER_SPEC and not self._is_tls13
            index += len(group)

    @property
    def _is_tls13(self) -> bool:
        return bool(self.chosen and self.chosen.version == registry.TLS13)

    def _whole(self, record: _Record, name: str) -> Salvaged:
        at = record.start + record.header_size
        return self._found(record, at, name, record.size, len(record.body))

    def _found(self, record: _Record, at: int, name: str, size: int, present: int) -> Salvaged:
        version = registry.VERSIONS.name(record.version)
        return Salvaged(self.line(at), self.run.offset + at, name, version, size, present)

    def _handshake_records(self, index: int) -> list[_Record]:
        """A message may go on in the records after its first."""
        group = [self.records[index]]
        for later in range(index + 1, len(self.records)) if group[0].header_size else ():
            record = self.records[later]
            if record.content_type != HANDSHAKE or record.start != group[-1].end:
                break
            group.append(record)
        return group

    def _messages(self, group: list[_Record]) -> Iterator[Salvaged]:
        data = b"".join(record.body for record in group)
        starts = [0, *accumulate(len(record.body) for record in group[:-1])]
        position = 0
        while position < len(data):
            index = bisect_right(starts, position) - 1
            record = group[index]
            at = record.start + record.header_size + position - starts[index]
            head = data[position : position + _MESSAGE_HEADER]
            name = HANDSHAKE_TYPES.names.get(head[0], f"handshake type {head[0]}")
            if len(head) < _MESSAGE_HEADER:
                found = self._found(record, at, name, 0, 0)
                yield found._replace(remark="cut within its header")
                return
            size = int.from_bytes(head[1:])
            raw = data[position : position + _MESSAGE_HEADER + size]
            found = self._found(record, at, name, size, len(raw) - _MESSAGE_HEADER)
            yield self._decoded(found, raw, record.version)
            position += len(raw)

    def _dtls_messages(self, record: _Record) -> Iterator[Salvaged]:
        """Fragments are named, but not put together (RFC 6347 §4.2.2)."""
        position = 0
        while len(head := record.body[position:][:_DTLS_MESSAGE_HEADER]) == _DTLS_MESSAGE_HEADER:
            size, offset, length = (int.from_bytes(head[at : at + 3]) for at in (1, 6, 9))
            body = record.body[position + _DTLS_MESSAGE_HEADER :][:length]
            name = HANDSHAKE_TYPES.names.get(head[0], f"handshake type {head[0]}")
            at = record.start + record.header_size + position
            if length == size:
                found = self._found(record, at, name, size, len(body))
                raw = head[:_MESSAGE_HEADER] + body
                yield self._decoded(found, raw, registry.DtlsVersion.from_code(record.version))
            else:
                found = self._found(record, at, name, length, len(body))
                yield found._replace(remark=f"a fragment, from byte {offset} of {size}")
            position += _DTLS_MESSAGE_HEADER + length

    def _decoded(self, found: Salvaged, raw: bytes, version: int) -> Salvaged:
        dtls = isinstance(version, registry.DtlsVersion)
        kinds = "ECDHE", "RSA", "DHE"
        guesses = [Context(version, kind, signed=True, dtls=dtls) for kind in kinds]
        contexts = [self.chosen] if self.chosen else guesses
        if found.present < found.size:
            return found._replace(fields=_leading_fields(found.name, raw, contexts))
        reason = ""
        for context in contexts:
            try:
                message = m.decode(HANDSHAKE, raw, context)
            except DecodeError as error:
                reason = reason or f"not decoded: {'.'.join(error.path)}: {error.reason}"
                continue
            if isinstance(message, m.ServerHello) and (suite := suite_of(message.cipher_suite)):
                selected = message.selected_version
                self.chosen = Context(
                    selected, suite.key_exchange, suite.psk, suite.signed, dtls=dtls
                )
            guessed = not self.chosen and found.name.endswith("KeyExchange")
            remark = "key exchange guessed" if guessed else ""
            return found._replace(name=message.name, fields=view(message).children, remark=remark)
        return found._replace(remark=reason)


def _records(data: bytes, at_start: bool) -> Iterator[_Record]:
    """Five bytes can look like a header by chance, so something else has to agree with them."""
    position, expected = 0, 0 if at_start else -1
    while match := _HEADER.search(data, position):
        start, size = match.start(), int.from_bytes(match[0][3:])
        body = data[match.end() : match.end() + size]
        record = _Record(start, data[start], int.from_bytes(match[0][1:3]), size, body)
        chained = start == expected or record.end == len(data) or _HEADER.match(data, record.end)
        opaque = record.content_type == registry.APPLICATION_DATA and size >= _LEAST_SEALED
        if size <= MAX_CIPHERTEXT and (chained or opaque or _is_clear(record)):
            yield record
            position = expected = record.end
        else:
            position = start + 1


def _dtls_records(data: bytes) -> Iterator[_Record]:
    position = 0
    while match := _DTLS_HEADER.search(data, position):
        size, version = int.from_bytes(match[2]), int.from_bytes(match[0][1:3])
        position = match.end() + size
        body = data[match.end() : position]
        yield _Record(
            match.start(), match[0][0], version, size, body, DTLS_HEADER_BYTES, match[1][0]
        )


def _is_clear(record: _Record) -> bool:
    body = record.body
    if record.content_type == CHANGE_CIPHER_SPEC:
        return record.size == 1 and body == b"\1"
    if record.content_type == ALERT:
        return record.size == len(body) == 2 and body[0] in registry.ALERT_LEVELS.names
    if body[:1] == b"\0" and record.size != _MESSAGE_HEADER:
        return False  # no HelloRequest, but an explicit nonce that counts from zero
    known = record.content_type == HANDSHAKE and bool(body) and body[0] in HANDSHAKE_TYPES.names
    return known and body[1:2] in (b"", b"\0")  # hardly a message reaches 64 KiB


def _leading_fields(name: str, raw: bytes, contexts: list[Context]) -> tuple[Field, ...]:
    """The fields before the cut. Under a guess they count only if their numbers have names."""
    for context in contexts if name in HANDSHAKE_TYPES.codes else ():
        node = _leading(Nested(getattr(m, name)), name, Reader(raw, _MESSAGE_HEADER), context)
        if node and (len(contexts) == 1 or not name.endswith("KeyExchange") or _is_named(node)):
            return field_of(node).children
    return ()


def _leading(wire: Wire[Any], name: str, reader: Reader, context: Context) -> Node | None:
    """A whole value; or else, with the reader left at its end, whatever parts of it are whole."""
    start = reader.position
    try:
        value = wire.read(reader, context)
        return None if value is None else wire.layout(name, value, start)
    except DecodeError:
        reader.position = start
    parts: list[Node | None] = []
    if isinstance(wire, Nested):
        for key, spec in wire.kind.fields.items():
            if reader.position < reader.end and (spec.when is None or spec.when(context)):
                parts.append(_leading(spec.wire, key, reader, context))
    elif isinstance(wire, Vector):
        reader.position += wire.prefix
        while reader.position < reader.end:
            parts.append(_leading(wire.item, str(len(parts)), reader, context))
    reader.position = reader.end
    children = tuple(filter(None, parts))
    form: Form = "struct" if isinstance(wire, Nested) else "list"
    return Node(name, form, None, start, reader.end, children) if children else None


def _is_named(node: Node) -> bool:
    if node.registry:
        return node.value in node.registry.names
    return all(map(_is_named, node.children))
