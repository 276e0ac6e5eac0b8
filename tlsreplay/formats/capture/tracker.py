"""Segments to connections. Each is handed over once, as soon as no more of it is to be expected,
so memory follows the connections that are open.

Time is measured in bytes of capture, which bounds that memory whatever the timestamps say.
"""

from collections import deque
from collections.abc import Callable

from tlsreplay import limits
from tlsreplay.formats.capture.connection import TcpConnection
from tlsreplay.formats.capture.segments import RST, Segment
from tlsreplay.formats.capture.stream import Damage

_HEADER_BYTES = 64  # what a packet counts for, besides its data
_LINGER = 2 * limits.MIB  # how long a closed connection waits for packets out of order
_LINGER_FOR_GAP = 32 * limits.MIB  # and for a retransmission that it needs
_REMEMBERED = 4_096  # connections whose late duplicates are still recognised
_SAME_PORTS = 4  # how many connections between two ends a segment is tried on


class Tracker:
    """`hand_over` gets each connection that carried data, and must not keep it.

    `is_wanted` is asked about a connection as it grows, until it answers other than None. One
    that is not wanted is handed over there and then, and the rest of its data is not kept.
    """

    def __init__(
        self,
        hand_over: Callable[[TcpConnection], None],
        is_wanted: Callable[[TcpConnection], bool | None],
    ) -> None:
        self._hand_over, self._is_wanted = hand_over, is_wanted
        self._by_ends: dict[bytes, list[TcpConnection]] = {}
        self._silent: dict[TcpConnection, None] = {}
        self._open: dict[TcpConnection, int] = {}  # with the size at which to look at it again
        self._closed: deque[tuple[int, int, TcpConnection]] = deque()  # when to look, and its size
        self._gapped: deque[tuple[int, TcpConnection]] = deque()
        self._past: deque[TcpConnection] = deque()
        self._clock = self._next_sweep = 0

    def add(self, segment: Segment) -> None:
        same_ports = self._by_ends.get(_key(segment.source, segment.destination), [])
        if same_ports and same_ports[-1].follow(segment):
            connection = same_ports[-1]
        elif (nearest := _nearest(same_ports, segment)) or not segment.flags & RST:
            connection = nearest or self._start(segment)
            was_closed = connection.closed
            connection.add(segment)
            if connection.closed and not was_closed:
                self._closed.append((self._clock + _LINGER, connection.held, connection))
        else:
            return
        if connection.held > self._open.get(connection, 0) and not connection.released:
            if connection not in self._open:
                self._silent.pop(connection, None)
                self._open[connection] = limits.PRELUDE_BYTES
            if connection.held > self._open[connection]:
                self._review(connection, segment.number)
        self._clock += _HEADER_BYTES + len(segment.data)
        if self._clock > self._next_sweep:
            self._sweep()

    def finish(self, breakage: Damage | None = None) -> None:
        """`breakage` is what the connections that are still open have suffered."""
        for connection in list(self._open):
            if breakage and not connection.closed:
                connection.faults.append(breakage)
            self._release(connection)

    def _start(self, segment: Segment) -> TcpConnection:
        if len(self._silent) >= limits.SILENT_CONNECTIONS:
            for old in list(self._silent)[: limits.SILENT_CONNECTIONS // 2]:
                self._forget(old)  # should it speak after all, it is one with no SYN
        connection = TcpConnection(segment)
        self._silent[connection] = None
        same_ports = self._by_ends.setdefault(_key(*connection.ends), [])
        same_ports.append(connection)
        if len(same_ports) > _SAME_PORTS:
            # Unrelated packets start connections too, and must not push out a live one.
            old = min(same_ports[:-1], key=lambda c: not c.closed and c.held and 1 + c.has_start)
            if not old.closed:
                old.faults.append(Damage(segment.number, "its ports are reused before it ends"))
            self._release(old)
            self._forget(old)
        return connection

    def _review(self, connection: TcpConnection, number: int) -> None:
        if connection.held > limits.CONNECTION_BYTES:
            text = f"the connection passes the limit of {limits.CONNECTION_BYTES >> 20} MiB"
            connection.faults.append(Damage(number, text))
            self._release(connection)
        elif (wanted := self._is_wanted(connection)) is None:
            self._open[connection] *= 2
        elif wanted:
            self._open[connection] = limits.CONNECTION_BYTES
        else:
            self._release(connection)

    def _sweep(self) -> None:
        self._next_sweep = self._clock + _LINGER // 8
        while self._closed and self._closed[0][0] <= self._clock:
            _, held, connection = self._closed.popleft()
            if connection.held > held:  # a peer may ignore a reset
                self._closed.append((self._clock + _LINGER, connection.held, connection))
            elif not connection.released and any(stream.has_gap for stream in connection.streams):
                self._gapped.append((self._clock + _LINGER_FOR_GAP, connection))
            else:
                self._retire(connection)
        while self._gapped and self._gapped[0][0] <= self._clock:
            self._retire(self._gapped.popleft()[1])

    def _retire(self, connection: TcpConnection) -> None:
        self._release(connection)
        self._past.append(connection)
        if len(self._past) > _REMEMBERED:
            self._forget(self._past.popleft())

    def _release(self, connection: TcpConnection) -> None:
        if self._open.pop(connection, None):
            self._hand_over(connection)
        connection.release()

    def _forget(self, connection: TcpConnection) -> None:
        self._silent.pop(connection, None)
        key = _key(*connection.ends)
        if connection in (same_ports := self._by_ends.get(key, [])):
            same_ports.remove(connection)
            if not same_ports:
                del self._by_ends[key]


def _nearest(connections: list[TcpConnection], segment: Segment) -> TcpConnection | None:
    best, least = None, 0
    for connection in connections:
        distance = connection.distance(segment)
        if distance is not None and (best is None or distance <= least):
            best, least = connection, distance
    return best


def _key(one: bytes, other: bytes) -> bytes:
    return one + other if one < other else other + one
