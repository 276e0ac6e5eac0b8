"""Which dumps of a log are one connection's, with each byte once.

OpenSSL and curl name the connection, though a name can be used again. Java names only the thread.
So a ClientHello starts a new connection, unless a HelloRetryRequest has asked for it.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from tlsreplay import limits
from tlsreplay.captures.logs import directions
from tlsreplay.captures.logs.libraries import wire_dumps
from tlsreplay.captures.logs.records import is_header, length_in, record_size
from tlsreplay.errors import FormatError
from tlsreplay.formats.logs.dumps import Dump, Log, Secret
from tlsreplay.formats.logs.programs import Holds
from tlsreplay.formats.logs.starts import is_datagram
from tlsreplay.wire.messages import RETRY_RANDOM
from tlsreplay.wire.registry import ALERT, APPLICATION_DATA, HANDSHAKE

_IN_RECORD = rb"(?s)(?:\x16\x03[\0-\4]..)?"
_CLIENT_HELLO = re.compile(_IN_RECORD + rb"\x01\0..\x03|[\x80-\xff].\x01\x03[\0-\3]\0.\0\0\0")
_DTLS_HELLO = re.compile(rb"(?s)\x16\xfe.\0\0.{8}\x01")
_SERVER_HELLO = re.compile(_IN_RECORD + rb"\x02\0..\x03")
_SERVER_HELLO_DONE = b"\x0e\0\0\0"
# An alert's two bytes, its type and a tag. Java may add 16 bytes of padding.
_TLS13_ALERT_LENGTHS = (19, 35)
_RECENT = 1024  # dumps among which the record headers of a hello are looked for
_LOST_PACKET = re.compile(rb"\[-?\d+ bytes missing in capture file\]")  # among Wireshark's bytes


@dataclass(eq=False)
class LoggedConnection:
    holds: Holds
    dumps: list[Dump] = field(default_factory=list)
    client: int | None = None  # the direction of its ClientHello
    secrets: list[Secret] = field(default_factory=list)
    doubts: list[tuple[int, str]] = field(default_factory=list)  # each with its line
    mixed_from: int | None = None  # the line from which its dumps may be another's
    awaits_server_hello: bool = False
    awaits_second_hello: bool = False


def connections_in(
    log: Log, path: str | None = None, whole: bool = False
) -> list[LoggedConnection]:
    """`whole` keeps the bytes whose sender nothing shows, as a connection of their own."""
    dumps, holds = wire_dumps(log), log.holds
    rest: list[Dump] = []
    doubts: list[tuple[int, str]] = []
    if not dumps:
        return []
    if not log.is_named and dumps[0].data[:1] == b"\1":
        holds = Holds.MESSAGES
    elif holds is Holds.WIRE and _shows_no_senders(dumps) and not is_datagram(dumps[0].data):
        dumps, rest, doubts = directions.inferred(dumps, log.is_named)
    sorter = _Sorter(holds, path)
    for dump in dumps:
        sorter.add(dump)
    found = [connection for connection in sorter.connections if connection.dumps]
    by_name: dict[str | None, list[LoggedConnection]] = {None: found}
    for connection in found:
        if name := connection.dumps[0].connection:
            by_name.setdefault(name, []).append(connection)
    for secret in log.secrets:
        named = by_name.get(secret.connection, [])
        if earlier := bisect(named, secret.line, key=lambda connection: connection.dumps[0].line):
            named[earlier - 1].secrets.append(secret)
    for connection in found:
        if _DTLS_HELLO.match(b"".join(dump.data[:14] for dump in connection.dumps[:2])):
            connection.client = connection.dumps[0].direction
        if holds is Holds.RECORDS:
            connection.dumps = list(_each_record_once(connection.dumps))
        connection.doubts += _settle_guesses(connection.dumps)
        if log.is_named:
            _mark_lost_packets(connection.dumps)
    if found:
        found[-1].doubts += doubts
    return [*found, LoggedConnection(holds, rest)] if whole and rest else found


def _shows_no_senders(dumps: list[Dump]) -> bool:
    return all(dump.size is None and dump.direction == 0 for dump in dumps)


class _Sorter:
    def __init__(self, holds: Holds, path: str | None) -> None:
        self.holds, self.path = holds, path
        self.connections: list[LoggedConnection] = []
        self._by_source: dict[tuple[str | None, str | None], LoggedConnection] = {}
        self._threads: dict[LoggedConnection, str | None] = {}  # the one that began each

    def add(self, dump: Dump) -> None:
        connection = self._by_source.get((dump.connection, dump.thread))
        if connection is None and dump.thread and self.connections:
            connection = self.connections[-1]
            # A finalizer or a pool's timer closes idle connections, and seldom the latest.
            if len(self.connections) > 1 and is_alert(dump):
                text = "an alert is left out, since the log does not show whose it is"
                connection.doubts = connection.doubts or [(dump.line, text)]
                return
        if connection is None:
            connection = self._start(dump)
        if _CLIENT_HELLO.match(dump.data):
            connection = self._for_client_hello(connection, dump)
        elif _SERVER_HELLO.match(dump.data):
            connection = self._for_server_hello(connection, dump)
        elif self._is_in_doubt(connection, dump):
            text = "the log names threads and not connections, so this may be another's"
            connection.doubts.append((dump.line, text))
        connection.dumps.append(dump)
        self._by_source[dump.connection, dump.thread] = connection

    def _is_in_doubt(self, connection: LoggedConnection, dump: Dump) -> bool:
        is_foreign = dump.thread != self._threads[connection] and not is_header(dump.data)
        return is_foreign and len(self.connections) > 1 and not connection.doubts

    def _start(self, dump: Dump) -> LoggedConnection:
        if len(self.connections) >= limits.LOG_CONNECTIONS:
            reason = f"the log is over the limit of {limits.LOG_CONNECTIONS} connections"
            raise FormatError(reason, self.path, dump.line)
        self.connections.append(LoggedConnection(self.holds))
        self._threads[self.connections[-1]] = dump.thread
        return self.connections[-1]

    def _for_client_hello(self, connection: LoggedConnection, hello: Dump) -> LoggedConnection:
        headers = _headers_before(connection, hello)
        declared = sum(length_in(header.data) for header in headers)
        # A log of messages shows a renegotiation's hello too, but its record is longer than it.
        if self.holds is Holds.MESSAGES and declared > (hello.size or declared):
            return connection
        is_second = connection.awaits_second_hello and hello.direction == connection.client
        if not is_second and (connection.client is not None or _has_records(connection, headers)):
            connection = _moved(headers, connection, self._start(hello))
        connection.client = hello.direction
        connection.awaits_server_hello, connection.awaits_second_hello = True, False
        return connection

    def _has_unanswered_twin(self, connection: LoggedConnection, hello: Dump) -> bool:
        """Whether a second ServerHello may answer the connection before, which bears its name."""
        if len(self.connections) < 2 or connection.mixed_from or hello.thread:
            return False
        twin = self.connections[-2]
        return twin.awaits_server_hello and twin.dumps[0].connection == hello.connection

    def _for_server_hello(self, connection: LoggedConnection, hello: Dump) -> LoggedConnection:
        latest = self.connections[-1]
        if hello.thread and not connection.awaits_server_hello and latest.awaits_server_hello:
            connection = _moved(_headers_before(connection, hello), connection, latest)
        elif not connection.awaits_server_hello and self._has_unanswered_twin(connection, hello):
            answers = (d.line for d in connection.dumps if d.direction != connection.client)
            connection.mixed_from = next(answers, hello.line)
        connection.awaits_server_hello = False
        connection.awaits_second_hello = RETRY_RANDOM in hello.data[:43]
        return connection


def is_alert(dump: Dump) -> bool:
    """Whether it is one whole record, with the type or the size of an alert."""
    data = dump.data
    if record_size(data) != len(data):
        return False
    is_disguised = data[0] == APPLICATION_DATA and length_in(data) in _TLS13_ALERT_LENGTHS
    return data[0] == ALERT or is_disguised


def _headers_before(connection: LoggedConnection, message: Dump) -> list[Dump]:
    """The record headers that were dumped apart from a handshake message, just before it."""
    headers: list[Dump] = []
    own = (d for d in reversed(connection.dumps[-_RECENT:]) if d.thread == message.thread)
    for dump in own if message.data[0] != HANDSHAKE else ():
        if dump.direction != message.direction or not is_header(dump.data, HANDSHAKE):
            break
        headers.insert(0, dump)
    return headers


def _has_records(connection: LoggedConnection, but: list[Dump]) -> bool:
    """Whether it is the end of an earlier connection, and not the plain text before TLS."""
    return any(record_size(dump.data) and dump not in but for dump in connection.dumps)


def _moved(
    dumps: list[Dump], source: LoggedConnection, target: LoggedConnection
) -> LoggedConnection:
    recent = source.dumps[-_RECENT:]
    source.dumps[-_RECENT:] = [dump for dump in recent if dump not in dumps]
    target.dumps += dumps
    return target


def _each_record_once(dumps: list[Dump]) -> Iterator[Dump]:
    """Java's SSLEngine dumps all that is in its buffer, and then reads only the first record."""
    unread = [bytearray(), bytearray()]
    due = [0, 0]  # the length in a header that was dumped alone
    for dump in dumps:
        side, data = dump.direction, dump.data
        size = due[side] or record_size(data) or len(data)
        due[side] = length_in(data) if not due[side] and is_header(data) else 0
        if (len(data) < size or not data) and not due[side] and dump is not dumps[-1]:
            dump.gap = dump.gap or dump.line
        known, unread[side] = unread[side], data[size:]
        if known and known.startswith(data):
            unread[side] = known[size:]
        else:
            yield dump.part(len(known), len(data)) if known and data.startswith(known) else dump


def _settle_guesses(dumps: list[Dump]) -> list[tuple[int, str]]:
    """Old OpenSSL leaves open whether a dump ends in spaces or NULs, but a length can tell."""
    for dump, after in pairwise(dumps):
        if dump.guess and is_header(dump.data) and after.size and after.size < 1 << 16:
            dump.data[3:], dump.guess = after.size.to_bytes(2), None
    text = "the log does not say whether these bytes are spaces or NULs; they are taken for NULs"
    return [(d.guess, text) for d in dumps if d.guess and d.data != _SERVER_HELLO_DONE][:1]


def _mark_lost_packets(dumps: list[Dump]) -> None:
    for index, dump in enumerate(dumps):
        if dump.size is None and (lost := _LOST_PACKET.search(dump.data)):
            line = dump.part(lost.start(), lost.end()).rows[0][0]
            dumps[index] = dump.part(0, lost.start())
            dumps[index].gap = line
