"""The rules for the header and the datagram of a packet that has opened (RFC 9000 §14, §17)."""

from typing import Any

from tlsreplay.protocol.problems import Problems, broken
from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.transport.quic.attempts import Attempts
from tlsreplay.transport.quic.packets import SMALLEST_DATAGRAM, Kind, Packet, packets_in
from tlsreplay.transport.quic.protection import Unprotected
from tlsreplay.wire.registry import QUIC_VERSIONS

FIXED_BIT = 0x40
_SHORTEST_FIRST_ID = 8


def destination_of(packet: Packet, opened: Unprotected) -> bytes:
    return packet.destination if packet.version else opened.data[1 : opened.number_at]


def of_packet(packet: Packet, opened: Unprotected, version: int, elicits_ack: bool) -> Problems:
    kind, size = packet.kind, len(packet.datagram.data)
    if opened.data[0] & (0x18 if kind is Kind.ONE_RTT else 0x0C):
        yield broken("quic-header", "flags", "its reserved bits are not 0")
    if packet.token and packet.sender == SERVER:
        yield broken("quic-header", "token", "is not empty")
    if kind is Kind.HANDSHAKE and packet.version != version:
        text = f"is not the negotiated {QUIC_VERSIONS.name(version)}"
        yield broken("quic-version", "version", text)
    must_fill = kind is Kind.INITIAL and (packet.sender == CLIENT or elicits_ack)
    if must_fill and size < SMALLEST_DATAGRAM:
        yield broken("quic-initial-size", None, f"its datagram has only {size} bytes")
    first = next(packets_in(packet.datagram)) if packet.at else None
    if first and first.version and first.destination != destination_of(packet, opened):
        text = "is not that of the first packet in its datagram"
        yield broken("quic-coalescing", "destination_connection_id", text)


def cleared_fixed_bit(
    packet: Packet, attempts: Attempts, receivers_parameters: dict[str, Any] | None
) -> Problems:
    """RFC 9287 §3.1. With a token, a client may go by the parameters of an earlier connection."""
    first = attempts.last
    if packet.sender == CLIENT and packet.version and first:
        if first.token:
            return
        if packet.destination == first.destination and packet.kind is Kind.INITIAL:
            receivers_parameters = {}  # it has not heard from the server yet
    if receivers_parameters is not None and "grease_quic_bit" not in receivers_parameters:
        text = "its fixed bit is 0, though its receiver has not sent grease_quic_bit"
        yield broken("quic-fixed-bit", "flags", text)


def of_client_initial(packet: Packet, attempts: Attempts) -> Problems:
    """For one of the attempt that counts."""
    retry, first = attempts.followed_retry, attempts.last
    if not first:
        return
    if packet.token != first.token:
        yield broken("quic-token", "token", "is not that of the client's other Initial packets")
    if ignored := attempts.retry_with_token_of(packet):
        text = f"has the Retry packet's token, but not its connection id {ignored.source.hex()}"
        yield broken("quic-retry", "destination_connection_id", text)
    if packet.start != first.start:
        return
    if retry and packet.token != retry.token:
        yield broken("quic-retry", "token", "is not that of the Retry packet")
    if retry and packet.source != retry.destination:
        yield broken("quic-retry", "source_connection_id", "has changed since the Retry")
    if retry and attempts.follows_second_retry:
        yield broken("quic-retry", "destination_connection_id", "is that of a second Retry packet")


def of_first_packet(packet: Packet, attempts: Attempts) -> Problems:
    """For the packet with which a client begins. With a token, a Retry may have gone before."""
    size = len(packet.destination)
    if size < _SHORTEST_FIRST_ID and (attempts.before_retry or not packet.token):
        text = f"has {size} bytes, and the first one needs {_SHORTEST_FIRST_ID}"
        yield broken("quic-first-id", "destination_connection_id", text)
