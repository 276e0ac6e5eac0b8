"""From a message to the payloads of its packets."""

from collections.abc import Iterable

from tlsreplay.transport.quic import frames
from tlsreplay.transport.quic.handshake import KINDS
from tlsreplay.transport.quic.packets import Kind
from tlsreplay.transport.quic.writer import Payload
from tlsreplay.transport.sealable import Sealable

_CRYPTO_HEADER_BYTES = 9


def kind_for(message: Sealable) -> Kind:
    return KINDS[message.keys.epoch] if message.keys else Kind.INITIAL


def crypto_payloads(message: Sealable, offset: int, room: int) -> list[Payload]:
    data, most = message.data + message.next_byte, room - _CRYPTO_HEADER_BYTES
    size = min(most, message.fragment_size or most)
    starts = range(0, len(data) or 1, size)
    return payloads(
        message, [frames.crypto(offset + at, data[at : at + size]) for at in starts], room
    )


def payloads(message: Sealable, parts: list[bytes], room: int) -> list[Payload]:
    """As few as hold these frames, once the faults have changed them."""
    for transform in message.packets:
        parts = transform.frames(parts)
    packed = [b""]
    for frame in parts:
        if packed[-1] and len(packed[-1]) + len(frame) > room:
            packed.append(b"")
        packed[-1] += frame
    packed[:0] = (each for transform in message.packets for each in transform.packets_before())
    return [Payload(kind_for(message), each, message.packets, message.networks) for each in packed]


def through_networks(datagrams: list[bytes], message: Sealable) -> list[bytes]:
    arriving = datagrams
    for network in message.networks:
        arriving = network(arriving, datagrams)
    return arriving


def rehearsal(messages: Iterable[Sealable], room: int) -> list[bytes]:
    """Stands for the datagrams of these messages, and differs wherever those would."""
    sent: list[bytes] = []
    networks = []
    for message in messages:
        own = [_sketch(each) for each in crypto_payloads(message, 0, room)]
        sent += [bytes([message.content_type or 0]), *own]
        networks += [(network, own) for network in message.networks]
    for network, own in networks:
        sent = network(sent, own)
    return sent


def _sketch(payload: Payload) -> bytes:
    packet, flags, least = (
        payload.kind.encode() + payload.frames,
        0,
        int(payload.kind is Kind.INITIAL),
    )
    for transform in payload.transforms:
        packet, flags = transform.sealed(packet), transform.flags(flags)
        packet += transform.listed_versions()
        least = transform.least_datagram(least)
    return bytes([flags, least]) + packet
