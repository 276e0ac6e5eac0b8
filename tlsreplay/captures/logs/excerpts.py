"""All that any text holds for `show --salvage`: the logs in it, and the rows of transcripts."""

from collections.abc import Iterator

from tlsreplay.captures.logs.connections import LoggedConnection, connections_in
from tlsreplay.captures.logs.messages import content_type_of
from tlsreplay.captures.logs.records import is_dtls_header, is_header
from tlsreplay.formats.excerpt import Message, Row, Run, find_runs
from tlsreplay.formats.logs.dumps import Dump, Log
from tlsreplay.formats.logs.programs import Holds
from tlsreplay.formats.logs.reader import is_raw, read_text
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.wire.registry import TLS12


def runs_in(data: bytes, path: str | None = None) -> list[Run]:
    logs, frames = read_text(data, path)
    if is_raw(data):
        return _runs_of(logs, path)
    others = find_runs(data, path)
    if not any(log.is_named for log in logs):
        packets = [Run([Row(*row) for row in f.dump.each_row()], None, "") for f in frames]
        return packets or others or _runs_of(logs, path)
    # A log has other rows too, such as those of a ticket. A transcript's have a flow header.
    runs = _runs_of(logs, path) + [run for run in others if run.sender]
    return sorted(runs, key=lambda run: run.rows[0].line)


def _runs_of(logs: list[Log], path: str | None) -> list[Run]:
    # With `-debug -msg` each message is there twice, and only -msg has them all.
    names = {log.name for log in logs}
    logs = [log for log in logs if log.name != "openssl -debug" or "openssl -msg" not in names]
    found = (connection for log in logs for connection in connections_in(log, path, whole=True))
    return [run for connection in found for run in _runs(connection) if run.rows]


def _runs(connection: LoggedConnection) -> Iterator[Run]:
    """One for each flow, and another after each gap."""
    run: Run | None = None
    previous: Dump | None = None
    versions = [TLS12, TLS12]  # in the latest record header of each direction
    for dump in connection.dumps:
        if not run or not previous or previous.direction != dump.direction or previous.gap:
            if run:
                yield run
            messages: list[Message] | None = [] if connection.holds is Holds.MESSAGES else None
            run = Run([], _sender(connection, dump), "", messages)
        previous, offset = dump, run.end if run.rows else 0
        if run.messages is not None:
            if is_header(dump.data) or is_dtls_header(dump.data):
                versions[dump.direction] = int.from_bytes(dump.data[1:3])
            if is_dtls_header(dump.data) or (content_type := content_type_of(dump)) is None:
                continue
            size = dump.size or len(dump.data)
            run.messages.append(Message(offset, content_type, versions[dump.direction], size))
        run.rows.extend(Row(line, offset + start, data) for line, start, data in dump.each_row())
    if run:
        yield run


def _sender(connection: LoggedConnection, dump: Dump) -> Side | None:
    if connection.client is None:
        return None
    return CLIENT if dump.direction == connection.client else SERVER
