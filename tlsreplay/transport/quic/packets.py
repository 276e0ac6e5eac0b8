"""Datagrams to packets, by what their headers show before any protection is removed."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from tlsreplay.sides import Side
from tlsreplay.transport.datagrams import Datagram
from tlsreplay.wire.codec import DecodeError, Node, prefixed
from tlsreplay.wire.quic import Fields
from tlsreplay.wire.registry import QUIC_V1, QUIC_V2

TAG_BYTES = 16
LONGEST_ID = 20
SMALLEST_DATAGRAM = 1200  # that every path carries (RFC 9000 §14)
_LARGEST_DATAGRAM = 65527


class Kind(StrEnum):
    INITIAL = "Initial"
    ZERO_RTT = "0-RTT"
    HANDSHAKE = "Handshake"
    ONE_RTT = "1-RTT"
    RETRY = "Retry"
    VERSION_NEGOTIATION = "Version Negotiation"
    OTHER_VERSION = "long header"
    MALFORMED = "malformed"


# By the two type bits (RFC 9000 §17.2, RFC 9369 §3.2).
_KINDS = {
    QUIC_V1: (Kind.INITIAL, Kind.ZERO_RTT, Kind.HANDSHAKE, Kind.RETRY),
    QUIC_V2: (Kind.RETRY, Kind.INITIAL, Kind.ZERO_RTT, Kind.HANDSHAKE),
}


class Packet(NamedTuple):
    datagram: Datagram
    at: int  # in the datagram
    data: bytes
    kind: Kind
    # The rest is for a long header.
    version: int = 0
    destination: bytes = b""
    source: bytes = b""
    token: bytes = b""
    fields: tuple[Node, ...] = ()  # up to the packet number
    fault: str | None = None  # why it is malformed

    @property
    def sender(self) -> Side:
        return self.datagram.sender

    @property
    def start(self) -> int:
        """In its sender's stream."""
        return self.datagram.start + self.at


def packets_in(datagram: Datagram, at: int = 0) -> Iterator[Packet]:
    """RFC 9000 §12.2. Zeros after a packet are padding, which aioquic and others put there."""
    if len(datagram.data) > _LARGEST_DATAGRAM:
        yield Packet(datagram, 0, datagram.data, Kind.MALFORMED, fault="is too long for UDP")
        return
    unpadded = len(datagram.data.rstrip(b"\0"))
    while at < unpadded or not at:
        if datagram.data[at] & 0x80:
            packet = _long(datagram, at)
        else:
            packet = Packet(datagram, at, datagram.data[at:], Kind.ONE_RTT)
        yield packet
        at += len(packet.data)


def long_header(kind: Kind, version: int, destination: bytes, source: bytes) -> bytes:
    """Up to its connection ids."""
    flags = 0xC0 | _KINDS[version].index(kind) << 4
    return bytes([flags]) + version.to_bytes(4) + prefixed(1, destination) + prefixed(1, source)


def version_negotiation(answered: Packet, versions: bytes) -> bytes:
    return (
        b"\xc0\0\0\0\0"
        + prefixed(1, answered.source)
        + prefixed(1, answered.destination)
        + versions
    )


def _long(datagram: Datagram, at: int) -> Packet:
    header = Fields(data := datagram.data[at:])
    token, size = b"", len(data)
    try:
        flags, version = header.opaque("flags", 1)[0], header.version("version")
        destination = header.connection_id("destination_connection_id")
        source = header.connection_id("source_connection_id")
        if version not in _KINDS:
            kind = Kind.OTHER_VERSION if version else Kind.VERSION_NEGOTIATION
        elif max(len(destination), len(source)) > LONGEST_ID:
            raise DecodeError(5, f"a connection id is over {LONGEST_ID} bytes")
        else:
            kind = _KINDS[version][flags >> 4 & 3]
        if kind is Kind.VERSION_NEGOTIATION:
            header.versions("supported_versions")
        elif kind is Kind.RETRY:
            token = header.opaque("retry_token", max(0, header.left - TAG_BYTES))
            header.opaque("retry_integrity_tag", TAG_BYTES)
        elif kind is not Kind.OTHER_VERSION:
            token = header.opaque("token") if kind is Kind.INITIAL else b""
            header.take(header.number("length", fresh=True))
            size = header.position
    except DecodeError as error:
        return Packet(datagram, at, data, Kind.MALFORMED, fault=error.reason)
    fields = tuple(header.nodes)
    return Packet(datagram, at, data[:size], kind, version, destination, source, token, fields)
