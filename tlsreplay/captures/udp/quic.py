"""Following QUIC by its connection ids (RFC 9000 §5.1).

The first are in long headers. Later ones are issued under encryption, so they take the secrets.
"""

from collections.abc import Iterator
from itertools import islice

from tlsreplay import limits
from tlsreplay.captures.secrets import KeyLogIndex
from tlsreplay.captures.udp.connection import UdpConnection
from tlsreplay.formats.capture.datagrams import UdpDatagram
from tlsreplay.formats.transcript import Flow
from tlsreplay.keyring.keyring import Keyring, Source
from tlsreplay.keyring.sources import KeyLog
from tlsreplay.protocol.conversation import Conversation
from tlsreplay.sides import CLIENT, SERVER, SIDES, Side, peer_of
from tlsreplay.transport.datagrams import Datagram, datagrams_of
from tlsreplay.transport.quic.attempts import opens_under
from tlsreplay.transport.quic.packets import Kind, Packet, packets_in
from tlsreplay.transport.quic.reader import QuicReader
from tlsreplay.transport.recognition import may_open_quic, starts_as_quic
from tlsreplay.wire import messages as m

_STUN_COOKIE = b"\x21\x12\xa4\x42"
_FIXED_BIT = 0x40


class QuicConnection(UdpConnection):
    name = "QUIC"
    id_offsets = (1, 6)  # in a short header, and in a long one

    def __init__(self, first: UdpDatagram) -> None:
        super().__init__(first)
        self._version = _first_packet(CLIENT, first.data).version
        self._is_known = starts_as_quic(first.data)
        self._ids: dict[Side, set[bytes]] = {side: set() for side in SIDES}  # that a side sends to
        self._offered: tuple[int, ...] | None = None  # by a Version Negotiation packet
        self._is_answered = False
        self._reader: QuicReader | None = None
        self._read = 0  # flows
        self._told = dict.fromkeys(SIDES, 0)  # how many of the reader's connection ids

    @staticmethod
    def opens(data: bytes) -> bool:
        packet = _first_packet(CLIENT, data)
        if packet.kind is Kind.INITIAL:
            return opens_under(packet, packet.destination)
        return packet.kind is Kind.OTHER_VERSION and may_open_quic(data)

    @staticmethod
    def resembles(data: bytes) -> bool:
        return starts_as_quic(data)

    @property
    def is_certain(self) -> bool:
        """Until it is answered, an unknown version of QUIC may be another protocol."""
        return self._is_answered or self._offered is not None or self._is_known

    def owns(self, sender: Side, data: bytes) -> bool:
        if not data[0] & 0x80:
            return data[4:8] != _STUN_COOKIE and self.is_certain
        packet = _first_packet(sender, data)
        if packet.kind in (Kind.OTHER_VERSION, Kind.MALFORMED):
            is_ours = packet.version == self._version or packet.destination in self._ids[sender]
            return is_ours or (self._is_answered and bool(data[0] & _FIXED_BIT))  # RTP lacks it
        is_new = sender == CLIENT and packet.destination not in self._ids[CLIENT]
        return not (is_new and self.opens(data)) or self.starts_again_with(data)

    def starts_again_with(self, data: bytes) -> bool:
        version = _first_packet(CLIENT, data).version
        is_offered = version != self._version and version in (self._offered or ())
        return is_offered and not self._is_answered

    def follow(self, sender: Side, data: bytes) -> Iterator[tuple[bytes, Side]]:
        if not data[0] & 0x80:
            return
        packets = list(islice(packets_in(Datagram(sender, data, 0)), len(Kind)))
        first = packets[0]
        self.is_encrypted |= any(packet.kind is Kind.HANDSHAKE for packet in packets)
        if first.kind is Kind.VERSION_NEGOTIATION:
            if first.source in self._ids[CLIENT]:
                self._offered = first.fields[-1].value
        elif first.fields:
            self._is_answered |= sender == SERVER and (
                self.is_certain or first.version == self._version
            )
            for connection_id, user in (first.destination, sender), (first.source, peer_of(sender)):
                self._ids[user].add(connection_id)
                yield connection_id, user

    def issued_ids(self, secrets: KeyLogIndex) -> Iterator[tuple[bytes, Side]]:
        if not self.is_encrypted or self.released:
            return
        if not self._reader:
            random, _ = self.hello() or (b"", None)
            self._reader = self._start_reading(KeyLog(secrets.lines_for(random)))
        for sender, data in self.flows[self._read :]:
            self._read += 1
            for _ in self._reader.feed(Datagram(sender, data, self._read << 16)):
                pass
        for side, issued in self._reader.connection.ids.of.items():
            yield from (
                (new, peer_of(side)) for new in islice(issued.sequences, self._told[side], None)
            )
            self._told[side] = len(issued.sequences)

    def hello(self) -> tuple[bytes, bytes | None] | None:
        reader = self._start_reading(Keyring())
        for datagram in self._first_datagrams():
            for event in reader.feed(datagram):
                if isinstance(hello := event.message, m.ClientHello):
                    return hello.random, hello.server_name
        return None

    def release(self) -> None:
        super().release()
        self._reader = None

    def _start_reading(self, secrets: Source) -> QuicReader:
        reader = QuicReader(Conversation(secrets, QuicReader.transport))
        reader.look_ahead(self._first_datagrams())
        return reader

    def _first_datagrams(self) -> Iterator[Datagram]:
        return datagrams_of(Flow(*flow) for flow in self.flows[: limits.QUIC_LOOKAHEAD])


def _first_packet(sender: Side, data: bytes) -> Packet:
    return next(packets_in(Datagram(sender, data, 0)))
