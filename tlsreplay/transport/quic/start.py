"""How a live connection begins: its ids, Retry and Version Negotiation (RFC 9000 §6 to §8)."""

from collections.abc import Iterable

from tlsreplay import limits
from tlsreplay.errors import Unsupported
from tlsreplay.protocol.problems import Problem, broken, note
from tlsreplay.sides import CLIENT, SERVER, Side
from tlsreplay.transport.datagrams import Datagram
from tlsreplay.transport.link import LinkSettings
from tlsreplay.transport.quic.attempts import Attempts, opens_under
from tlsreplay.transport.quic.packets import (
    SMALLEST_DATAGRAM,
    Kind,
    Packet,
    long_header,
    version_negotiation,
)
from tlsreplay.transport.quic.protection import retry_tag
from tlsreplay.transport.quic.writer import Path
from tlsreplay.wire import messages as m
from tlsreplay.wire import quic
from tlsreplay.wire.registry import QUIC_V1, QUIC_V2, QUIC_VERSIONS

_ID_BYTES, _TOKEN_BYTES = 8, 16
_UNIDIRECTIONAL_STREAMS = 16  # HTTP/3 needs three
_IDLE_MILLISECONDS = 30_000
_ASKED_AGAIN = note("is answered with a Retry or a Version Negotiation packet")


def _listed(versions: Iterable[int]) -> bytes:
    return b"".join(version.to_bytes(4) for version in versions)


class Start:
    def __init__(self, side: Side, settings: LinkSettings) -> None:
        self._side, self._settings = side, settings
        self._versions = (settings.quic_version,) if settings.quic_version else (QUIC_V1, QUIC_V2)
        self.path = Path(self._versions[0], settings.random("connection id", _ID_BYTES))
        self.datagrams: list[Datagram] = []  # those that show the attempts
        self.initial_id: bytes | None = None  # from which the Initial keys follow
        self.has_retry = False
        self.owes_retry = False
        self.negotiations: list[bytes] = []  # to be sent
        self._original_id = b""
        self._retry = m.Retry(b"", b"")
        if side == CLIENT:
            self.initial_id = self.path.destination = settings.random("first id", _ID_BYTES)

    def parameters(self) -> bytes:
        most, path = quic.varints(limits.CONNECTION_BYTES), self.path
        versions = path.version, *(self._versions if self._side == SERVER else [path.version])
        values = {
            "max_idle_timeout": quic.varints(_IDLE_MILLISECONDS),
            "initial_max_data": most,
            "initial_max_stream_data_bidi_local": most,
            "initial_max_stream_data_bidi_remote": most,
            "initial_max_stream_data_uni": most,
            "initial_max_streams_bidi": quic.varints(int(self._side == SERVER)),
            "initial_max_streams_uni": quic.varints(_UNIDIRECTIONAL_STREAMS),
            "disable_active_migration": b"",
            "initial_source_connection_id": path.source,
            "version_information": _listed(versions),
        }
        if self._side == SERVER:
            values["original_destination_connection_id"] = self._original_id
        if self._side == SERVER and self.has_retry:
            values["retry_source_connection_id"] = self._retry.source_connection_id
        return quic.written_parameters((quic.PARAMETERS[k], v) for k, v in values.items())

    # A server

    def consider(self, packet: Packet) -> Problem | None:
        """The first packet of a datagram. Returns why it does not start the connection."""
        size = len(packet.datagram.data)
        if size < SMALLEST_DATAGRAM:
            return broken("quic-initial-size", None, f"its datagram has only {size} bytes")
        if packet.version and packet.version not in self._versions:
            self.negotiations.append(version_negotiation(packet, _listed(self._versions)))
            return _ASKED_AGAIN
        if packet.kind is not Kind.INITIAL or not opens_under(packet, packet.destination):
            return broken("record-mac", None, "is no Initial packet that opens")
        path = self.path
        path.version, path.destination = packet.version, packet.source
        answers_retry = self.has_retry and m.Retry(packet.destination, packet.token) == self._retry
        if not answers_retry:
            self._original_id, self.datagrams = packet.destination, [packet.datagram]
        if self._settings.validates_address and not answers_retry:
            self.owes_retry = True
            return _ASKED_AGAIN
        self.initial_id = packet.destination
        self.datagrams += [packet.datagram] * answers_retry
        return None

    def retry(self) -> m.Retry:
        """Each has the same id and token, so it does not matter which one the client follows."""
        if not self.has_retry:
            random = self._settings.random
            self._retry = m.Retry(random("retry id", _ID_BYTES), random("token", _TOKEN_BYTES))
        self.owes_retry, self.has_retry = False, True
        return self._retry

    def retry_packet(self, retry: m.Retry) -> bytes:
        """`retry` is as a fault has left it."""
        self._retry, path = retry, self.path
        packet = long_header(Kind.RETRY, path.version, path.destination, retry.source_connection_id)
        packet += retry.token
        return packet + retry_tag(path.version, self._original_id, packet)

    # A client that has not heard from the server yet

    def follow(self, packet: Packet) -> Problem | None:
        """Returns why a Retry or a Version Negotiation is discarded. Raises Unsupported."""
        attempts, path = Attempts(self.datagrams), self.path
        if self.has_retry:
            return note("comes after a Retry")
        if packet.kind is Kind.VERSION_NEGOTIATION:
            if problem := attempts.negotiation_problem(packet):
                return problem
            theirs, ours = QUIC_VERSIONS.listed(packet.fields[-1].value), path.version
            raise Unsupported(f"the server has {theirs}, and not {QUIC_VERSIONS.name(ours)}")
        if problem := attempts.retry_problem(packet):
            return problem
        self.has_retry, path.token = True, packet.token
        self.initial_id = path.destination = packet.source
        self.datagrams.append(packet.datagram)
        return None
