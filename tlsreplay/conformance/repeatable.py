"""A double whose transcript depends only on its seed and on the bytes that the peer sends."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from tlsreplay.conformance.witness import WatchedFactory
from tlsreplay.double.connection import DoubleConnection
from tlsreplay.formats.transcript import Transcript
from tlsreplay.transport.stream.records import BadHeader, read_record


class RepeatableFactory(WatchedFactory):
    """Timing decides how much one read returns, so each record is answered before the next."""

    @cached_property
    def _made(self) -> list[DoubleConnection]:
        return []

    def connection(self, *, faults: bool = True) -> DoubleConnection:
        connection = super().connection(faults=faults)
        if not connection.transport.has_datagrams:
            connection.cut = _RecordCutter().cut
        self._made.append(connection)
        return connection

    @property
    def first_transcript(self) -> Transcript | None:
        """Of the connection that gave the client its session, once there has been a second."""
        return self._made[0].close().transcript if len(self._made) > 1 else None


class _RecordCutter:
    def __init__(self) -> None:
        self._unfinished = b""  # the start of a record, which has been passed on already

    def cut(self, data: bytes) -> Iterator[bytes]:
        """The same bytes, in pieces that end wherever a record does."""
        stream, start, passed = self._unfinished + data, 0, len(self._unfinished)
        self._unfinished = b""
        with suppress(BadHeader):  # such as the plain text before STARTTLS
            while record := read_record(stream, start):
                start += record.header_size + len(record.fragment)
                yield stream[passed:start]
                passed = start
            self._unfinished = stream[start:]
        if passed < len(stream):
            yield stream[passed:]
