"""Datagrams to connections: by connection id where there is one, and otherwise by their ends.

Nothing that can be read without keys ends a connection. So all are held until the capture ends, or
until memory runs short, and then the one that has been silent longest is handed over.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from tlsreplay import limits
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.udp.connection import UdpConnection
from tlsreplay.captures.udp.dtls import DtlsConnection
from tlsreplay.captures.udp.quic import QuicConnection
from tlsreplay.formats.capture.datagrams import UdpDatagram
from tlsreplay.formats.capture.stream import Damage
from tlsreplay.sides import CLIENT, Side, peer_of

Path = tuple[bytes, bytes]  # a source and a destination
Owner = tuple[UdpConnection, Side]  # and which of its sides sends

_KINDS = DtlsConnection, QuicConnection
_OVERHEAD = 128  # what a datagram costs in memory, besides its data
_TELLING_IDS = range(4, 33)  # a shorter connection id may match by chance


def is_hello(data: bytes) -> bool:
    return any(kind.opens(data) for kind in _KINDS)


class UdpTracker:
    """`hand_over` gets each connection once. With `secrets`, encrypted connection ids are read."""

    def __init__(self, hand_over: Callable[[UdpConnection], None], secrets: KeyLogIndex) -> None:
        self._hand_over, self._secrets = hand_over, secrets
        self.uncertain = 0  # datagrams that were taken for a connection, and were none
        self._shared: set[Path] = set()  # by more than one connection
        # By each of their ends, the connections that may have issued ids since they were asked.
        self._unasked: dict[bytes, dict[UdpConnection, None]] = {}
        self._by_path: dict[Path, Owner] = {}
        self._by_id: dict[bytes, Owner] = {}
        self._latest: dict[Path, UdpConnection] = {}  # from a client's address, on any port
        self._id_places: set[tuple[int, int]] = set()
        self._open: OrderedDict[UdpConnection, None] = OrderedDict()  # the longest silent first
        self._held = 0
        # The first datagram of each connection that cannot be had whole, and why.
        self.missed: dict[frozenset[bytes], tuple[UdpDatagram, str]] = {}

    def add(self, datagram: UdpDatagram) -> bool:
        """Whether it belongs to a connection."""
        owner = self._owner(datagram) or self._start(datagram)
        if not owner:
            return False
        connection, sender = owner
        path = datagram.source, datagram.destination
        if (former := self._by_path.get(path)) != owner:
            self._by_path[path], self._by_path[path[::-1]] = owner, (connection, peer_of(sender))
            if former:
                self._shared |= {path, path[::-1]}
        if connection.released and not connection.damage:
            limit = f"the limit of {limits.UDP_BYTES >> 20} MiB for all open connections"
            self._miss(datagram, f"the rest is not imported: it was silent, and {limit} was passed")
        elif not connection.damage:
            self._keep(connection, sender, datagram)
        return True

    def finish(self) -> None:
        while self._open:
            self._release()

    def _owner(self, datagram: UdpDatagram) -> Owner | None:
        data, path = datagram.data, (datagram.source, datagram.destination)
        if owner := self._owner_of_id(data):
            return owner
        is_in_doubt = path not in self._by_path or path in self._shared
        if is_in_doubt and not data[0] & 0x80:  # a QUIC short header may have an id that is new
            for end in path:
                for connection in self._unasked.pop(end, ()):
                    self._learn(connection, connection.issued_ids(self._secrets))
            if owner := self._owner_of_id(data):
                return owner
        owner = self._by_path.get(path)
        return owner if owner and owner[0].owns(owner[1], data) else None

    def _owner_of_id(self, data: bytes) -> Owner | None:
        for start, end in self._id_places:
            if (owner := self._by_id.get(data[start:end])) and owner[0].owns(owner[1], data):
                return owner
        return None

    def _start(self, datagram: UdpDatagram) -> Owner | None:
        for kind in _KINDS:
            if kind.opens(datagram.data):
                return self._connection_for(kind(datagram), datagram)
            if kind.resembles(datagram.data):
                text = f"it looks like {kind.name}, but its ClientHello is not in the capture"
                self._miss(datagram, f"not imported: {text}")
        return None

    def _connection_for(self, new: UdpConnection, datagram: UdpDatagram) -> Owner | None:
        former = self._by_path.get(new.ends)
        if former and former[0].is_certain and not new.is_certain:
            return None
        self.missed.pop(frozenset(new.ends), None)
        hosts = datagram.source[:-2], datagram.destination
        if (latest := self._latest.get(hosts)) and latest.starts_again_with(datagram.data):
            return latest, CLIENT
        self._latest[hosts] = new
        return new, CLIENT

    def _miss(self, datagram: UdpDatagram, text: str) -> None:
        if len(self.missed) < limits.SILENT_CONNECTIONS:
            ends = frozenset((datagram.source, datagram.destination))
            self.missed.setdefault(ends, (datagram._replace(data=b""), text))

    def _keep(self, connection: UdpConnection, sender: Side, datagram: UdpDatagram) -> None:
        self._open[connection] = None
        self._open.move_to_end(connection)
        if datagram.missing:
            text = f"the capture has cut {datagram.missing} bytes off a datagram"
            connection.damage = Damage(datagram.number, text)
            return
        if connection.held > limits.CONNECTION_BYTES:
            text = f"the connection passes the limit of {limits.CONNECTION_BYTES >> 20} MiB"
            connection.damage = Damage(datagram.number, text)
            return
        connection.flows.append((sender, datagram.data))
        self._learn(connection, connection.follow(sender, datagram.data))
        for end in connection.ends:
            self._unasked.setdefault(end, {})[connection] = None
        connection.held += _OVERHEAD + len(datagram.data)
        self._held += _OVERHEAD + len(datagram.data)
        while self._held > limits.UDP_BYTES:
            self._release()

    def _learn(self, connection: UdpConnection, ids: Iterable[tuple[bytes, Side]]) -> None:
        for connection_id, user in ids:
            if (size := len(connection_id)) in _TELLING_IDS:
                self._by_id[connection_id] = connection, user
                self._id_places |= {(at, at + size) for at in connection.id_offsets}

    def _release(self) -> None:
        connection, _ = self._open.popitem(last=False)
        if connection.is_certain:
            self._hand_over(connection)
        else:
            self.uncertain += len(connection.flows)
        self._held -= connection.held
        connection.release()
