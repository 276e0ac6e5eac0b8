"""What an endpoint hands to its transport: the bytes of one message, and how to send them."""

from collections.abc import Callable
from typing import NamedTuple

from tlsreplay.protocol.keys.secrets import TrafficKeys
from tlsreplay.transport.protection import Plaintext, Protection
from tlsreplay.wire.messages import Message

Choose = Callable[[Protection, Plaintext], Plaintext]  # gives a record its nonce and padding
# From all the records that are sent at once, and those of one message, to those that arrive.
Network = Callable[[list[bytes], list[bytes]], list[bytes]]


class RecordBoundary(NamedTuple):
    """A record that ends `end` bytes into a message; with None, where the message ends."""

    end: int | None = None
    version: int = 0  # 0 for the usual one
    nonce: bytes = b""
    padding: bytes = b""
    compressed: bytes = b""


class Content(NamedTuple):
    """What one DTLS record holds. In the handshake, that is a fragment with its header."""

    data: bytes
    reuses_number: bool = False  # that of the record before it


class RecordTransform:
    """Changes each protected record of a message. This base changes nothing."""

    def before_sealing(self, protection: Protection, plain: Plaintext) -> Plaintext:
        return plain

    def after_sealing(self, protection: Protection, plain: Plaintext, body: bytes) -> bytes:
        return body


class PacketTransform:
    """Changes the QUIC packets of a message. This base changes nothing."""

    def packets_before(self) -> list[bytes]:
        """The payloads of packets that go ahead of the message's."""
        return []

    def frames(self, frames: list[bytes]) -> list[bytes]:
        return frames

    def flags(self, flags: int) -> int:
        """The first byte of a header, before it is protected."""
        return flags

    def sealed(self, packet: bytes) -> bytes:
        return packet

    def least_datagram(self, size: int) -> int:
        """The size to which the datagram of an Initial packet is padded."""
        return size

    def listed_versions(self) -> bytes:
        """Those of a Version Negotiation packet that is to go first, if any."""
        return b""


class Sealable(NamedTuple):
    content_type: int | None  # None for bytes that are sent as they are, in no record
    data: bytes
    keys: TrafficKeys | None = None
    version: int = 0  # for the record's header
    limit: int | None = None  # on a record's content; with None, not even the MTU is one
    is_handshake: bool = False  # a handshake message, whatever type its records are given
    boundaries: tuple[RecordBoundary, ...] = (RecordBoundary(),)
    kind: type[Message] = Message
    fragment_size: int | None = None  # the most bytes of the message in one record
    shares_record: bool = False  # with the next message
    next_byte: bytes = b""  # the first of the next handshake message, which ends this one's record
    contents: tuple[Callable[[list[Content]], list[Content]], ...] = ()
    records: tuple[RecordTransform, ...] = ()
    packets: tuple[PacketTransform, ...] = ()
    networks: tuple[Network, ...] = ()


def with_fixed_nonce(protection: Protection, plain: Plaintext) -> Plaintext:
    return protection.choose(plain, lambda size: b"\xff" * size)


def seal(
    protection: Protection, plain: Plaintext, transforms: tuple[RecordTransform, ...]
) -> tuple[int, bytes]:
    """The content type for a record's header, and its body."""
    for transform in transforms:
        plain = transform.before_sealing(protection, plain)
    content_type, _, body = protection.seal(plain)
    for transform in transforms:
        body = transform.after_sealing(protection, plain, body)
    return content_type, body
