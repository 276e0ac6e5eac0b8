"""Faults of QUIC's packets, frames and transport parameters."""

from collections.abc import Iterable

from tlsreplay.double.faults.fault import ONLY_QUIC, Edit, Fault, flipped
from tlsreplay.double.faults.fields import if_encodable
from tlsreplay.double.faults.records import in_fragments
from tlsreplay.endpoint.outgoing import Outgoing
from tlsreplay.transport.sealable import PacketTransform, Sealable
from tlsreplay.wire import extensions as ext
from tlsreplay.wire import messages as m
from tlsreplay.wire import quic
from tlsreplay.wire.codec import DecodeError

Parameters = list[tuple[int, bytes]]
_PING, _PADDING = b"\1", bytes(3)
_SHUFFLED_BYTES = 29


class OfPackets(Fault, PacketTransform):
    """Changes the packets that carry its message, also when they are sent again."""

    transports = ONLY_QUIC

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        return message._replace(packets=(*message.packets, self))


class Frames(OfPackets):
    """These frames stand before those of the message."""

    syntax = "frames:MESSAGE:HEX"
    added: bytes

    def frames(self, frames: list[bytes]) -> list[bytes]:
        return [self.added, *frames]


class Packet(OfPackets):
    """A packet with just these bytes, which may be none or half a frame, goes first."""

    syntax = "packet:MESSAGE:HEX"
    payload: bytes

    def packets_before(self) -> list[bytes]:
        return [self.payload]


class Shuffle(OfPackets):
    """Small CRYPTO frames in another order, some twice, among others, as Chromium sends a hello."""

    syntax = "shuffle:MESSAGE"
    is_harmless = True

    def framing(self, out: Outgoing, message: Sealable) -> Sealable:
        if not message.is_handshake:
            return message
        return super().framing(out, in_fragments(message, _SHUFFLED_BYTES))

    def frames(self, frames: list[bytes]) -> list[bytes]:
        return [*frames[1::2][::-1], _PING, *frames[1:2], _PADDING, *frames[::2][::-1]]


class HeaderBits(OfPackets):
    """Flips bits of the first byte, before header protection."""

    syntax = "header-bits:MESSAGE:BITS"
    bits: int

    def flags(self, flags: int) -> int:
        return flags ^ self.bits


class BadTag(OfPackets):
    syntax = "bad-tag:MESSAGE"

    def sealed(self, packet: bytes) -> bytes:
        return flipped(packet)


class ShortInitial(OfPackets):
    syntax = "short-initial:MESSAGE"
    unapplied = "no {} was sent in an Initial packet"

    def least_datagram(self, size: int) -> int:
        return 0


class NegotiateVersion(OfPackets):
    """A Version Negotiation packet with this list goes before the message."""

    syntax = "version-negotiation:MESSAGE:HEX"
    versions: bytes

    def listed_versions(self) -> bytes:
        return self.versions


class OfParameters(Edit):
    transports = ONLY_QUIC
    unapplied = "no {} with such transport parameters was sent"

    def changed(self, sent: Parameters) -> Iterable[tuple[int, bytes]]:
        raise NotImplementedError

    def edit(self, out: Outgoing, message: m.Message) -> m.Message:
        if not isinstance(message, m.ClientHello | m.EncryptedExtensions):
            return message
        try:
            sent = list(quic.raw_parameters(message.get(ext.QUIC_PARAMETERS) or b""))
        except DecodeError:
            return message
        extension = ext.QUIC_PARAMETERS(quic.written_parameters(self.changed(sent)))
        return if_encodable(message, lambda: message.with_extension(extension)) if sent else message


class RemoveParameter(OfParameters):
    syntax = "remove-parameter:MESSAGE:PARAMETER"
    code: int

    def changed(self, sent: Parameters) -> Parameters:
        return [(code, value) for code, value in sent if code != self.code]


class SetParameter(RemoveParameter):
    syntax = "set-parameter:MESSAGE:PARAMETER=HEX"
    body: bytes

    def changed(self, sent: Parameters) -> Parameters:
        if self.code not in dict(sent):
            return [*sent, (self.code, self.body)]
        return [(code, self.body if code == self.code else value) for code, value in sent]


class RepeatParameter(RemoveParameter):
    syntax = "repeat-parameter:MESSAGE:PARAMETER"

    def changed(self, sent: Parameters) -> Parameters:
        return sent + [(code, value) for code, value in sent if code == self.code]
