"""What a library's dumps need before they are the bytes on the wire, each of them once."""

from collections.abc import Callable, Iterator

from tlsreplay.captures.logs.records import is_dtls_header, record_size
from tlsreplay.formats.logs.dumps import Dump, Log
from tlsreplay.formats.logs.programs import ERLANG, MBEDTLS, WOLFSSL
from tlsreplay.formats.transcript import ROW_BYTES
from tlsreplay.transport.dtls.records import HEADER_BYTES as DTLS_HEADER_BYTES
from tlsreplay.transport.stream.records import HEADER_BYTES

_MBEDTLS_MOST_BYTES = 4096


def wire_dumps(log: Log) -> list[Dump]:
    settle = _BY_NAME.get(log.name)
    return list(settle(log.dumps)) if settle else log.dumps


def _mbedtls(dumps: list[Dump]) -> Iterator[Dump]:
    """It dumps a header, and then the whole record. A TLS 1.2 server dumps a hello in two parts,
    even if it has dumped that record before: to look for TLS 1.3, or to decrypt it."""
    by_connection: dict[str | None, list[Dump]] = {}
    for dump in dumps:
        by_connection.setdefault(dump.connection, []).append(dump)
    kept = (dump for own in by_connection.values() for dump in _mbedtls_records(own))
    return iter(sorted(kept, key=lambda dump: dump.line))


def _mbedtls_records(dumps: list[Dump]) -> Iterator[Dump]:
    header: Dump | None = None  # whose record is still to come
    latest = bytearray()  # the record that has just been read, or its plaintext
    for dump in dumps:
        if dump.lacking and len(dump.data) == _MBEDTLS_MOST_BYTES:
            dump.cut = f"mbedTLS prints only the first {_MBEDTLS_MOST_BYTES} bytes of a record"
        if header and dump.label == "record contents":
            if not (dump.data and latest.endswith(dump.data)):
                yield header.joined(dump)
            header, latest = None, bytearray()
            continue
        if header and not (dump.label == "input record from network" and _repeats(dump, header)):
            yield _without_record(header, dump)
        header = dump if dump.label.endswith("record header") else None
        if not header:
            latest = dump.data if dump.direction else bytearray()
            if dump.label != "input payload after decrypt":
                yield dump
    if header:
        yield header


def _repeats(record: Dump, header: Dump) -> bool:
    return record.data.startswith(header.data) or bool(record.lacking or header.lacking)


def _without_record(header: Dump, after: Dump) -> Dump:
    """mbedTLS stops at a header that it refuses. If it reads on, the log lacks the record."""
    if after.direction == header.direction and record_size(header.data):
        header.gap = header.gap or after.line
    return header


def _erlang(dumps: list[Dump]) -> Iterator[Dump]:
    """With each DTLS record that it reads, it dumps the rest of the datagram."""
    datagram = bytearray()
    for dump in dumps:
        if dump.direction and is_dtls_header(dump.data[:DTLS_HEADER_BYTES]):
            is_rest = len(dump.data) < len(datagram) and datagram.endswith(dump.data)
            datagram = dump.data
            if is_rest:
                continue
        yield dump


def _wolfssl(dumps: list[Dump]) -> Iterator[Dump]:
    """Its dumps have no offsets and no sizes, so only the records' lengths show a missing row."""
    due = [0, 0]  # in each direction, the length in a header that was dumped alone
    for before, dump in zip([None, *dumps], dumps, strict=False):
        if before and before.direction == dump.direction == 0 and before.data == dump.data:
            continue  # the socket was not ready, so it tries again
        size, due[dump.direction] = due[dump.direction], 0
        if not size and len(dump.data) == HEADER_BYTES:
            due[dump.direction] = (record_size(dump.data) or HEADER_BYTES) - HEADER_BYTES
        elif len(dump.data) != (size or _whole_records(dump.data)) and dump is not dumps[-1]:
            dump = dump.part(0, 0 if size else ROW_BYTES)  # any later row may be out of place
            dump.gap = dump.line
        dump.size = len(dump.data)
        yield dump


def _whole_records(data: bytearray) -> int | None:
    """Where the records end that the data starts with."""
    end = 0
    while end < len(data):
        head = data[end : end + DTLS_HEADER_BYTES]
        if is_dtls_header(head):
            end += DTLS_HEADER_BYTES + int.from_bytes(head[-2:])
        elif size := record_size(head):
            end += size
        else:
            return len(data) if head[0] & 0xE0 == 0x20 else None  # DTLS 1.3 may give no length
    return end or None


_BY_NAME: dict[str, Callable[[list[Dump]], Iterator[Dump]]] = {
    MBEDTLS: _mbedtls,
    ERLANG: _erlang,
    WOLFSSL: _wolfssl,
}
