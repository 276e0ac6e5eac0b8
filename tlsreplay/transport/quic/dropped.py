"""Whether a receiver did without a packet that does not open, which makes that only a note.

It never did if the sender's CRYPTO data has a gap, or if it later acknowledges a packet that did
not open. A Handshake or 1-RTT packet whose secret is unknown is `unchecked`. Otherwise it did for:

    Initial, Handshake   if the handshake completed or was refused, but for what a Retry answers
    0-RTT                if the server rejected it or the client began anew; else as for 1-RTT
    1-RTT                if a later packet was acknowledged, no packet number is missing around it,
                         or the connection had been closed or refused
    Retry, Version Negotiation
                         if the handshake completed or was refused, and the client did not act on it
    another version      if the client went on in a version that is supported
    bytes after the last packet of a datagram
                         if the handshake completed or was refused
"""

from tlsreplay.sides import CLIENT, SERVER
from tlsreplay.transport.quic.connection import QuicState
from tlsreplay.transport.quic.packets import SMALLEST_DATAGRAM, Kind, Packet, packets_in
from tlsreplay.wire import messages as m

_SPACES = Kind.INITIAL, Kind.HANDSHAKE, Kind.ONE_RTT


def did_without(connection: QuicState, time: int, packet: Packet) -> bool:
    sender, attempts, h = packet.sender, connection.attempts, connection.conversation.first
    is_settled = h.is_complete or connection.is_refused
    # Damage may have changed its type, so it may be a packet of any space.
    absences = (connection.space(sender, kind).absences for kind in _SPACES)
    if any(times and times[-1] > time for times in absences):
        return _is_rejected(connection, packet) or _is_of_another_version(connection, packet)
    if connection.crypto.has_gap(sender):
        return False
    if packet.kind is Kind.RETRY:
        return is_settled and (not attempts.before_retry or bool(attempts.followed_retry))
    if packet.kind is Kind.VERSION_NEGOTIATION:
        return is_settled and not attempts.has_changed_version
    if packet.kind is Kind.INITIAL and attempts.followed_retry and not attempts.before_retry:
        return False  # the Retry answers it
    if _is_rejected(connection, packet) or _is_of_another_version(connection, packet):
        return True
    if packet.kind in (Kind.INITIAL, Kind.HANDSHAKE) or is_padding(packet):
        return is_settled and (packet.kind is not Kind.HANDSHAKE or _has_secret(connection, packet))
    if connection.is_refused and not h.is_complete:
        return True  # no 1-RTT packet is read before the handshake is complete (RFC 9001 §5.7)
    if not _has_secret(connection, packet):
        return False
    if connection.closed_at is not None and connection.closed_at < time:
        return True
    return connection.space(sender, Kind.ONE_RTT).goes_on_after(time)


def fills_datagram(packet: Packet) -> bool:
    """An invalid packet may bring an Initial packet's datagram to its size (RFC 9000 §14.1)."""
    if not packet.at or len(packet.datagram.data) - len(packet.data) >= SMALLEST_DATAGRAM:
        return False
    is_last = not packet.datagram.data[packet.at + len(packet.data) :].strip(b"\0")
    return is_last and next(packets_in(packet.datagram)).kind is Kind.INITIAL


def _is_rejected(connection: QuicState, packet: Packet) -> bool:
    h = connection.conversation.first
    if packet.kind is not Kind.ZERO_RTT or packet.sender != CLIENT:
        return False
    has_answer = h.retry or h.get(SERVER, m.EncryptedExtensions) or connection.is_refused
    return connection.attempts.is_abandoned(packet) or bool(
        has_answer and not h.early_data_accepted
    )


def _is_of_another_version(connection: QuicState, packet: Packet) -> bool:
    """Whether the client went on to send the same in a version that the server has."""
    attempts = connection.attempts
    is_other = packet.kind is Kind.OTHER_VERSION and attempts.is_meant(packet.version)
    return is_other and packet.sender == CLIENT and attempts.has_changed_version


def _has_secret(connection: QuicState, packet: Packet) -> bool:
    """Without it, none of its sender's packets opens, and so none can be said to be the odd one."""
    keys = connection.crypto.keys.get((packet.sender, packet.kind))
    return not keys or bool(keys.secret.known)


def is_padding(packet: Packet) -> bool:
    """Whether its receiver ignores it for lacking its datagram's connection id (RFC 9000 §12.2)."""
    if not packet.at:
        return False
    first = next(packets_in(packet.datagram))
    if packet.kind is Kind.ONE_RTT and first.destination:
        return not packet.data.startswith(first.destination, 1)
    return first.kind is Kind.INITIAL and packet.at == len(first.data)
